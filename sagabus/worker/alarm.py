"""A call at the earliest of the times that are asked for."""

import asyncio
from collections.abc import Callable

from sagabus.worker.state_store import FAR


class Alarm:
    def __init__(self, now: Callable[[], int], ring: Callable[[], None]) -> None:
        self._now, self._callback, self._time = now, ring, FAR
        self._timer: asyncio.TimerHandle | None = None

    def set(self, time: int) -> None:
        """An earlier time that was asked for before still rings: a needless wake costs less than moving the timer."""
        if time < self._time:
            self.cancel()
            self._time = time
            self._timer = asyncio.get_running_loop().call_later(max(0, time - self._now()) / 1000, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._time, self._timer = FAR, None

    def _ring(self) -> None:
        self.cancel()
        self._callback()
