"""The share of the event loop that a process gives to its standbys."""

import asyncio
import math
from collections.abc import Callable

# So standbys take at most a quarter of the time of a process that has work of its own.
_REST_PER_WORK = 3
# Seconds of work between rests. A busy loop is slow to come back, so a rest after each small step would be too long.
_SPELL = 0.02
# After a commit, a process counts as working for this many seconds.
_WORKING_FOR = 1


class SpareTime:
    def __init__(self) -> None:
        self._working_until = self._resting_until = -math.inf
        self._worked = 0.0

    def note_work(self) -> None:
        self._working_until = asyncio.get_running_loop().time() + _WORKING_FOR

    async def run(self, step: Callable[[], None]) -> None:
        now = asyncio.get_running_loop().time
        while (rest := self._resting_until - now()) > 0:
            await asyncio.sleep(rest)
        began = now()
        step()
        self._worked += now() - began
        if self._worked >= _SPELL:
            if began < self._working_until:
                self._resting_until = now() + _REST_PER_WORK * self._worked
            self._worked = 0
            await asyncio.sleep(0)
