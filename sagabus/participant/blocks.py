"""Storing the result of a `ctx.run` block so that an equal value comes back."""

import inspect
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from sagabus.errors import BadInput
from sagabus.wire.codec import decode_value, encode_value

# JSON does not say which of these a value was, so a function with no return annotation has the name stored with it.
_SCALARS: dict[str, type] = {cls.__name__: cls for cls in (date, datetime, time, timedelta, Decimal, UUID)}


def write(name: str, result: Any, function: Callable[[], Any]) -> list[str]:
    annotation, label = _annotation(function), ""
    if annotation is Any and (isinstance(result, BaseModel) or type(result) in _SCALARS.values()):
        annotation, label = type(result), _label(type(result))
    body = encode_value(result, annotation)
    if decode_value(annotation, body) != result:
        raise BadInput(
            f'Block "{name}" returned a {type(result).__name__} that would not come back equal from JSON. '
            "Give its function a return annotation."
        )
    return [label, body.decode()]


def read(recorded: list[str], function: Callable[[], Any]) -> Any:
    label, text = recorded
    return decode_value(_labelled(label) if label else _annotation(function), text.encode())


def _annotation(function: Callable[[], Any]) -> Any:
    try:
        annotation = inspect.signature(function, eval_str=True).return_annotation
    except (ValueError, NameError):  # a built-in, or a name that only type checkers see
        return Any
    return Any if annotation is inspect.Signature.empty else annotation


def _label(cls: type) -> str:
    return cls.__name__ if cls in _SCALARS.values() else f"{cls.__module__}:{cls.__qualname__}"


def _labelled(label: str) -> type:
    """Only among models that are already loaded: stored text never chooses what is imported or called."""
    if label in _SCALARS:
        return _SCALARS[label]
    classes: list[type] = [BaseModel]
    for cls in classes:
        classes += cls.__subclasses__()
    for cls in reversed(classes):
        if _label(cls) == label:
            return cls
    raise BadInput(f"A block's recorded result is a {label}, which is gone. Give its function a return annotation.")
