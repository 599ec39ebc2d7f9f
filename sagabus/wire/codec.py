"""Models to JSON and back, with every value exact."""

import json
import math
import re
from functools import cache
from typing import Any, Self, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from sagabus.errors import BadInput, TooLarge
from sagabus.wire.messages import holds_decimals, leaves

PAYLOAD_LIMIT = 512 * 1024

Model = TypeVar("Model", bound=BaseModel)

# A JSON number that a float may not hold as written. A match inside a string only costs the slower path.
_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE]")
_MAY_HOLD_FLOATS = (float, Any, object, dict, list, tuple, set)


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
    cls = type(model)
    try:
        body = cls.__pydantic_serializer__.to_json(model, by_alias=True, round_trip=True)
    except PydanticSerializationError as error:
        raise BadInput(f"{cls.__name__} cannot be written as JSON: {error}") from None
    # pydantic writes NaN and infinity as null.
    if b"null" in body and _may_hold_floats(cls):
        _check_finite(model.model_dump(), cls.__name__)
    if len(body) > PAYLOAD_LIMIT:
        raise too_large(cls.__name__, len(body))
    return body


def decode(cls: type[Model], body: bytes) -> Model:
    try:
        if _holds_decimals(cls) and _FRACTION.search(body):
            return cls.model_validate(_load_exactly(body), strict=False, by_name=True)
        model: Model = cls.__pydantic_validator__.validate_json(body, by_name=True)
    except Exception as error:  # a user's validator may raise anything
        raise _unreadable(cls.__name__, error) from None
    return model


def encode_value(value: Any, annotation: Any) -> bytes:
    """Any value that pydantic knows, such as a run's result."""
    if isinstance(value, BaseModel):
        return encode(value)
    adapter = _adapter(annotation)
    try:
        body = adapter.dump_json(value, by_alias=True, round_trip=True, warnings="error")
    except PydanticSerializationError as error:
        raise BadInput(f"A {type(value).__name__} cannot be written as JSON: {error}") from None
    if b"null" in body:
        _check_finite(adapter.dump_python(value), "The value")
    if len(body) > PAYLOAD_LIMIT:
        raise too_large("The value", len(body))
    return body


def decode_value(annotation: Any, body: bytes) -> Any:
    try:
        if _holds_decimals(annotation):
            return _adapter(annotation).validate_python(_load_exactly(body), strict=False)
        return _adapter(annotation).validate_json(body)
    except Exception as error:
        raise _unreadable(getattr(annotation, "__name__", str(annotation)), error) from None


def check_json(body: bytes) -> None:
    """For a payload whose class is not known here."""
    decode_value(Any, body)


def too_large(what: str, size: int) -> TooLarge:
    return TooLarge(
        f"{what} is {size:,} bytes, over the limit of {PAYLOAD_LIMIT:,}. Store the bulk elsewhere and send a reference."
    )


def _load_exactly(body: bytes) -> Any:
    _adapter(Any).validate_json(body)  # the same limits on nesting and encoding as on the fast path
    return json.loads(body, parse_float=_Digits)


def _unreadable(name: str, error: Exception) -> BadInput:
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


@cache
def _may_hold_floats(cls: type) -> bool:
    return any(leaf in _MAY_HOLD_FLOATS for leaf in leaves(cls))


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


_holds_decimals = cache(holds_decimals)
