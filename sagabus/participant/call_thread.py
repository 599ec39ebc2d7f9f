"""One thread for all the plain functions of a call, for libraries that keep a connection in each thread."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from sagabus.offload import outside_any_loop
from sagabus.participant.runtime import Runtime
from sagabus.participant.threads import settle


class CallThread(Executor):
    """It is taken from the participant's threads at the first use, and kept until `release`.

    `around` is entered in the thread for that time. On virtual time there is no thread, and it is not entered.
    """

    def __init__(self, runtime: Runtime, has_slot: bool, around: contextlib.AbstractContextManager[object]) -> None:
        self._runtime, self._has_slot, self._around = runtime, has_slot, around
        self._loop, self._is_inline = runtime.loop
        self._work: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._released: Future[None] = Future()
        self._taking = threading.Lock()
        self._is_ending = False
        self._taken: Future[None] | None = None
        self._ident: int | None = None

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        work = partial(settle, future, partial(function, *args, **kwargs))
        if self._is_inline or self._ident == threading.get_ident():
            # Queued work would wait for itself: a plain function may have begun a loop in this very thread.
            with outside_any_loop():
                work()
            return future
        with self._taking:
            if self._is_ending:
                raise RuntimeError("The handler has ended, and its thread with it. Await its tasks before it returns.")
            self._work.put(work)
            self._taken = self._taken or self._take()
        return future

    def work_until(self, future: Future[Any]) -> None:
        """For a function that waits in this thread: what it waits for may need the thread too."""
        if self._ident == threading.get_ident():
            future.add_done_callback(lambda _: self._work.put(bool))
            while not future.done():
                self._work.get()()

    async def release(self) -> None:
        with self._taking:
            self._is_ending = True
        if self._taken:
            self._work.put(partial(self._released.set_result, None))
            await asyncio.shield(asyncio.wrap_future(self._taken))

    def _take(self) -> Future[None]:
        if self._has_slot:
            return self._runtime.threads.submit(self._serve)
        return asyncio.run_coroutine_threadsafe(self._serve_in_turn(), self._loop)

    async def _serve_in_turn(self) -> None:
        async with self._runtime.thread_slots:
            await self._loop.run_in_executor(self._runtime.threads, self._serve)

    def _serve(self) -> None:
        self._ident = threading.get_ident()
        with self._around:
            self.work_until(self._released)
        self._ident = None
