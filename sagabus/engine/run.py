"""One run, and the phases that it goes through. Any transition that is not in the table is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, Protocol

from sagabus.engine.operation import Operation
from sagabus.engine.parts import START, Item, KeyClaim, StepState, Stored
from sagabus.wire.builtin import Cause
from sagabus.wire.requests import Ending, ReplyTo, Status

Phase = Literal[
    "early", "scheduled", "running", "at pivot", "rollback pending", "past pivot", "draining", "undoing", Ending
]

_TRANSITIONS: Final[dict[Phase, tuple[Phase, ...]]] = {
    # Events have come for its ProcessId, and no start. A parent's cancel may also overtake the start.
    "early": ("scheduled", "running", "compensated"),
    # Its start has come, with a time that is still ahead.
    "scheduled": ("running",),
    "running": ("at pivot", "draining", "completed", "partial"),
    # The pivot step is open. If it fails, the run is running again.
    "at pivot": ("past pivot", "rollback pending", "running"),
    # A cancel or the deadline waits for the pivot's answer.
    "rollback pending": ("past pivot", "running"),
    "past pivot": ("completed",),
    # Nothing new begins, and the open steps are left to settle.
    "draining": ("undoing",),
    "undoing": ("compensated",),
    # A parent can still undo its child.
    "completed": ("draining",),
    "partial": ("draining",),
    "compensated": (),
}
_ENDINGS: Final[dict[Phase, Ending]] = {"completed": "completed", "partial": "partial", "compensated": "compensated"}
UNBEGUN: Final = frozenset(("early", "scheduled"))
AT_PIVOT: Final = frozenset(("at pivot", "rollback pending"))
ROLLBACK: Final = frozenset(("draining", "undoing", "compensated"))
# A late event is undone also after the end.
UNDOING: Final = frozenset(("undoing", "compensated"))

# The first letter of a part's key.
STEP: Final = "s"
ITEM: Final = "i"
MAIL: Final = "m"
SEEN: Final = "k"
PAGE: Final = "p"
_FIRST_ITEM: Final = f"{ITEM}0:"
_START_ITEM: Final = _FIRST_ITEM + START

_FAILING_FROM: Final = 3

During = Literal["begin", "undo", "event", "result", "version"]


@dataclass(frozen=True)
class Begin:
    """The task of setting the deadline, and reacting to the start."""


@dataclass(frozen=True)
class Offer:
    """The task of offering held events to the waits: the one with this number, or all."""

    number: int | None = None


Task = str | Begin | Offer
"""Text is the name of a step to advance."""


@dataclass(eq=False, slots=True)
class Fault:
    """Why the whole run cannot go on: a function raised, or this deploy cannot read the run."""

    during: During
    step: str
    reason: str
    mail: int
    due: int


@dataclass(eq=False, slots=True)
class Parent:
    process_id: str
    depth: int
    """Of this run, among nested children."""
    hold: Literal["may undo", "cannot undo", "released"]
    cancels: list[str]
    """The parent's compensations that await this run's end."""
    holds: str = ""
    """The keys of locks that its ancestors hold, as `ce_holds` gives them."""


@dataclass(eq=False, slots=True)
class Mailbox:
    """Queued mail is numbered up from 0, and held mail down from -1."""

    first: int = 0
    end: int = 0
    """Mail from `first` up to here is queued until the run starts, or is repaired."""
    held: dict[int, str] = field(default_factory=dict)
    """The types of the events that no wait has taken yet."""
    last_held: int = 0


NO_MAIL: Final = Mailbox()
"""Shared by the many runs that never get any."""


class Spill(Protocol):
    """The parts that are stored in rows of their own."""

    def get(self, key: str) -> Any: ...

    def drop(self, key: str) -> None: ...


class RunState:
    def __init__(self, process_id: str) -> None:
        self.process_id = process_id
        self.phase: Phase = "early"
        self.token = ""
        """Unique to this run, and part of each of its TransactionIds."""
        self.version = ""
        self.started = 0
        self.deadline = 0
        self.ended = 0
        self.expires = 0
        """When it is deleted."""
        self.headers: dict[str, str] | None = None
        self.trace_parent = ""
        """The start's `traceparent`, where the run is a span of its own and has put that in its headers instead."""
        self.waiters: tuple[ReplyTo, ...] = ()
        self.parent: Parent | None = None
        self.indexed: dict[str, str] | None = None
        """The value of each indexed field of its start; "" where it has none."""

        self.todo: list[Task] = []
        self.active: list[str] = []
        """The steps that are going forward or being undone."""
        self.operations: dict[str, Operation] = {}
        self.unhandled: tuple[str, ...] = ()
        """Failed steps on whose edges no step has run yet."""
        self.children: tuple[str, ...] = ()
        """The steps that have started any."""
        self.claims: tuple[KeyClaim, ...] = ()
        self.cause: Cause | None = None
        self.pending_cause: Cause | None = None
        self.result: Stored | None = None
        self.skips_result = False
        """Its `result` function raised, and a person has resolved that."""
        self.expects_late_events = False
        """Something was given up, and is to be compensated if it happens after all."""

        # A run can be held up in any phase.
        self.fault: Fault | None = None
        self.blocked: dict[str, str] = {}
        """Steps whose compensation lacks an event that may still come, with the reason."""
        self.stuck = ""
        """The reason, from a fault, a blocked step or an operation, as `drive` last found it."""
        self.paused = False
        self.repairs = 0
        self.last_repair = ""

        self.parts: dict[str, Any] = {}
        self.spill: Spill | None = None
        self.mailbox = NO_MAIL
        self.timeline: list[Sequence[Any]] = []
        """The entries after the last of its full `pages`."""
        self.pages = 0
        self.is_receipt = False
        """No event can change it any more. Only its start, its timeline and its outcome are left."""
        self.keeps_payloads = True
        """A receipt may keep its items as well, for people to read."""

    def start(self, token: str, version: str, now: int) -> None:
        self._enter("running")
        self.token, self.version, self.started = token, version, now

    def schedule(self, token: str, version: str, due: int) -> None:
        self._enter("scheduled")
        self.token, self.version, self.started = token, version, due

    def move_start(self, time: int) -> None:
        """Of a scheduled run. The times of its timeline count from there."""
        for page in [self.timeline, *(self.part(f"{PAGE}{page}") for page in range(self.pages))]:
            page[:] = [(entry[0] + self.started - time, *entry[1:]) for entry in page]
        self.started = time

    def cancel_unstarted(self, token: str, version: str, cause: Cause, now: int, expires: int) -> None:
        self._enter("compensated")
        self.token, self.version, self.cause = token, version, cause
        self.started, self.ended, self.expires = now, now, expires
        self.reduce_to_receipt(keep_payloads=False)

    def reach_pivot(self) -> None:
        self._enter("at pivot")

    def pass_pivot(self) -> None:
        self._enter("past pivot")
        self.pending_cause, self.deadline = None, 0
        if self.parent and self.parent.hold == "may undo":
            self.parent.hold = "cannot undo"

    def leave_pivot(self) -> None:
        self._enter("running")
        self.pending_cause = None

    def defer_rollback(self, cause: Cause) -> None:
        self._enter("rollback pending")
        self.pending_cause = cause

    def drain(self, cause: Cause) -> None:
        self._enter("draining")
        self.cause, self.unhandled, self.ended, self.result = cause, (), 0, None

    def begin_undoing(self) -> None:
        self._enter("undoing")

    def end(self, ending: Ending, now: int, expires: int) -> None:
        self._enter(ending)
        self.ended, self.expires, self.deadline = now, expires, 0

    def reduce_to_receipt(self, keep_payloads: bool) -> None:
        self.is_receipt, self.keeps_payloads, self.stuck = True, keep_payloads, ""
        self.clear_fault()
        self.mailbox, self.claims = NO_MAIL, ()
        self.parts = {key: part for key, part in self.parts.items() if self.is_in_receipt(key)}

    def is_in_receipt(self, key: str) -> bool:
        return (key[0] == ITEM and (self.keeps_payloads or key == _START_ITEM)) or key[0] == PAGE

    def clear_fault(self) -> None:
        """What faulted is still to do, so `drive` tries it again."""
        self.fault = None

    def _enter(self, phase: Phase) -> None:
        if phase not in _TRANSITIONS[self.phase]:
            raise RuntimeError(f"Run {self.process_id!r} cannot go from {self.phase!r} to {phase!r}.")
        self.phase = phase

    @property
    def ending(self) -> Ending | None:
        return _ENDINGS.get(self.phase)

    @property
    def status(self) -> Status:
        if self.stuck:
            return "stuck"
        if self.phase == "scheduled":
            return "scheduled"
        return _ENDINGS.get(self.phase) or ("compensating" if self.phase in ROLLBACK else "running")

    @property
    def is_overdue(self) -> bool:
        for operation in self.operations.values():  # noqa: SIM110 (a generator costs more than the rest of this)
            if operation.silences:
                return True
        return False

    @property
    def is_failing(self) -> bool:
        """Not stuck yet, but something keeps going wrong: three times, or once more after a person's retry."""
        return not self.stuck and any(
            each.retries >= _FAILING_FROM
            or (self.last_repair == "retry" and (each.retries > 0 or each.is_between_attempts))
            for each in self.operations.values()
        )

    @property
    def awaits_function(self) -> bool:
        for operation in self.operations.values():  # noqa: SIM110
            if operation.awaits_function:
                return True
        return False

    @property
    def is_kept_for_parent(self) -> bool:
        """Then it does not expire."""
        return self.parent is not None and self.parent.hold != "released" and self.phase in ("completed", "partial")

    def part(self, key: str) -> Any:
        """It may be changed in place. None if there is none."""
        found = self.parts.get(key)
        return self.spill.get(key) if found is None and self.spill else found

    def step(self, name: str) -> StepState | None:
        step: StepState | None = self.parts.get(STEP + name)
        return self.spill.get(STEP + name) if step is None and self.spill else step

    def begun(self, name: str) -> StepState:
        step: StepState = self.parts.get(STEP + name) or self.part(STEP + name)
        return step

    def item(self, step: str, index: int) -> Item:
        item: Item = self.parts.get(key := _item_key(step, index)) or self.part(key)
        return item

    def find_item(self, step: str, index: int) -> Item | None:
        item: Item | None = self.part(_item_key(step, index))
        return item

    def add_step(self, name: str, step: StepState) -> StepState:
        self.parts[STEP + name] = step
        return step

    def add_item(self, name: str, step: StepState, item: Item) -> None:
        self.parts[_item_key(name, step.items)] = item
        step.items += 1

    def drop(self, key: str) -> None:
        if self.parts.pop(key, None) is None and self.spill:
            self.spill.drop(key)


def _item_key(step: str, index: int) -> str:
    return f"{ITEM}{index}:{step}" if index else _FIRST_ITEM + step
