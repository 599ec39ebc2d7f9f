"""An event loop whose clock jumps to the next timer whenever nothing else is left to do."""

import asyncio
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

from sagabus.errors import Refused
from sagabus.offload import outside_any_loop
from sagabus.worker.virtual_time import VirtualTime


class VirtualLoop(asyncio.BaseEventLoop, VirtualTime):
    """It has no sockets and no threads, so the same inputs always give the same schedule."""

    def __init__(self) -> None:
        super().__init__()
        self._selector = self
        self._clock_resolution = 1e-6
        self._now = self._limit = 0.0
        self._finished: Callable[[], bool] = bool
        self._polls: list[asyncio.Future[None]] = []
        self._is_poll_due = False

    def time(self) -> float:
        return self._now

    def run_for(self, seconds: float, finished: Callable[[], bool] = bool) -> None:
        """Until that much time has passed, or `finished()` holds at a moment when nothing is left to do."""
        if any(not poll.done() for poll in self._polls):
            self._poll_first()
        self._limit, self._finished, self._is_poll_due = self._now + seconds, finished, True
        _in_the_tests_thread(self._run_apart)

    def runs_in_this_thread(self) -> bool:
        return bool(vars(self)["_thread_id"] == threading.get_ident())

    def _run_apart(self) -> None:
        with outside_any_loop():
            self.run_forever()

    def select(self, timeout: float | None) -> list[Any]:
        """Where a real loop would block."""
        if timeout != 0 and not self._begin_polls():
            if self._now >= self._limit or self._finished():
                self.stop()
            else:
                self._now = min(self._now + (math.inf if timeout is None else timeout), self._limit)
                self._is_poll_due = True
        return []

    def next_poll(self, has_news: bool) -> asyncio.Future[None]:
        self._is_poll_due |= has_news
        self._polls.append(self.create_future())
        return self._polls[-1]

    def _begin_polls(self) -> bool:
        if not (self._is_poll_due and self._polls):
            return False
        polls, self._polls, self._is_poll_due = self._polls, [], False
        for poll in polls:
            if not poll.done():
                poll.set_result(None)
        return True

    def _poll_first(self) -> None:
        """What the test has put in an outbox comes before what it has asked for since."""
        ready = vars(self)["_ready"]
        asked = [ready.popleft() for _ in range(len(ready))]
        self._is_poll_due = True
        self._begin_polls()
        self.run_for(0)
        ready.extend(asked)

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        # As in a thread, so that the function can run a loop of its own.
        with outside_any_loop():
            try:
                future.set_result(func(*args))
            except Exception as error:
                future.set_exception(error)
        return future

    async def create_connection(self, *_: Any, **__: Any) -> Any:
        raise Refused("There is no network on virtual time. Stub this handler, or give it a fake from a lifespan.")

    def shut_down(self) -> None:
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_for(1, lambda: not asyncio.all_tasks(self))
        self.close()

    def _process_events(self, events: list[Any]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def _in_the_tests_thread(work: Callable[[], None]) -> None:
    """Django runs an async test or view in another thread, which has not the test's connection to the database."""
    asgiref = sys.modules.get("asgiref.sync")
    waiting: Any = asgiref and getattr(asgiref.AsyncToSync.executors, "current", None)
    try:
        elsewhere = waiting and waiting.submit(work)
    except RuntimeError:  # this is that thread, or it waits no more
        elsewhere = None
    elsewhere.result() if elsewhere else work()
