"""The judge's rules on correlated waits. It follows each event on the log to its run, or to the unmatched."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from sagabus.errors import BadInput
from sagabus.plan.index import spelling, value_at
from sagabus.plan.nodes import Node, Plan
from sagabus.testing.records import committed
from sagabus.testing.simulation.claimed import Claimed
from sagabus.testing.simulation.world import ENDINGS, Name, World
from sagabus.wire import headers as h
from sagabus.wire.claims import REPLIES, REQUESTS, UnmatchedEvent
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import Entry, RunStatus
from sagabus.wire.routing import address_of


@dataclass
class _Event:
    written: Envelope
    value: str
    takers: list[tuple[Name, str]] = field(default_factory=list)
    """Runs and their steps."""
    delivery: int | None = None
    """The place on the log of the record that took it to a run, unless it was sent back from there."""


class CorrelationJudge:
    """Of one wait."""

    def __init__(self, world: World, claimed: Claimed, statuses: dict[Name, RunStatus], plan: Plan, node: Node) -> None:
        self._world, self._claimed, self._plan, self._node = world, claimed, plan, node
        self._statuses = {name: status for name, status in statuses.items() if name[0] == plan.name}
        self._forwarded = [e for e in committed(world.cluster, "forwarded") if address_of(e.topic)[0] == plan.name]
        self._events: dict[str, _Event] = {}
        for each in committed(world.cluster, "events"):
            if not each.text(h.TRANSACTION_ID).startswith(h.TRACKED) and (value := self._value_in(each)):
                self._events.setdefault(each.identity(), _Event(each, value))
        for name in self._statuses:
            for step, identities in claimed.taken[name].items():
                for identity in filter(self._events.__contains__, identities):
                    self._events[identity].takers.append((name, step))
        self._said: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        """By type, ProcessId and value: the places on the log of claims and releases."""
        for place, each in enumerate(self._forwarded):
            if each.type in REQUESTS and orjson.loads(each.payload())["scope"].partition(" ")[0] in node.answers:
                self._said[each.type, each.process_id(), self._value_in(each)].append(place)
            elif event := self._events.get(each.identity()):
                stage = each.text(h.ROUTE).partition(" ")[0]
                event.delivery = {"run": place, "back": None}.get(stage, event.delivery)
                world.situations["event sent back by a run that had ended"] += stage == "back"
        touched = (*world.tears.lost(), *world.tears.unrecorded())
        self._torn = {self._value_in(each) for each in touched}

    def violations(self, unmatched: list[UnmatchedEvent]) -> Iterator[str]:
        held = {each.cursor.rpartition("\0")[2] for each in unmatched}
        for identity, event in self._events.items():
            what = f"The {event.written.type} for {event.value!r}"
            for name, step in event.takers:
                if event.value not in self._claimed.keys[name].get(step, [event.value]):
                    yield f"{what} was given to {name[1]}, which expects another value."
            if event.value not in self._torn:
                yield from (f"{what} {problem}." for problem in self._misdirected(event))
                if not event.takers and not self._world.has_outlived_a_retention(event.written.timestamp):
                    problem = self._wrongly_held(event) if identity in held else self._lost(event)
                    yield from [f"{what} {problem}."] if problem else []
        for name in self._statuses:
            for value in self._claimed.keys[name].get(self._node.name, {}).keys() - self._torn:
                yield from self._false_timeout(name, value)
                yield from self._false_rival(name, value)

    def _value_in(self, record: Envelope) -> str:
        if record.type in REQUESTS or record.type in REPLIES:
            return str(orjson.loads(record.payload())["key"])
        try:
            cls = self._node.answers.get(record.type)
            return spelling(value_at(decode(cls, record.payload()), self._node.key_field.split("."))) if cls else ""
        except BadInput:
            return ""

    def _misdirected(self, event: _Event) -> Iterator[str]:
        situations, step = self._world.situations, self._node.name
        if len(event.takers) > 1:
            yield f"was taken {len(event.takers)} times, by {' and '.join(name[1] for name, _ in event.takers)}"
        for name in [name for name, taker in event.takers if taker == step]:
            claims = self._said["sagabus.claim", name[1], event.value]
            is_late = not self._entry(name, "succeeded", "failed") or any(
                entry.kind == "late answer" and entry.transaction_id == event.written.text(h.TRANSACTION_ID)
                for entry in self._statuses[name].timeline
            )
            began = self._entry(name, "began")
            situations["event came late"] += is_late
            situations["event came early"] += bool(began and event.written.timestamp < began.at)
            for other in self._sharing(event.value):
                theirs = self._said["sagabus.claim", other[1], event.value]
                if claims and theirs and theirs[0] < claims[0] and event.delivery is not None:
                    if self._has_released(other[1], event.value, event.delivery):
                        situations["value used again"] += 1
                    else:
                        yield f"was given to {name[1]}, although {other[1]} was first to claim that value"

    def _lost(self, event: _Event) -> str:
        """No wait has taken it, and it is not unmatched. So the run that it went to must have no use for it."""
        if event.delivery is None:
            return "is lost: it reached no run, and is not among the unmatched"
        name = self._plan.name, self._forwarded[event.delivery].process_id()
        if event.written.type in self._node.failures and self._world.runs[name].ending:
            return ""  # a failure leaves nothing to undo
        if name not in self._sharing(event.value):
            return "" if self._has_siblings() else f"was given to {name[1]}, which expects another value"
        if self._is_wanted_by(name) or self._has_released(name[1], event.value, event.delivery):
            return "" if self._node.match or self._has_siblings() else f"is lost: {name[1]} got it, and did nothing"
        return ""

    def _wrongly_held(self, event: _Event) -> str:
        self._world.situations["event left unmatched"] += 1
        sharing = self._sharing(event.value)
        waiting = [name for name in sharing if self._node.name in self._world.runs[name].operations]
        # A run that undoes late events gives way to any other with its value.
        runs = [self._world.runs[name] for name in sharing]
        is_late = all(run.ending and event.written.timestamp < run.expires for run in runs)
        is_late = is_late and all(map(self._is_wanted_by, sharing))
        for name in waiting or (sharing if is_late else []):
            return f"is left unmatched, although {name[1]} has a use for it"
        return ""

    def _is_wanted_by(self, name: Name) -> bool:
        """The run still waits, or has given up and would undo the event."""
        run = self._world.runs[name]
        if run.paused or run.fault:
            return False
        # A run that has done nothing cannot have set the event in motion.
        acts = (e for e in self._statuses[name].timeline if e.kind in ("succeeded", "unknown") and e.transaction_id)
        is_expected = self._entry(name, "began") or (any(acts) and not self._node.when)
        is_given_up = bool((run.phase == "compensated" and is_expected) or self._entry(name, "failed", "unknown"))
        return self._node.name in run.operations or (is_given_up and self._node.compensate is not None)

    def _false_timeout(self, name: Name, value: str) -> Iterator[str]:
        step, failed = self._node.name, self._entry(name, "failed")
        if not failed or not failed.detail.startswith("No event within"):
            return
        self._world.situations["correlated wait timed out"] += 1
        for event in self._events.values() if not self._node.match and not self._has_siblings() else ():
            time, is_own = event.written.timestamp, len(self._sharing(value)) == 1 or event.takers == [(name, step)]
            if event.value == value and is_own and time < self._world.wait_ends.get((*name, step), 0):
                if failed.at - time < self._plan.retention:
                    yield f'"{step}" of {name[1]} timed out although its event had been published in time.'

    def _false_rival(self, name: Name, value: str) -> Iterator[str]:
        stuck, began = self._entry(name, "stuck"), self._entry(name, "began")
        if stuck and began and "was first to wait" in stuck.detail and not self._has_siblings():
            self._world.situations["rival got stuck"] += 1
            others = (self._statuses[other].timeline for other in self._sharing(value) if other != name)
            ends = (next((e.at for e in timeline if e.kind in ENDINGS), began.at) for timeline in others)
            if not any(end >= began.at for end in ends):
                yield f"{name[1]} got stuck on a rival, although no run had a claim on {value!r} any more."

    def _has_released(self, process_id: str, value: str, before: int) -> bool:
        return any(place < before for place in self._said["sagabus.unclaim", process_id, value])

    def _has_siblings(self) -> bool:
        """Another wait of the saga takes the same events."""
        return any(len(self._plan.waits[type_name]) > 1 for type_name in self._node.answers)

    def _sharing(self, value: str) -> list[Name]:
        return self._claimed.sharing(self._plan.name, self._node.name, value)

    def _entry(self, name: Name, *kinds: str) -> Entry | None:
        return next((e for e in self._statuses[name].timeline if e.step == self._node.name and e.kind in kinds), None)
