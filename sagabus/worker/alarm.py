"""Waiting until notified, or until a time."""

import asyncio
from collections.abc import Callable

from sagabus.worker.state_store import FAR


class Alarm:
    def __init__(self, now: Callable[[], int]) -> None:
        self.notified = asyncio.Event()
        self._now, self._time = now, FAR
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, until: int) -> None:
        """An earlier time that was asked for before still rings: a needless wake costs less than moving the timer."""
        if until < self._time:
            self.cancel()
            self._time = until
            self._timer = asyncio.get_running_loop().call_later(max(0, until - self._now()) / 1000, self._ring)
        await self.notified.wait()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._time, self._timer = FAR, None

    def _ring(self) -> None:
        self.cancel()
        self.notified.set()
