"""Why a value would not arrive as it is, and what to do. Never with the values, which may be secret."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from types import NoneType
from typing import Any

from pydantic import BaseModel, ValidationError

from sagabus.wire.equality import Difference, is_left_out

_SERIALIZERS = "a `field_serializer`, `model_serializer`, `PlainSerializer`, `json_encoders` or `exclude_if`"


def explained(difference: Difference, whole: Any, by_validator: bool, has_serializers: bool) -> str:
    _, one, other = difference
    where, sent, arrived = difference.where, type(one), type(other)
    if hasattr(sent, "get_secret_value"):
        return f"{where} is a secret, which is written as asterisks. Send a reference to it, or use a plain `str`."
    if arrived is BaseModel:
        return f"{where} is declared as `BaseModel`, which has no fields. Declare it as `{sent.__name__}`."
    if sent is not arrived and is_left_out(whole, difference.path):
        return (
            f"{where} has a default of type {sent.__name__}, which would be read as {_a(arrived)}. Write the default "
            f"as {_a(arrived)}, or give the field `validate_default=True`."
        )
    if by_validator:
        return (
            f"{where} would be changed on the way. A reader runs the validators again, so let each leave its own "
            "result as it is, and convert a value before you build the model."
        )
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        if other.keys() < one.keys() and isinstance(lost := next(key for key in one if key not in other), str):
            return f'{where} has the key "{lost[:200]}", which its type does not declare. Declare it, or leave it out.'
        return f"{where} would be read with other keys, since JSON's keys are text. Declare one type for its keys."
    if has_serializers and (sent is arrived or other is None):
        return f"{where} is not written in full. If {_SERIALIZERS} applies to it, let that serializer keep all of it."
    if sent is arrived:
        return f"{where} would be read as another {sent.__name__}. Give it a type whose JSON holds all of it."
    return f"{where} is {_a(sent)}, and would be read as {_a(arrived)}. {_remedy(sent, arrived)}"


def problems_in(error: BaseException) -> str:
    if not isinstance(error, ValidationError):
        return f"{type(error).__name__}: {error}"
    problems = error.errors(include_input=False, include_url=False)[:5]
    places = (".".join(map(str, each["loc"])) for each in problems)
    return "; ".join(f"{at}: {each['msg']}" if at else each["msg"] for at, each in zip(places, problems, strict=True))


def _remedy(sent: type, arrived: type) -> str:
    if sent is NoneType:
        return "Declare it with `| None`."
    if _has_fields(sent) and _has_fields(arrived):
        return "Declare a union of the classes that it may hold, each with its own `Literal` tag."
    if _has_fields(sent) or arrived is NoneType:
        return f"Declare it as `{sent.__name__}`."
    return f"Declare it as `{sent.__name__}` alone, or give it {_a(arrived)}."


def _has_fields(cls: type) -> bool:
    return issubclass(cls, BaseModel) or is_dataclass(cls) or hasattr(cls, "_fields")


def _a(cls: type) -> str:
    return "None" if cls is NoneType else f"{'an' if cls.__name__[0] in 'aeioAEIO' else 'a'} {cls.__name__}"
