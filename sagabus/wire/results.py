"""A run's result. Its reader names the type, or takes plain data, so it must come back equal as what it was."""

from collections.abc import Mapping
from decimal import Decimal
from types import NoneType
from typing import Any

import orjson

from sagabus.errors import BadInput
from sagabus.wire.codec import dump, encode, encode_value
from sagabus.wire.forms import is_open


def encode_result(result: Any, declared: Any) -> bytes:
    """Raises `BadInput`, and nothing else."""
    if getattr(result, "__wire__", None):
        return encode(result)
    if not is_open(declared, or_partly=True):
        try:
            return encode_value(result, declared)
        except BadInput:
            if not _holds_only_scalars(result):
                raise
    try:
        return _loosely(result)
    except BadInput:
        raise
    except Exception as error:  # from a container of the user's own
        raise BadInput(f"This {type(result).__name__} cannot be written as JSON: {error!r}") from None


def _holds_only_scalars(result: Any) -> bool:
    """Such as a `dict[str, str | Decimal]`, which is read as plain data like any `dict`."""
    scalars = str, int, bool, NoneType, Decimal
    return isinstance(result, dict) and all(type(key) is str and type(part) in scalars for key, part in result.items())


def _loosely(result: Any) -> bytes:
    """Where the declaration leaves types open, each part must survive for a reader who names its type.

    A Decimal in a `dict` is not refused: no digit is lost, and a run that is past its pivot would be stuck for it.
    """
    if not isinstance(result, Mapping | list | tuple | set | frozenset):
        return encode_value(result, type(result))
    for part in result.values() if isinstance(result, Mapping) else result:
        if not isinstance(part, str | int | float | None):
            _loosely(part)
    has_other_keys = isinstance(result, Mapping) and any(type(key) is not str for key in result)
    if has_other_keys and len(orjson.loads(dump(dict.fromkeys(result)))) < len(result):
        raise BadInput("Two keys of a dict would be one, since JSON's keys are text. Give its keys one type.")
    return dump(result)
