"""Calls that return before their function's body has run: coroutines, other awaitables, and generators."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Final

_CONTAINERS: Final = list, tuple, set, frozenset, deque, dict
_NEEDS_A_LOOP: Final = "no current event loop", "no running event loop"
_THREAD: Final = (
    "A plain function runs in a thread, which has no event loop. To use asyncio there, in a decorator's wrapper or a "
    "block too, make it an `async def`, and await inside it."
)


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


@lru_cache(maxsize=1024)
def _may_hide_calls(cls: type) -> bool:
    return _defers(cls) or issubclass(cls, _CONTAINERS)


async def finished(value: Any, name: str) -> Any:
    """What a call comes to in the end. Raises `TypeError` for a generator, whose body nothing would run."""
    while inspect.isawaitable(value):
        if _is_stranded(value):
            raise RuntimeError(f"{name} returned a future that no loop runs. {_THREAD}")
        value = await value
    if is_deferred(value):
        raise TypeError(f"{name} returned a generator, so its body has not run. Use `return`, not `yield`.")
    check_ran(value, name)
    return value


def check_ran(value: Any, name: str, is_kept: bool = True) -> None:
    """Raises `TypeError` if a container holds calls that have not run. Only their author knows in what order to."""
    if not is_kept and isinstance(value, map):
        raise TypeError(f"{name} returned a `map`, whose calls have not run. Use a `for` loop.")
    if not isinstance(value, _CONTAINERS):
        return
    kinds = set(map(type, value.values() if isinstance(value, dict) else value))
    if any(map(_may_hide_calls, kinds)) and (unrun := list(_unrun_in(value))):
        for each in unrun:
            if isinstance(each, CoroutineType):
                each.close()
        raise TypeError(
            f"{name} returned a {type(value).__name__} that holds a {type(unrun[0]).__name__}, which has not run. "
            "Await each in an `async def`, one by one or with `asyncio.gather`."
        )


def with_remedy(error: BaseException) -> BaseException:
    """For what a plain function has raised in a thread."""
    if type(error) is RuntimeError and any(words in str(error) for words in _NEEDS_A_LOOP):
        error.args = (f"{str(error).partition('.')[0]}. {_THREAD}",)
    return error


def immediate(value: Any, name: str) -> Any:
    """For a function that cannot be waited for. A coroutine is true, so it would pass for any predicate's yes."""
    cls: type = type(value)
    if not _may_hide_calls(cls):
        return value
    if is_deferred(value):
        if isinstance(value, CoroutineType):
            value.close()
        raise TypeError(
            f"{name} returned a {type(value).__name__}, so its body has not run. Make it a plain function that returns "
            "its value."
        )
    check_ran(value, name)
    return value


def _is_stranded(future: Any) -> bool:
    return hasattr(future, "get_loop") and not future.done() and not future.get_loop().is_running()


def _unrun_in(container: Any) -> Iterator[Any]:
    waiting, seen = [container], {id(container)}
    for each in waiting:
        for part in each.values() if isinstance(each, dict) else each:
            if isinstance(part, _CONTAINERS) and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
            elif is_deferred(part) and not (hasattr(part, "get_loop") and part.done()):
                yield part
