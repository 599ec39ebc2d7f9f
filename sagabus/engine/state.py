"""What is stored of a run.

Each class is written as a JSON object of only those attributes that were assigned, so a class's default is part of the
stored format: a field can be added, but a default cannot change. Attributes that begin with `_` are not written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sagabus.wire.messages import Message
from sagabus.wire.requests import Ending, Status

T = TypeVar("T")

# Names that no step can have.
START, REACTIONS, HELD = "", "*", "?"

# The first letter of a part's key.
STEP, ITEM, MAIL, SEEN, PAGE = "s", "i", "m", "k", "p"
START_ITEM = f"{ITEM}0:{START}"

During = Literal["begin", "undo", "event", "result", "version"]

Cause = dict[str, Any]
"""The fields of `wire.builtin.Cause`."""


@dataclass(init=False)
class Step:
    phase: Literal["forward", "settled", "undoing", "undone"] = "forward"
    outcome: Literal["", "succeeded", "skipped", "failed"] = ""
    """Set only once its edges may be taken."""
    since: int = 0
    timeout: int = 0
    items: int = 0
    cursor: int = 0
    """The next item to send, or to undo."""
    open: int = 0
    cause: Cause | None = None
    troubled_item: int = 0
    released: bool = False
    """In a rollback: the steps before it need not wait for it any longer."""


@dataclass(init=False)
class Item:
    """One command of a step, or one event that a wait has seen, and what became of it."""

    type: str = ""
    body: str = ""
    key: str = ""
    """The routing key, if it is not the ProcessId."""
    round: int = 1
    """Rises when it is tried again after a failure, which takes a new TransactionId."""
    outcome: Literal["", "succeeded", "failed", "unknown"] = ""
    answer_type: str = ""
    answer: str = ""
    effect: bool = False
    """It may have changed something that has yet to be undone."""
    late: bool = False
    late_type: str = ""
    late_answer: str = ""
    """A success that came after it was given up. Its compensation is given that."""
    undo_skipped: bool = False
    """Without an answer its compensation found nothing to undo, which a late success would prove wrong."""
    sent: int = 0
    """If its outcome is unknown: the earliest that its participant can have recorded one."""
    given: str = ""
    """A start as it was sent, where defaults have been added to `body`."""
    child: bool = False
    undo_type: str = ""
    undo_body: str = ""
    undo_key: str = ""
    undo_round: int = 0

    reaction: str = ""
    event_type: str = ""
    event: str = ""
    timeout: int = 0

    identity: str = ""
    transaction_id: str = ""
    """Those of the event, for a wait."""

    _command: Message | None = None
    _answer: Message | None = None


@dataclass(init=False)
class Pending:
    """An open transaction, wait or sleep. The run keeps it under its TransactionId."""

    kind: Literal["command", "compensation", "wait", "sleep"] = "command"
    step: str = ""
    index: int = 0
    since: int = 0
    sent: int = 0
    """When this TransactionId was first sent, if that was after `since`."""
    first_sent: int = 0
    """The same, once a person's retry has moved `sent` or `since`."""
    attempt: int = 1
    """0 while nothing has been sent under this TransactionId."""
    retries: int = 0
    resting: bool = False
    """`due` is the time of the next retry. Otherwise it is when the silence has lasted too long."""
    due: int = 0
    silences: int = 0
    expires: int = 0
    erred: bool = False
    stuck: str = ""
    awaits_deploy: bool = False
    """It is stuck only because its command or its answer is not understood."""
    resume: list[int] | None = None
    """On a compensation that clears the way for a retry: the command's delay, retries, since and expires."""


@dataclass(init=False)
class Fault:
    """Why the whole run cannot go on: a function raised, or this deploy cannot read it."""

    during: During = "begin"
    step: str = ""
    reason: str = ""
    mail: int = 0
    due: int = 0


@dataclass(init=False)
class Run:
    """The head of a run. Whatever grows with the run is a part, which may be stored in a row of its own."""

    parts: dict[str, Any]
    pending: dict[str, Pending]
    active: list[str]
    """The steps that are going forward or being undone."""
    todo: list[str]
    timeline: list[tuple[Any, ...]]
    """The entries after the last full page."""

    token: str = ""
    """Unique to this run. Empty while the row only holds events that came before any start."""
    version: str = ""
    digest: str = ""
    raw_digest: str = ""
    """All that a receipt in format 1 has left of its start: digests of the model's JSON, and of the text as sent."""
    started: int = 0
    deadline: int = 0
    headers: dict[str, str] | None = None
    trace_parent: str = ""
    """The start's `traceparent`, where the run is a span of its own and has put that in its headers instead."""
    waiters: list[Any] | None = None

    pivot: Literal["", "open", "passed"] = ""
    rollback: Literal["", "draining", "undoing"] = ""
    cause: Cause | None = None
    wanted: Cause | None = None
    """A cancel or deadline that waits for the pivot's answer."""
    unhandled: list[str] | None = None
    """Failed steps on whose edges no step has run yet."""

    fault: Fault | None = None
    blocked: dict[str, str] | None = None
    """Steps whose compensation lacks an event that may still come."""
    stuck: str = ""
    paused: bool = False
    repairs: int = 0
    last_repair: str = ""

    held: dict[str, str] | None = None
    """The types of the mail that waits for a step, by number."""
    queue: int = 0
    queue_end: int = 0
    """Mail from `queue` up to here waits for the run's start, or its repair."""
    held_count: int = 0
    pages: int = 0
    spilled: bool = False

    parent: list[str] | None = None
    """Its ProcessId, and the depth of this run."""
    cancels: list[str] | None = None
    """The parent's compensations that await this run's end."""
    children: list[str] | None = None
    """The steps that have started any."""
    kept: bool = False
    """Its parent may still undo it, so it does not expire."""
    released: bool = False
    """Its parent will never undo it."""
    watching: bool = False
    """A wait was given up, and its event is to be compensated if it comes after all."""

    ending: Ending | Literal[""] = ""
    ended: int = 0
    result: dict[str, str] | None = None
    no_result: bool = False
    expires: int = 0
    receipt: bool = False
    """Only its start, its timeline and its outcome are left."""

    _process_id: str = ""
    _wake: int = 0
    _held_until: int = 0
    _fetch: Callable[[str], Any] | None = None
    _dropped: list[str] | None = None

    @classmethod
    def new(cls, process_id: str) -> "Run":
        run = cls()
        run.parts, run.pending, run.active, run.todo, run.timeline = {}, {}, [], [], []
        run._process_id = process_id
        return run

    @classmethod
    def load(cls, process_id: str, data: dict[str, Any]) -> "Run":
        run = _revive(cls, data)
        run._process_id = process_id
        run.parts = {key: revive_part(key, part) for key, part in run.parts.items()}
        run.pending = {id: _revive(Pending, pending) for id, pending in data["pending"].items()}
        if run.fault:
            run.fault = _revive(Fault, data["fault"])
        return run

    @property
    def status(self) -> Status:
        if self.stuck:
            return "stuck"
        return self.ending or ("compensating" if self.rollback else "running")

    @property
    def overdue(self) -> bool:
        return any(pending.silences for pending in self.pending.values())

    def part(self, key: str) -> Any:
        """It may be changed in place. None if there is none."""
        found = self.parts.get(key)
        return self._fetch(key) if found is None and self._fetch else found

    def step(self, name: str) -> Step | None:
        step: Step | None = self.parts.get(STEP + name)
        return self._fetch(STEP + name) if step is None and self._fetch else step

    def begun(self, name: str) -> Step:
        step: Step = self.parts.get(STEP + name) or self.part(STEP + name)
        return step

    def item(self, step: str, index: int) -> Item:
        item: Item = self.parts.get(key := f"{ITEM}{index}:{step}") or self.part(key)
        return item

    def add_step(self, name: str) -> Step:
        step = self.parts[STEP + name] = Step()
        return step

    def add_item(self, step: str, index: int, item: Item) -> None:
        self.parts[f"{ITEM}{index}:{step}"] = item

    def drop(self, key: str) -> None:
        if self.parts.pop(key, None) is None:
            self._dropped = self._dropped or []
            self._dropped.append(key)


def is_in_receipt(key: str) -> bool:
    return key == START_ITEM or key[0] == PAGE


def revive_part(key: str, data: Any) -> Any:
    return _revive(Step, data) if key[0] == STEP else _revive(Item, data) if key[0] == ITEM else data


def _revive(cls: type[T], data: dict[str, Any]) -> T:
    thing = cls()
    thing.__dict__ = data
    return thing
