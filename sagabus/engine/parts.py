"""What grows with a run: its steps, their items, and its mail. The tracker may store each in a row of its own.

Those that every run makes are no dataclasses, whose `__init__` is not compiled.
"""

from dataclasses import dataclass
from typing import Final, Literal

from sagabus.wire.builtin import Cause
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Event, Message
from sagabus.wire.readings import next_reading

# Two steps that no plan declares. The start is the only item of one, and reactions' commands are those of the other.
START: Final = ""
REACTIONS: Final = "*"

StepPhase = Literal["forward", "settled", "undoing", "undone"]
StepOutcome = Literal["", "succeeded", "skipped", "failed"]
ItemOutcome = Literal["open", "succeeded", "failed", "unknown", "overruled"]
""""overruled": a person said that it failed while it was unanswered, so it may yet succeed."""


class Stored:
    """A message as a run keeps it."""

    def __init__(self, type: str, text: str, decoded: Message | None = None) -> None:
        self.type, self.text = type, text
        self.decoded = decoded
        """As it was decoded on arrival, until a function is given it."""

    def read(self, cls: Class) -> Message:
        """Each call is given a message of its own: a function may sort a list in it, and the next must not see."""
        message, self.decoded = self.decoded, None
        if message is None:
            message, stored = next_reading(cls, body := self.text.encode())
            if stored is not body:
                self.text = stored.decode()  # with the defaults that were drawn
        return message


Class = type[Message]
NOTHING: Final = Stored("", "")


class StepState:
    items: int = 0
    cursor: int = 0
    """The next item to send, or to undo."""
    open: int = 0
    """The number of its operations."""
    cause: Cause | None = None
    failed_item: int = 0
    has_made_way: bool = False
    """In a rollback: the steps before it need not wait for it any longer."""

    def __init__(
        self, phase: StepPhase = "forward", since: int = 0, timeout: int = 0, outcome: StepOutcome = ""
    ) -> None:
        self.phase, self.since, self.timeout = phase, since, timeout
        self.outcome = outcome
        """Set only once its edges may be taken."""


class Item:
    """One command of a step, or one event that a wait has taken, and what became of it."""

    sent: int = 0
    """If its outcome is unknown: the earliest that its participant can have recorded one."""
    late_success: Stored = NOTHING
    """It came after the command was given up, and the compensation is given it."""
    compensation_answer: Stored = NOTHING
    as_sent: str = ""
    """Of a start to which defaults have been added."""

    def __init__(
        self,
        command: Stored = NOTHING,
        key: str = "",
        is_child: bool = False,
        is_local: bool = False,
        *,
        round: int = 1,
        outcome: ItemOutcome = "open",
        answer: Stored = NOTHING,
        was_answered_late: bool = False,
        undo: Literal["not needed", "needed", "skipped"] = "not needed",
        compensation: Stored = NOTHING,
        compensation_key: str = "",
        compensation_round: int = 0,
        reaction: str = "",
        trigger: Stored = NOTHING,
        timeout: int = 0,
        event_identity: str = "",
        event_transaction_id: str = "",
    ) -> None:
        self.command = command
        self.key = key
        """The routing key, if it is not the ProcessId."""
        self.is_child = is_child
        self.is_local = is_local
        """The tracker calls its function. A local step that release 0.1.0 began has a participant instead."""
        self.round = round
        """Rises when it is tried again after a failure, which takes a new TransactionId."""
        self.outcome = outcome
        self.answer = answer
        self.was_answered_late = was_answered_late

        self.undo = undo
        """"skipped": with no answer its compensation found nothing to undo, which a late success proves wrong."""
        self.compensation = compensation
        self.compensation_key = compensation_key
        self.compensation_round = compensation_round

        self.reaction = reaction
        self.trigger = trigger
        self.timeout = timeout
        """Of a reaction's command: which reaction sent it, for which event, and how long it may take."""
        self.event_identity = event_identity
        self.event_transaction_id = event_transaction_id
        """Of an event that a wait has taken."""


@dataclass(eq=False, slots=True)
class Mail:
    envelope: Envelope
    decoded: Event | None = None
    """As it was decoded on arrival. If a wait is open, it takes the event before this is ever stored."""


ClaimState = Literal["wanted", "asked", "queued", "held", "lingering", "released"]


@dataclass(eq=False, slots=True)
class KeyClaim:
    """A key of a lock, or a value of an event's field, as the run that claims it knows it."""

    step: str
    lock: str
    """Empty for a value, whose row the saga's own tracker has."""
    key: str
    scope: str
    id: str
    state: ClaimState
    probed: int = 0
    """Of a value: every event that was written before this time has been passed on to the run."""
