"""Resting until something stirs, or until a time."""

import asyncio
from collections.abc import Callable

from sagabus.worker.copy import FAR


class Alarm:
    def __init__(self, now: Callable[[], int]) -> None:
        self.stirred = asyncio.Event()
        self._now = now
        self._time = FAR
        self._timer: asyncio.TimerHandle | None = None

    async def rest(self, until: int) -> None:
        """An earlier time that was asked for before still rings: a needless look costs less than moving the timer."""
        if until < self._time:
            self.cancel()
            self._time = until
            self._timer = asyncio.get_running_loop().call_later(max(0, until - self._now()) / 1000, self._ring)
        await self.stirred.wait()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._time, self._timer = FAR, None

    def _ring(self) -> None:
        self.cancel()
        self.stirred.set()
