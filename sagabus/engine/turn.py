"""One input's work on one run, and the effects that come of it."""

from collections import defaultdict
from typing import Any

from sagabus.engine.state import HELD, PAGE, REACTIONS, Cause, During, Item, Run
from sagabus.plan import limits
from sagabus.plan.nodes import Node, Plan
from sagabus.wire import headers as h
from sagabus.wire.builtin import clip
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import Channel

PAGE_ENTRIES = 16
# How often whatever is stuck is tried again by itself.
SLOW_RETRY = 300_000


class Faulted(Exception):
    """Raised before a run is changed, when it cannot go on without a deploy or a person."""

    def __init__(self, step: str, reason: str, error: BaseException | None = None) -> None:
        self.step, self.reason, self.error = step, clip(reason), error
        self.during: During = "begin"
        self.mail = 0


class Unsupplied(Faulted):
    """A function asks for an event that the run does not have."""


class Effects:
    """Everything that the engine wants done, as data. The caller empties it."""

    def __init__(self, namespace: str, saga: str) -> None:
        self.namespace = namespace
        self.source = h.source_of(namespace, saga)
        self.messages: defaultdict[tuple[str, Channel, bool], list[tuple[bytes, bytes, h.Headers]]] = defaultdict(list)
        """Keys, values and headers: by service, channel, and whether the key is the run's own ProcessId."""
        self.replies: list[tuple[ReplyTo, str, bytes]] = []
        self.dead: list[tuple[Envelope, str]] = []
        self.stuck: list[tuple[str, str, BaseException | None]] = []
        """ProcessId, reason and error, for the log."""
        self.traced = False
        """Whether each run is a span, and so is listed in `ended`."""
        self.ended: list[Run] = []
        self.counts: defaultdict[tuple[str, ...], int] = defaultdict(int)
        self.seconds: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)

    def clear(self) -> None:
        for each in self.messages, self.replies, self.dead, self.stuck, self.ended, self.counts, self.seconds:
            each.clear()


class Turn:
    __slots__ = ("effects", "error", "now", "plan", "run", "troubled")

    def __init__(self, plan: Plan, run: Run, now: int, effects: Effects) -> None:
        self.plan, self.run, self.now, self.effects = plan, run, now, effects
        self.troubled = False
        """Something became stuck."""
        self.error: BaseException | None = None

    def node(self, step: str, item: Item) -> Node:
        return self.plan.nodes[item.reaction or step]

    def note(self, kind: str, *rest: Any) -> None:
        """Add to the timeline. `rest` is a prefix of: step, item, round, type, detail."""
        run = self.run
        if self.plan.reactions and rest and rest[0] == REACTIONS:
            # With the reaction's name, which must outlast the item.
            rest = (REACTIONS + run.item(REACTIONS, rest[1]).reaction, *rest[1:])
        if len(run.timeline) >= PAGE_ENTRIES:
            if run.pages * PAGE_ENTRIES >= limits.TIMELINE:
                del run.timeline[0]
            else:
                run.parts[f"{PAGE}{run.pages}"], run.timeline = run.timeline, []
                run.pages += 1
        run.timeline.append((self.now - run.started, kind, *rest))

    def remark(self, kind: str, detail: str, step: str = "") -> None:
        self.note(kind, step, 0, "", "", clip(detail))

    def roll_back(self, cause: Cause) -> None:
        """Start nothing more. Compensation begins once every open step has settled."""
        run = self.run
        if run.rollback:
            return
        if run.pivot == "open":
            if not self._is_pivot_declined():
                run.wanted = run.wanted or cause
                return
            run.pivot = ""
        run.rollback, run.cause, run.wanted, run.unhandled = "draining", cause, None, None
        self.remark("rolling back", cause["message"], cause["step"])
        run.todo += run.active
        if run.held:
            run.todo.append(HELD)

    def _is_pivot_declined(self) -> bool:
        """Its last attempt failed and the next is yet to be sent, so nothing is open that could pass it."""
        waiting = (each for each in self.run.pending.values() if each.kind == "command" and not each.attempt)
        return any(each.step != REACTIONS and self.plan.nodes[each.step].pivot for each in waiting)

    def goes_only_forward(self, node: Node) -> bool:
        """Whether a failure of this node has nowhere to go."""
        pivot = self.run.pivot
        beside_pivot = node.kind == "reaction" or node.name == self.plan.until
        return bool(pivot) and not node.handlers and (pivot == "passed" or beside_pivot)


def cause_of(kind: str, step: str, message: str, type_name: str = "", text: str = "") -> Cause:
    return {
        "kind": kind,
        "step": step,
        "message": clip(message),
        "payload": {"type": type_name, "text": text} if text else None,
    }
