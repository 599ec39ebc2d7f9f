"""Keeping one process's calls within its share of a limit.

A limit is two kinds of unit. A call takes a **place** until it ends, and a **beat** until one period after it began.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from sagabus.participant.limits import Limit

UNLIMITED: Final = 2**30
# A request reaches the other side between its call's beginning and end. It is taken to need no longer than this.
TRAVEL: Final = 0.15


class Units(NamedTuple):
    places: int = 0
    beats: int = 0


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
        self._waiting: OrderedDict[object, Callable[[Any, Permit], None]] = OrderedDict()
        self.loop = asyncio.get_running_loop()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def wait[T](self, who: T, permitted: Callable[[T, Permit], None]) -> None:
        self._waiting[who] = permitted
        self.dispatch()

    def withdraw(self, who: object) -> None:
        self._waiting.pop(who, None)

    def dispatch(self) -> None:
        self.changed.set()
        while self._waiting and self.places < self.share.places and self.beats < self.share.beats:
            if self.loop.time() >= self.lease:
                return
            who, permitted = self._waiting.popitem(last=False)
            self.places, self.beats = self.places + 1, self.beats + 1
            permitted(who, Permit(self))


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
