"""Waiting on a condition. Both helpers return its first true value."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable

_INTERVAL = 0.02


def until[T](condition: Callable[[], T], timeout: float = 30, what: str = "") -> T:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, what or _describe(condition), value)
        time.sleep(_INTERVAL)
    if inspect.isawaitable(value):
        raise TypeError("An awaitable is always true. Use `await until_async(...)` for an async condition.")
    return value


async def until_async[T](condition: Callable[[], T | Awaitable[T]], timeout: float = 30, what: str = "") -> T:
    """`condition` may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, what or _describe(condition), value)
        await asyncio.sleep(_INTERVAL)


def _check(deadline: float, what: str, value: object) -> None:
    if time.monotonic() > deadline:
        raise AssertionError(f"Timed out waiting for {what}; it was last {value!r}")


def _describe(condition: Callable[[], object]) -> str:
    return getattr(condition, "__qualname__", repr(condition))
