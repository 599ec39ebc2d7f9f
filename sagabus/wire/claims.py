"""What a run and the row of a business key say to each other, and how such rows are listed.

A run **claims** a key: of a lock, or the value by which a wait finds its event. The TransactionId names the claim.
Every request may be repeated, and a run gives back whatever it is granted and does not want.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from sagabus.wire.builtin import Payload
from sagabus.wire.messages import Command, Event

_LATEST = 10**13 - 1


class KeyName(NamedTuple):
    key: str
    scope: str

    @property
    def cursor(self) -> str:
        """As in the name of its row, after the letter for its kind."""
        return f"{self.key}\0{self.scope}"

    @classmethod
    def parse(cls, cursor: str) -> Self:
        """Also of the cursor of an event that is held for the key."""
        return cls(*cursor.split("\0")[:2])


class _About(BaseModel):
    key: str
    scope: str = Field("", max_length=1024)
    """Equal keys of different scopes have nothing to do with each other."""


class Claim(_About, Command, type="sagabus.claim"):
    since: int = Field(ge=0, le=_LATEST)
    """When its step began."""
    holds_others: bool = False
    """Its step has other keys already."""
    probe: int = Field(0, ge=0, le=_LATEST)
    """Answer with this time too, behind every event that has been passed on so far."""


class Unclaim(_About, Command, type="sagabus.unclaim"):
    linger: int = Field(0, ge=0, le=_LATEST)
    """Until this time, pass on the events that no other run claims. They are late, and will be compensated."""


class Granted(_About, Event, type="sagabus.granted"):
    pass


class Queued(_About, Event, type="sagabus.queued"):
    holder: str
    """Its ProcessId."""
    is_refused: bool = False
    """The queue is full."""


class Probed(_About, Event, type="sagabus.probed"):
    time: int


type Request = Claim | Unclaim
type Reply = Granted | Queued | Probed

REQUESTS: dict[str, type[Claim] | type[Unclaim]] = {"sagabus.claim": Claim, "sagabus.unclaim": Unclaim}
REPLIES: dict[str, type[Granted] | type[Queued] | type[Probed]] = {
    "sagabus.granted": Granted,
    "sagabus.queued": Queued,
    "sagabus.probed": Probed,
}


class Listed(BaseModel):
    cursor: str
    """Pass it as `after` to list those that follow."""


class LockedKey(Listed):
    """A key that is held, from `Client.locks`. Times are milliseconds since 1970."""

    lock: str
    key: str
    saga: str
    process_id: str
    """With `saga`: the run that holds it."""
    since: int
    waiting: int
    """The number of runs that wait for it."""


class UnmatchedEvent(Listed):
    """An event whose value no run has claimed, from `Client.unmatched`. Times are milliseconds since 1970."""

    field: str
    value: str
    payload: Payload
    since: int
    expires: int


class Schedule(Listed):
    """From `Client.schedule` and `Client.schedules`."""

    saga: str
    name: str
    cron: str
    zone: str
    payload: Payload
    """The start of each of its runs."""
    next: datetime
    last: datetime | None = None
    """The latest time for which it has started a run."""


class ListRows(Command, type="sagabus.list-rows"):
    kind: Literal["locks", "unmatched", "schedules"]
    prefix: str = ""
    after: str = ""
    limit: int = Field(100, ge=1, le=1000)


class RowPage(Event, type="sagabus.rows"):
    rows: list[dict[str, Any]]
    after: str | None = None
    """Where the next page begins; None after the last."""
    total: int
    """Of this kind, whatever the prefix."""
