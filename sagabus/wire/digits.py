"""Reading a Decimal from a JSON number with every digit. pydantic's own parser goes through a float."""

import json
import re
from typing import Any, Self

from sagabus.wire.forms import form_of

# A match inside a string only costs time.
_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE][-+\deE]+\s*[,\]}]")


class _Digits(float):
    """A float that remembers its text, from which pydantic builds a Decimal."""

    text: str
    is_wanted = False

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        self.is_wanted = True
        return self.text


def read_exactly(validator: Any, body: bytes) -> Any:
    """Python data is read by looser rules than JSON, so it is used only where a Decimal is given as a fraction."""
    if body[:1] in b'{["' and not _FRACTION.search(body):
        return validator.validate_json(body, by_name=True)
    form_of(object).validator.validate_json(body)  # the same limits on nesting and encoding as on the fast path
    numbers: list[_Digits] = []

    def noted(text: str) -> _Digits:
        numbers.append(_Digits(text))
        return numbers[-1]

    data, value, failure = json.loads(body, parse_float=noted), None, None
    try:
        value = validator.validate_python(data, strict=False, by_name=True) if numbers else None
    except Exception as error:
        failure = error
    if not any(each.is_wanted for each in numbers):
        return validator.validate_json(body, by_name=True)
    if failure:
        raise failure
    if all(each.is_wanted for each in numbers):
        return value
    # Again, so that a field of type `Any` is given real floats.
    chosen = (each if each.is_wanted else float(each) for each in numbers)
    return validator.validate_python(json.loads(body, parse_float=lambda _: next(chosen)), strict=False, by_name=True)
