"""The share of the event loop that a process gives to its standbys."""

import asyncio
import math
from collections.abc import Callable

# So standbys take at most a quarter of the time of a process that has work of its own.
_REST_PER_WORK = 3
# After a commit, a process counts as working for this many seconds.
_WORKING_FOR = 1


class SpareTime:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._working_until = -math.inf

    def note_work(self) -> None:
        self._working_until = asyncio.get_running_loop().time() + _WORKING_FOR

    async def run(self, step: Callable[[], None]) -> None:
        now = asyncio.get_running_loop().time
        async with self._turn:
            began = now()
            step()
            await asyncio.sleep(_REST_PER_WORK * (now() - began) if began < self._working_until else 0)
