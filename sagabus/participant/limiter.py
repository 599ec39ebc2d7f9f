"""Keeping one process's calls within its share of a limit.

A limit is two kinds of unit. A call takes a **place** until it ends, and a **beat** until one period after it began.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from sagabus.participant.limits import Limit

UNLIMITED: Final = 2**30
# A request reaches the other side between its call's beginning and end. It is taken to need no longer than this.
TRAVEL: Final = 0.15


class Units(NamedTuple):
    places: int = 0
    beats: int = 0


@dataclass(eq=False)
class Caller:
    """A partition. While it has no room to begin a call, it takes no permit that another could use."""

    has_room: Callable[[], bool]
    permitted: Callable[[Any, Permit], None]


class Limiter:
    def __init__(self, limit: Limit) -> None:
        beats = max(1, int(limit.per_second)) if limit.per_second else UNLIMITED
        self.capacity = Units(limit.at_once or UNLIMITED, beats)
        self.period = beats / limit.per_second if limit.per_second else 0.0
        self.share = Units()
        """What this process may use until `lease` ends."""
        self.lease = 0.0
        self.places = self.beats = self.begun = 0
        self.changed = asyncio.Event()
        self._queues: dict[Caller, OrderedDict[object, None]] = {}
        """Served in turn."""
        self.loop = asyncio.get_running_loop()

    @property
    def waiting(self) -> int:
        return sum(len(queue) for caller, queue in self._queues.items() if caller.has_room())

    def wait(self, caller: Caller, job: object) -> None:
        self._queues.setdefault(caller, OrderedDict())[job] = None
        self.dispatch()

    def withdraw(self, caller: Caller, job: object) -> None:
        if (queue := self._queues.get(caller)) is not None:
            queue.pop(job, None)
            if not queue:
                del self._queues[caller]

    def dispatch(self) -> None:
        self.changed.set()
        while self.places < self.share.places and self.beats < self.share.beats and self.loop.time() < self.lease:
            if (caller := next((each for each in self._queues if each.has_room()), None)) is None:
                return
            queue = self._queues[caller] = self._queues.pop(caller)
            self.withdraw(caller, job := next(iter(queue)))
            self.places, self.beats = self.places + 1, self.beats + 1
            caller.permitted(job, Permit(self))


class Permit:
    """For one call. If the handler is not called after all, it costs no beat."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._began = 0.0
        self._beat: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        limiter = self._limiter
        limiter.begun += 1
        if limiter.period and self._beat is None:  # a middleware may call its handler twice
            self._began = limiter.loop.time()
            self._beat = limiter.loop.call_later(TRAVEL + limiter.period, self._free_beat)

    def end(self) -> None:
        limiter = self._limiter
        limiter.places -= 1
        if self._beat is None:
            limiter.beats -= 1
        elif limiter.loop.time() < self._began + TRAVEL:
            self._beat.cancel()
            limiter.loop.call_later(limiter.period, self._free_beat)
        limiter.dispatch()

    def _free_beat(self) -> None:
        self._limiter.beats -= 1
        self._limiter.dispatch()
