"""A run's result. Its reader names the type, or takes plain data, so it must come back equal as what it was."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError

from sagabus.errors import BadInput
from sagabus.wire.codec import dump, encode_value
from sagabus.wire.forms import form_for
from sagabus.wire.messages import Message


def encode_result(result: Any, declared: Any) -> bytes:
    """Raises `BadInput`."""
    try:
        if isinstance(result, Message) and result.__wire__:
            return encode_value(result, type(result))
        if not form_for(declared).has_any:
            return encode_value(result, declared)
        return _loosely(result)
    except PydanticUserError:
        raise BadInput("pydantic does not know its type. Return a model, a dataclass or plain data.") from None


def _loosely(result: Any) -> bytes:
    """Where the declaration leaves types open, each part must survive as its own."""
    if not isinstance(result, Mapping | list | tuple | set | frozenset):
        return encode_value(result, type(result))
    body = dump(result)
    for part in result.values() if isinstance(result, Mapping) else result:
        if not isinstance(part, str | int | float | None):
            _loosely(part)
    return body
