"""Waiting on a condition. Both helpers return its first true value."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


def until[T](condition: Callable[[], T], timeout: float = 30, what: str = "") -> T:
    began = time.monotonic()
    while not (value := condition()):
        _check(began + timeout, what or _describe(condition), value)
        time.sleep(_pause(began))
    if inspect.isawaitable(value):
        raise TypeError("An awaitable is always true. Use `await until_async(...)` for an async condition.")
    return value


async def until_async[T](condition: Callable[[], T | Awaitable[T]], timeout: float = 30, what: str = "") -> T:
    """`condition` may be plain or async."""
    began = time.monotonic()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(began + timeout, what or _describe(condition), value)
        await asyncio.sleep(_pause(began))


def _pause(began: float) -> float:
    """Most conditions ask a process or Kafka, and so take CPU from what they wait for. A long wait asks less often."""
    return min(max(_SHORTEST_PAUSE, (time.monotonic() - began) / 8), _LONGEST_PAUSE)


def _check(deadline: float, what: str, value: object) -> None:
    if time.monotonic() > deadline:
        raise AssertionError(f"Timed out waiting for {what}; it was last {value!r}")


def _describe(condition: Callable[[], object]) -> str:
    return getattr(condition, "__qualname__", repr(condition))
