"""Blocking work behind one method that serves both `def` and `async def` callers."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:

    class Offloaded[T](Coroutine[Any, Any, T], Any):  # type: ignore[misc]
        """To await it gives a `T`, and in plain code it passes for one."""

else:
    type Offloaded[T] = Coroutine[Any, Any, T] | T


class Offload:
    """It has threads of its own: in the loop's, a store that hangs would hold up the look-up of Kafka's addresses."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool = PerProcess(lambda: ThreadPoolExecutor(threads, name))

    def __call__[T](self, work: Callable[..., T], *arguments: Any) -> Offloaded[T]:
        """A coroutine where a loop is running, and else the result itself."""
        if (loop := asyncio._get_running_loop()) is None:
            return cast("Offloaded[T]", work(*arguments))
        # At once, so that a subject is forgotten even by a caller who does not await.
        future = loop.run_in_executor(self._pool.get(), copy_context().run, work, *arguments)
        return cast("Offloaded[T]", _result_of(future))


async def _result_of[T](future: asyncio.Future[T]) -> T:
    return await future


class PerProcess[T]:
    """Made on first use, and again in a forked child, which has none of its parent's threads and shares its sockets."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        return self._made[pid] if pid in self._made else self._made.setdefault(pid, self._make())


@contextlib.contextmanager
def outside_any_loop() -> Iterator[None]:
    """Hide this thread's loop and its task, so that the code within runs as it would in a thread of its own."""
    loop = asyncio._get_running_loop()
    if task := loop and asyncio.current_task(loop):
        asyncio.tasks._leave_task(task.get_loop(), task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if task:
            asyncio.tasks._enter_task(task.get_loop(), task)
