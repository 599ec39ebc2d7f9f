"""Blocking work behind one method that serves both `def` and `async def` callers."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any


class Offload:
    """It has threads of its own: in the loop's, a store that hangs would hold up the look-up of Kafka's addresses."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool = PerProcess(lambda: ThreadPoolExecutor(threads, name))

    def __call__(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """A coroutine where a loop is running, and else the result itself."""
        if asyncio._get_running_loop() is None:
            return work(*arguments)
        return self._in_thread(work, arguments)

    async def _in_thread(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._pool.get(), copy_context().run, work, *arguments)


class PerProcess[T]:
    """Made on first use, and again in a forked child, which has none of its parent's threads and shares its sockets."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        return self._made[pid] if pid in self._made else self._made.setdefault(pid, self._make())
