"""What a client asks of a running service, and the replies. They travel on `queries`, `repairs` and `replies`."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from sagabus.errors import BadInput
from sagabus.wire.builtin import REASON_LIMIT, Cause, Payload
from sagabus.wire.claims import LockedKey
from sagabus.wire.messages import Command, Event
from sagabus.wire.routing import digest

Status = Literal["scheduled", "running", "compensating", "stuck", "completed", "compensated", "partial"]
Ending = Literal["completed", "compensated", "partial"]
Action = Literal["cancel", "pause", "retry", "resolve"]

BY_PROCESS_ID = "ProcessId"


class ReplyTo(NamedTuple):
    """The `ce_replyto` header: who should reply, on which partition of its `replies`, under which key."""

    service: str
    partition: int
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.split(" ")
        if len(parts) != 3 or not parts[1].isdecimal() or len(parts[1]) > 9 or len(text) > 200:
            raise BadInput(f'Header ce_replyto must be "SERVICE PARTITION KEY", not {text[:40]!r}.')
        return cls(parts[0], int(parts[1]), parts[2])


class AwaitEnd(Command, type="sagabus.await"):
    """Reply with the outcome once there is one, and meanwhile with `Waiting`."""

    shared: bool = False
    """An outcome that comes later goes under `ending_key`, once for all who wait on that partition."""


def ending_key(saga: str, process_id: str) -> str:
    return f"end-of-{digest(saga, process_id)}"


class Show(Command, type="sagabus.show"):
    since: int = Field(0, ge=0)
    """The first timeline entry wanted."""


class ListRuns(Command, type="sagabus.list"):
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    step: str | None = None
    version: str | None = None
    """A whole version, or a line such as "1.2"."""
    overdue: bool = False
    failing: bool = False
    paused: bool = False
    prefix: str = ""
    where: dict[str, str] = {}
    """Values of indexed fields, each spelt as a routing key."""
    search: str = ""
    """The beginning of a ProcessId, or the value of any indexed field."""
    started_before: int | None = None
    after: str = ""
    limit: int = Field(100, ge=1, le=1000)


class CountRuns(Command, type="sagabus.count"):
    pass


class ReadState(Command, type="sagabus.read-state"):
    pass


class Repair(Command, type="sagabus.repair"):
    action: Action
    who: str = Field("", max_length=200)
    why: str = Field("", max_length=REASON_LIMIT)
    step: str | None = None
    item: int | None = None
    verdict: Literal["done", "failed"] = "done"
    answer: Payload | None = None
    seen: str | None = Field(None, min_length=1, max_length=64)
    """The run's `revision` when the operator looked at it. The repair is refused if the run has moved on since."""
    skip_paused: bool = False
    """Refuse it if the run is paused: somebody may be mending that one by hand."""


class Outcome(Event, type="sagabus.outcome"):
    """How a run ended."""

    status: Ending
    payload: Payload | None = None
    cause: Cause | None = None

    @property
    def result(self) -> Any:
        """What the saga's `result` function returned: an event as its class, anything else as plain data."""
        return self.payload.read() if self.payload else None

    def result_as[T](self, annotation: type[T]) -> T:
        """The run's result, validated as `annotation`. Raises `BadInput` if the run has none."""
        if self.payload is None:
            raise BadInput(f"The run ended {self.status} with no result.")
        return self.payload.read(annotation)


class Waiting(Event, type="sagabus.waiting"):
    pass


class Rejected(Event, type="sagabus.rejected"):
    kind: Literal["not-found", "conflict", "refused", "bad-input", "unavailable"]
    message: str


class Entry(BaseModel):
    """One line of a run's timeline."""

    at: int
    """Milliseconds since 1970, by the tracker's clock."""
    kind: str
    step: str = ""
    item: int = 0
    fan_out: bool = False
    """Whether `item` is its index in a fan-out."""
    type: str = ""
    detail: str = ""
    transaction_id: str = ""
    payload: Payload | None = None


class Holding(BaseModel):
    """A key of a lock that a run holds."""

    lock: str
    key: str


class Pending(BaseModel):
    """A command, compensation, wait, lock or sleep that a run has open."""

    step: str
    item: int = 0
    fan_out: bool = False
    kind: Literal["command", "compensation", "wait", "lock", "sleep"]
    transaction_id: str = ""
    attempt: int = 0
    since: int
    due: int | None = None
    overdue: bool = False
    stuck: str = ""
    lock: str = ""
    key: str = ""
    """The key of the `lock` that it waits for, or the value by which a wait finds its event."""
    scope: str = ""
    """Internal."""
    holder: LockedKey | None = None
    """Who has that key of the lock. None if it is just changing hands, or if the lock could not be asked."""


class RunSummary(BaseModel):
    """A run as it is listed. Times are milliseconds since 1970."""

    saga: str
    process_id: str
    version: str
    status: Status
    started: int
    """Of a scheduled run: when it is to start."""
    ended: int | None = None
    steps: list[str] = []
    """The steps that the run is at."""
    overdue: bool = False
    failing: bool = False
    """It is not stuck, but a command has gone wrong three times, or again after an operator's retry."""
    paused: bool = False
    stuck: str = ""
    """Why it is stuck."""
    indexed: dict[str, str] = {}
    """The values of its indexed fields."""
    revision: str = ""
    """Changes when the run moves on or is repaired, but not when it merely tries again. A repair takes it as `seen`."""


class RunStatus(RunSummary, Event, type="sagabus.status"):
    """A run in full, from `Run.status`: the fields of `RunSummary`, what the run waits for, and its timeline."""

    advice: str = ""
    """What an operator can do, if it is stuck."""
    cause: Cause | None = None
    pending_cause: Cause | None = None
    """A cancel or the deadline, which rolls the run back only if the open `pivot` fails."""
    pivot: str = ""
    """The pivot step, while it is open."""
    result: Payload | None = None
    pending: list[Pending] = []
    locks: list[Holding] = []
    kept_events: int = 0
    """Events that wait for a later step, or for a repair."""
    timeline: list[Entry] = []
    entries: int = 0
    """The length of the whole timeline, of which one reply may hold a part."""


class RunPage(Event, type="sagabus.page"):
    """One page of runs, from `Client.page`."""

    runs: list[RunSummary]
    after: str | None = None
    """Where the next page begins; None after the last."""
    index: list[str] = []
    """The saga's indexed fields."""
    matched: dict[str, list[str]] = {}
    """For a `search`, by ProcessId: where the text was found, as names of fields or "ProcessId"."""


class RunCounts(Event, type="sagabus.counts"):
    counts: dict[str, int]


class State(Event, type="sagabus.state"):
    payload: Payload | None = None
