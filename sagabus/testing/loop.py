"""An event loop whose clock jumps to the next timer whenever nothing else is left to do."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from sagabus.errors import Refused


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no sockets and no threads, so the same inputs always give the same schedule."""

    def __init__(self) -> None:
        super().__init__()
        if asyncio._get_running_loop() is not None:
            self.close()
            raise Refused("A sandbox runs its own event loop, on virtual time. Use it from a plain `def` test.")
        self._selector = self
        self._clock_resolution = 1e-6
        self._now = self._limit = 0.0
        self._finished: Callable[[], bool] = bool

    def time(self) -> float:
        return self._now

    def run_for(self, seconds: float, finished: Callable[[], bool] = bool) -> None:
        """Until that much time has passed, or `finished()` holds at a moment when nothing is left to do."""
        self._limit, self._finished = self._now + seconds, finished
        self.run_forever()

    def select(self, timeout: float | None) -> list[Any]:
        """Where a real loop would block."""
        if timeout != 0:
            if self._now >= self._limit or self._finished():
                self.stop()
            else:
                self._now = min(self._now + (math.inf if timeout is None else timeout), self._limit)
        return []

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future, task = self.create_future(), asyncio.current_task(self)
        # As in a thread, there is no loop and no task, so the function can run a loop of its own.
        if task:
            asyncio.tasks._leave_task(self, task)
        asyncio._set_running_loop(None)
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        finally:
            asyncio._set_running_loop(self)
            if task:
                asyncio.tasks._enter_task(self, task)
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
