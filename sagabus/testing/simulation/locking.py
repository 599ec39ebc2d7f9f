"""The judge's rules on locks. Who holds a key is read from timelines, and who asked first from the log."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from sagabus.testing.records import committed
from sagabus.testing.simulation.claimed import Claimed
from sagabus.testing.simulation.world import ENDINGS, Name, World
from sagabus.wire import headers as h
from sagabus.wire.claims import Claim, Granted, LockedKey, Unclaim
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.ids import TrackedId, tracked_id
from sagabus.wire.requests import RunStatus
from sagabus.wire.routing import address_of

Key = tuple[str, str]
"""A lock, and one of its keys."""


@dataclass
class _Tenure:
    run: Name
    key: Key
    first: float
    last: float = float("inf")


def keys_left(world: World, claimed: Claimed, listed: list[LockedKey]) -> Iterator[str]:
    """Once all is quiet, each key that is held has a holder that wants it, and each waiter has a holder to wait for."""
    for each in listed:
        run = world.runs.get(name := (each.saga, each.process_id))
        nodes = world.cast.plans[each.saga].nodes
        steps = [
            step for step, keys in claimed.keys[name].items() if nodes[step].lock == each.lock and each.key in keys
        ]
        if run is None or run.ending:
            yield f'The key {each.key!r} of "{each.lock}" is still held by {each.process_id}, which has ended.'
        elif not any((state := run.step(step)) and state.outcome != "failed" for step in steps):
            yield f'The key {each.key!r} of "{each.lock}" is still held by {each.process_id}, whose step has failed.'
    for name, run in world.runs.items():
        for step in [each.step for each in run.operations.values() if each.kind == "lock" and not run.paused]:
            lock, keys = world.cast.plans[name[0]].nodes[step].lock, claimed.keys[name][step]
            if not any(e.lock == lock and e.key in keys and (e.saga, e.process_id) != name for e in listed):
                yield f'{name[1]} is starved: it waits at "{step}", although no other run holds its keys.'


class LockJudge:
    def __init__(self, world: World, claimed: Claimed, statuses: dict[Name, RunStatus]) -> None:
        self._world, self._claimed, self._statuses = world, claimed, statuses
        kinds = ("sagabus.claim", "sagabus.unclaim", "sagabus.granted")
        self._said = [each for each in committed(world.cluster, "commands", "events") if each.type in kinds]
        self._tenures: list[_Tenure] = []

    def violations(self) -> Iterator[str]:
        for name, status in self._statuses.items():
            yield from self._read_tenures(name, status)
            yield from self._false_timeouts(name, status)
        yield from self._two_holders()
        yield from self._overtaking()

    def _keys(self, name: Name, step: str) -> set[Key]:
        node = self._world.cast.plans[name[0]].nodes.get(step)
        return {(node.lock, key) for key in self._claimed.keys[name].get(step, ())} if node and node.lock else set()

    def _read_tenures(self, name: Name, status: RunStatus) -> Iterator[str]:
        """A run holds a key from its step's success to its own end. A child that is undone must hold it again."""
        situations, held, had, is_undone = self._world.situations, list[_Tenure](), set[Key](), False
        waived = set[Key]()  # by a person. A later step that names such a key again does not take it.
        for index, entry in enumerate(status.timeline):
            at, keys = self._claimed.commit_of(name, index), self._keys(name, entry.step)
            if entry.kind == "succeeded" and keys:
                is_excused = is_undone and status.timeline[index - 1].kind == "resolve"
                waived |= keys if is_excused else set()
                held += (tenures := [_Tenure(name, key, at) for key in sorted(keys - waived)])
                self._tenures += tenures
                had = had - keys if is_undone else had | keys
                situations["child took its keys again"] += is_undone and not is_excused
                situations["step took several keys"] += len(keys) > 1
            elif entry.kind in ENDINGS:
                for tenure in held:
                    tenure.last = at
                held, had, is_undone = [], set() if entry.kind == "compensated" else had, False
            elif entry.kind == "rolling back":
                is_undone = not held and bool(had)
            elif entry.kind == "compensating" and is_undone and had:
                yield f'{name[1]} undoes "{entry.step}" without having taken its keys again.'
            situations["run queued for a key"] += entry.kind == "queued"

    def _two_holders(self) -> Iterator[str]:
        for one, other in combinations(self._tenures, 2):
            if one.key == other.key and one.run != other.run and one.first <= other.last and other.first <= one.last:
                if one.run in self._ancestors(other.run) or other.run in self._ancestors(one.run):
                    self._world.situations["child took its parent's key"] += 1
                elif not self._is_torn(one.key):
                    yield f'{one.run[1]} and {other.run[1]} both held the key {one.key[1]!r} of "{one.key[0]}".'

    def _is_torn(self, key: Key) -> bool:
        """A run has given the key back, and forgotten that it did."""
        releases = (each for each in self._world.tears.unrecorded() if each.type == "sagabus.unclaim")
        return any(_key_of(each)[:2] == key for each in releases)

    def _ancestors(self, name: Name) -> Iterator[Name]:
        while (run := self._world.runs.get(name)) and run.parent and (id := TrackedId.parse(name[1])):
            yield (name := (id.saga, run.parent.process_id))

    def _overtaking(self) -> Iterator[str]:
        queues: defaultdict[tuple[str, str, str], dict[str, Claim]] = defaultdict(dict)
        done: set[tuple[tuple[str, str, str], str]] = set()
        torn = {_key_of(each) for each in self._world.tears.lost() if each.type == "sagabus.granted"}
        for said in self._said:
            key, id = _key_of(said), said.text(h.TRANSACTION_ID)
            if (key, id) in done or key in torn:
                continue
            queue = queues[key]
            if said.type == "sagabus.claim":
                queue.setdefault(id, decode(Claim, said.payload()))
                continue
            if said.type == "sagabus.granted" and id in queue:
                own, ahead = queue[id], list(queue.values())[: list(queue).index(id)]
                self._world.situations["key passed on with others waiting"] += len(queue) > 1
                # A step with several keys has its place in each queue by the time at which it began.
                is_older = any(own.since <= each.since for each in ahead)
                if ahead and (not is_older or any(each.holds_others == own.holds_others for each in ahead)):
                    yield f'{said.process_id()} got the key {key[1]!r} of "{key[0]}" before a run that had asked first.'
            queue.pop(id, None)
            done.add((key, id))

    def _false_timeouts(self, name: Name, status: RunStatus) -> Iterator[str]:
        for entry in status.timeline:
            if entry.kind == "failed" and " was not free within " in entry.detail and self._keys(name, entry.step):
                self._world.situations["lock timed out"] += 1
                id = tracked_id(name[0], self._world.runs[name].token, entry.step, 0, 1)
                end = self._world.wait_ends.get((*name, entry.step), 0)
                grants = (e for e in self._said if e.type == "sagabus.granted" and e.text(h.TRANSACTION_ID) == id)
                in_time = {_key_of(each)[:2] for each in grants if each.timestamp < end}
                if self._keys(name, entry.step) <= in_time and not self._was_asked_twice(id):
                    yield f'"{entry.step}" timed out although its keys had been granted in time.'

    def _was_asked_twice(self, id: str) -> bool:
        """A run that has forgotten its claim gives the key back, and asks again."""
        return self._world.tears.lost_record_of_sending(id)


def _key_of(said: Envelope) -> tuple[str, str, str]:
    """With its scope."""
    about = decode(Granted if said.type == "sagabus.granted" else Unclaim, said.payload())
    return address_of(said.topic)[0], about.key, about.scope
