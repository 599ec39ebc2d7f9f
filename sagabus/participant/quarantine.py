"""Finding the message that kills its process, as a segfault or the OOM killer does.

A job that was unfinished at two crashes is a suspect. Once `screening` has left only a few, each is put on trial: its
row says so, and while the trial lasts no other handler of the process begins. If the process dies then, the next owner
takes that for an error of this job.
"""

import asyncio
from contextvars import ContextVar

_FIRST_TRIAL, _LONGEST_TRIAL = 2.0, 60.0


class ProcessDied(Exception):
    """The error of a handler that was running alone when its process died. Retry policies see it like any other."""


def trial_seconds(trials: int) -> float:
    """A trial holds up all else, so it is short. One that ends before the crash is followed by a longer one."""
    return float(min(_FIRST_TRIAL * 4 ** min(trials - 1, 8), _LONGEST_TRIAL))


class Quarantine:
    """Shared by all participants of a process."""

    def __init__(self) -> None:
        self.trial: asyncio.Event | None = None
        """While there is one: it is set when that is over. A job waits for only one, so that a series starves none."""
        self.begun: set[asyncio.Task[None]] = set()
        """The handlers at work that began since the last trial."""
        self._turn = asyncio.Lock()

    async def enter(self, seconds: float) -> None:
        """Returns when the other handlers have ended, or have had that long to. The caller must then `leave`."""
        await self._turn.acquire()
        self.trial = asyncio.Event()
        begun, self.begun = self.begun, set()
        try:
            if begun:
                await asyncio.wait(begun, timeout=seconds)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        if trial := self.trial:
            trial.set()
        self.trial = None
        self._turn.release()


of_this_process: ContextVar[Quarantine | None] = ContextVar("quarantine", default=None)
