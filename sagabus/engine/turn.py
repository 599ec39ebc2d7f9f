"""One input's work on one run, and the effects that come of it."""

from collections import defaultdict
from typing import Final

from sagabus.engine.operation import Operation
from sagabus.engine.parts import NOTHING, REACTIONS, Item, StepState, Stored
from sagabus.engine.run import AT_PIVOT, PAGE, ROLLBACK, During, Offer, RunState
from sagabus.plan import limits
from sagabus.plan.nodes import Node, Plan
from sagabus.tally import Tally
from sagabus.wire import headers as h
from sagabus.wire.builtin import Cause, CauseKind, Payload, clip
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import Channel

PAGE_ENTRIES: Final = 16
# How often whatever is stuck is tried again by itself.
SLOW_RETRY: Final = 300_000


class Faulted(Exception):
    """A run cannot go on without a deploy or a person."""

    def __init__(self, step: str, reason: str, error: BaseException | None = None) -> None:
        self.step, self.reason, self.error = step, clip(reason), error


class Unsupplied(Faulted):
    """A function asks for an event that the run does not have."""


class LocalCommand:
    """A call of a local step's function, or of its compensation."""

    def __init__(self, process_id: str, id: str, key: str, text: str, headers: h.Headers, is_repeat: bool) -> None:
        self.process_id, self.id, self.key, self.text, self.headers = process_id, id, key, text, headers
        self.is_repeat = is_repeat
        """It has been sent under this TransactionId before."""


class Effects:
    """Everything that the engine wants done, as data. The caller empties it."""

    def __init__(self, namespace: str, saga: str, tally: Tally, is_traced: bool) -> None:
        self.namespace, self.saga, self.source, self.tally = namespace, saga, h.source_of(namespace, saga), tally
        self.messages: defaultdict[tuple[str, Channel, bool], list[tuple[bytes, bytes, h.Headers]]] = defaultdict(list)
        """Keys, values and headers: by service, channel, and whether the key is the run's own ProcessId."""
        self.local: list[LocalCommand] = []
        self.absent_participant = ""
        """The one that release 0.1.0 gave local steps to, unless its topics are still there."""
        self.replies: list[tuple[ReplyTo, str, bytes]] = []
        self.dead: list[tuple[Envelope, str]] = []
        self.stuck: list[tuple[str, str, BaseException | None]] = []
        """ProcessId, reason and error, for the log."""
        self.is_traced = is_traced
        """Whether each run is a span, and so is listed in `ended`."""
        self.ended: list[RunState] = []

    def clear(self) -> None:
        for each in self.messages, self.local, self.replies, self.dead, self.stuck, self.ended:
            each.clear()


class Turn:
    __slots__ = ("during", "effects", "error", "has_got_stuck", "mail", "now", "plan", "run")

    def __init__(self, plan: Plan, run: RunState, now: int, effects: Effects) -> None:
        self.plan, self.run, self.now, self.effects = plan, run, now, effects
        self.during: During = "begin"
        """What is being done, and with which mail, for a fault to record."""
        self.mail, self.has_got_stuck = 0, False
        self.error: BaseException | None = None

    def node(self, step: str, item: Item) -> Node:
        return self.plan.nodes[item.reaction or step]

    def node_of(self, operation: Operation) -> Node:
        step = operation.step
        return self.plan.nodes[self.run.item(step, operation.index).reaction if step == REACTIONS else step]

    def note(
        self, kind: str, step: str = "", index: int = 0, round: int | str = "", type: str = "", detail: str = ""
    ) -> None:
        """Add to the timeline."""
        run = self.run
        if len(run.timeline) >= PAGE_ENTRIES:
            if run.pages * PAGE_ENTRIES >= limits.TIMELINE:
                del run.timeline[0]
            else:
                run.parts[f"{PAGE}{run.pages}"], run.timeline = run.timeline, []
                run.pages += 1
        entry = self.now - run.started, kind, step, index, round, type, detail and clip(detail)
        # With the reaction's name, which must outlast the item.
        run.timeline.append((*entry, run.item(step, index).reaction) if step == REACTIONS else entry)

    def roll_back(self, cause: Cause) -> None:
        """Begin nothing more. Compensation begins once every open step has settled."""
        run = self.run
        if run.phase in ROLLBACK:
            return
        if run.fault and run.fault.during != "version":
            run.clear_fault()  # what could not go forward need not any more
        if run.phase in AT_PIVOT:
            if not self.is_pivot_declined():
                if run.phase == "at pivot":
                    run.defer_rollback(cause)
                return
            run.leave_pivot()
        run.drain(cause)
        self.note("rolling back", cause.step, detail=cause.message)
        run.todo += run.active
        self.offer_held_events()

    def offer_held_events(self) -> None:
        if self.run.mailbox.held:
            self.run.todo.append(Offer())

    def is_pivot_declined(self) -> bool:
        """Its last attempt failed and the next is yet to be sent, so nothing is open that could pass it."""
        unsent = [each for each in self.run.operations.values() if each.state == "unsent"]
        return any(each.kind == "command" and self.node_of(each).pivot for each in unsent)

    def is_stopped(self, step: StepState) -> bool:
        """The step sends nothing new: the run is rolling back, or another of the step's items has failed."""
        return self.run.phase in ROLLBACK or (step.cause is not None and not self.plan.partial)

    def goes_only_forward(self, node: Node) -> bool:
        """Whether a failure of this node has nowhere to go."""
        phase, is_beside_pivot = self.run.phase, node.kind == "reaction" or node.name == self.plan.until
        return not node.fallbacks and (phase == "past pivot" or (is_beside_pivot and phase in AT_PIVOT))


def cause_of(kind: CauseKind, step: str, message: str, event: Stored = NOTHING) -> Cause:
    payload = Payload(type=event.type, text=event.text) if event.text else None
    return Cause(kind=kind, step=step, message=clip(message), payload=payload)
