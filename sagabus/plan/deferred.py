"""Calls that return before their function's body has run: coroutines, other awaitables, and generators."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def wraps_async(function: Callable[..., Any]) -> bool:
    """Also under decorators, where they say what they wrap."""
    return is_async(inspect.unwrap(function, stop=is_async))


def is_deferred(value: Any) -> bool:
    cls: type = type(value)
    return _defers(cls)


@lru_cache(maxsize=1024)  # a pydantic class is slow to say that it lacks an attribute
def _defers(cls: type) -> bool:
    return hasattr(cls, "__await__") or cls in (GeneratorType, AsyncGeneratorType)


async def finished(value: Any, name: str) -> Any:
    """What a call comes to in the end. Raises `TypeError` for a generator, whose body nothing would run."""
    while inspect.isawaitable(value):
        value = await value
    if is_deferred(value):
        raise TypeError(f"{name} returned a generator, so its body has not run. Use `return`, not `yield`.")
    return value


def immediate(value: Any, name: str) -> Any:
    """For a function that cannot be waited for. A coroutine is true, so it would pass for any predicate's yes."""
    if is_deferred(value):
        if isinstance(value, CoroutineType):
            value.close()
        raise TypeError(
            f"{name} returned a {type(value).__name__}, so its body has not run. Make it a plain function that returns "
            "its value."
        )
    return value
