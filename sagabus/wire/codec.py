"""Values to JSON and back. A value is read back equal, or it is not written."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from sagabus.errors import BadInput, TooLarge
from sagabus.wire.equality import Difference, differences, is_left_out
from sagabus.wire.forms import Form, form_for, form_of

PAYLOAD_LIMIT = 512 * 1024

Model = TypeVar("Model", bound=BaseModel)

# A JSON number that a float may not hold as written. A match inside a string only costs the slower path.
_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE]")


class _Digits(float):
    """A float that remembers its text, from which pydantic builds a Decimal."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def encode(model: BaseModel) -> bytes:
    """Raises `BadInput` if a reader with the same class would not get an equal model."""
    return _write(form_of(type(model)), model, is_validated=True)


def encode_assigned(model: BaseModel) -> bytes:
    """As `encode`, for a model whose fields have been assigned to, which no validator sees."""
    return _write(form_of(type(model)), model, is_validated=False)


def decode(cls: type[Model], body: bytes) -> Model:
    model: Model = _read(form_of(cls), body, cls)
    return model


def decode_if_all_known(cls: type[Model], body: bytes) -> Model | None:
    """None unless one pass can tell that the text has no field, at any depth, that the class does not know."""
    form = form_of(cls)
    if not form.plain or form.has_decimals:
        return None
    try:
        model: Model = form.validator.validate_json(body, by_name=True, extra="forbid")
    except ValidationError:
        return None
    return model


def encode_value(value: Any, annotation: Any) -> bytes:
    """Any value that pydantic knows. Raises `BadInput` if it would not be read back equal as that type."""
    form, is_declared = form_for(annotation), type(value) is annotation
    if isinstance(value, BaseModel) and not is_declared:
        return _write_and_compare(form, value)
    return _write(form, value, is_validated=is_declared)


def decode_value(annotation: Any, body: bytes) -> Any:
    return _read(form_for(annotation), body, annotation)


def dump(value: Any, annotation: Any = Any) -> bytes:
    """For JSON that is not read back as the same type, and so cannot be compared."""
    form = form_for(type(value) if annotation is Any and isinstance(value, BaseModel) else annotation)
    return _checked(form, value, _dump(form, value))


def check_json(body: bytes) -> None:
    """For a payload whose class is not known here."""
    decode_value(Any, body)


def too_large(what: str, size: int) -> TooLarge:
    return TooLarge(
        f"{what} is {size:,} bytes, over the limit of {PAYLOAD_LIMIT:,}. Store the bulk elsewhere and send a reference."
    )


def _write(form: Form, value: Any, is_validated: bool) -> bytes:
    is_trusted = form.plain and (is_validated or not form.needs_validation)
    if is_trusted and not (form.models and any(map(type.__subclasses__, form.models))):
        try:
            body = form.serializer.to_json(value, by_alias=True, round_trip=True, warnings="error")
        except PydanticSerializationError:
            pass  # assignment and `model_copy` skip validation, so a part may be of another type, and equal or not
        else:
            if b"null" not in body or not form.stray_null(body):
                return _checked(form, value, body)
    return _write_and_compare(form, value)


def _write_and_compare(form: Form, value: Any) -> bytes:
    body = _checked(form, value, _dump(form, value))
    try:
        arrived = _read(form, body, form.name)
    except BadInput as error:
        raise BadInput(f"{form.name} would not be read back. {error}") from None
    if not form.trusts_equals or arrived != value:
        for difference in differences(value, arrived):
            raise BadInput(f"{form.name} would not arrive as it is: {_explained(difference, value)}")
    return body


def _dump(form: Form, value: Any) -> bytes:
    try:
        return form.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
    except PydanticSerializationError as error:
        raise BadInput(f"{form.name} cannot be written as JSON: {error}") from None


def _checked(form: Form, value: Any, body: bytes) -> bytes:
    # pydantic writes NaN and infinity as null.
    if form.has_floats and b"null" in body:
        _check_finite(form.serializer.to_python(value, warnings=False), form.name)
    if len(body) > PAYLOAD_LIMIT:
        raise too_large(form.name, len(body))
    return body


def _read(form: Form, body: bytes, annotation: Any) -> Any:
    try:
        if form.has_decimals and _FRACTION.search(body):
            return form.validator.validate_python(_load_exactly(body), strict=False, by_name=True)
        return form.validator.validate_json(body, by_name=True)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a user's validator may raise anything
        raise _unreadable(getattr(annotation, "__name__", str(annotation)), error) from None


def _load_exactly(body: bytes) -> Any:
    form_for(Any).validator.validate_json(body)  # the same limits on nesting and encoding as on the fast path
    return json.loads(body, parse_float=_Digits)


def _explained(difference: Difference, whole: Any) -> str:
    """Without the values, which may be secret."""
    where, sent, arrived = difference.where, type(difference.one), type(difference.other)
    if hasattr(sent, "get_secret_value"):
        return f"{where} is a secret, which is written as asterisks. Send a reference to it, or use a plain `str`."
    if isinstance(difference.one, Mapping) and isinstance(difference.other, Mapping):
        return f"{where} would be read with other keys, since JSON's keys are text. Declare one type for its keys."
    if sent is not arrived and is_left_out(whole, difference.path):
        return (
            f"{where} has a default of type {sent.__name__}, which would be read as {_a(arrived)}. Write the default "
            f"as {_a(arrived)}, or give the field `validate_default=True`."
        )
    if sent is arrived:
        return (
            f"{where} would be changed on the way. A reader runs the validators again, so let each leave its own "
            "result as it is, and convert a value before you build the model."
        )
    remedy = (
        "Declare a union of the classes that it may hold, each with its own `Literal` tag."
        if issubclass(sent, BaseModel) or is_dataclass(sent) or hasattr(sent, "_fields")
        else f"Declare it as `{sent.__name__}` alone, or give it {_a(arrived)}."
    )
    return f"{where} is {_a(sent)}, and would be read as {_a(arrived)}. {remedy}"


def _a(cls: type) -> str:
    return f"{'an' if cls.__name__[0] in 'aeioAEIO' else 'a'} {cls.__name__}"


def _unreadable(name: str, error: BaseException) -> BadInput:
    if not isinstance(error, ValidationError):
        return BadInput(f"The payload is not a valid {name}: {type(error).__name__}: {error}")
    problems = error.errors(include_input=False, include_url=False)
    if problems[0]["type"] == "json_invalid":
        return BadInput(f"The payload is not JSON. {problems[0]['msg']}.")
    said = "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the value'}: {each['msg']}" for each in problems[:5])
    return BadInput(f"The payload is not a valid {name}: {said}.")


def _check_finite(value: Any, name: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput(f"{name} holds {value}, which JSON cannot carry. Use None, or a finite number.")
    if isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, dict) else value:
            _check_finite(part, name)
