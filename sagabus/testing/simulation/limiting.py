"""What the service behind a `Limit` would see of its calls, from all processes together."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from sagabus.participant.limits import Limit

# The calls of a killed process stay open at the other side. Its share is kept for longer than this.
_OUTLIVES_ITS_PROCESS = 5.0
_ROUNDING = 1e-4


@dataclass(eq=False)
class Caller:
    """A process."""

    killed_at: float = math.inf


@dataclass
class Provider:
    limit: Limit
    _open: list[Caller] = field(default_factory=list)
    _begun: list[float] = field(default_factory=list)
    _last: Caller | None = None

    @contextlib.contextmanager
    def serving(self, caller: Caller, now: float) -> Iterator[int]:
        """Yields how many calls are at work, with this one."""
        self._open.append(caller)
        try:
            yield sum(now < each.killed_at + _OUTLIVES_ITS_PROCESS for each in self._open)
        finally:
            if caller.killed_at == math.inf:
                self._open.remove(caller)

    def has_changed_hands(self, caller: Caller) -> bool:
        """The call before this came from another process, which still lives."""
        last, self._last = self._last, caller
        return last is not None and last is not caller and last.killed_at == math.inf

    def room_after(self, now: float) -> float:
        """A call begins. Returns how many more could at this moment."""
        if not (rate := self.limit.per_second):
            return math.inf
        self._begun.append(now)
        most = max(1, math.floor(rate))
        return most - sum(now - each < most / rate - _ROUNDING for each in self._begun[-most - 1 :])
