"""Whether one service is answering, judged without sending it anything.

    Evidence                                                      Covers
    Its group has no member                                       A stop, a kill, a freeze, or that it never ran
    A partition has input, and its offsets stand still            A blocked loop: another thread sends the heartbeats
    A partition is nobody's for longer than a handover can take   A process that will not let go

The offsets that a group reports are cheap to ask for, but seconds old, and a crash loses the last. So they only raise
a suspicion. What is said of a service comes from its checkpoints, and from the records that lie after those.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import Literal, NamedTuple

from sagabus.errors import Refused
from sagabus.log.base import TopicPartition
from sagabus.log.kafka.observer import Group, KafkaObserver
from sagabus.log.topics import Topics, channel_of
from sagabus.monitor.roster import Listing
from sagabus.monitor.waiting import Unread, Waiting
from sagabus.worker.checkpoint import offset_key
from sagabus.worker.fencing import last_checkpoint
from sagabus.worker.session import DRAIN_MS

# Lets one process leave just before the next joins.
_EMPTY_MS = 3000
# A service that works may take five seconds to commit its offsets, and five more to report them.
_STILL_MS = 12_000
# A partition that moves is nobody's, and is not read, while its last owner waits for handlers.
_HANDOVER_MS = DRAIN_MS + 10_000

State = Literal["working", "silent", "unknown"]


class Verdict(NamedTuple):
    state: State
    note: str = ""
    since: int | None = None
    """When the monitor first saw the silence."""
    waiting: int | None = None
    """Counted only for a service that is silent."""
    exact: bool = True


class Stopwatch:
    """Since when something has been as it is now."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[object, int]] = {}

    def since(self, what: Hashable, value: object, now: int) -> int:
        if what not in self._seen or self._seen[what][0] != value:
            self._seen[what] = value, now
        return self._seen[what][1]

    def restart(self, what: Hashable) -> None:
        self._seen.pop(what, None)


class Pulse:
    def __init__(self, topics: Topics, observer: KafkaObserver, service: str) -> None:
        self._topics, self._log, self._observer = topics, topics.log, observer
        self._group = f"{topics.namespace}.{service}"
        self._state, self._events = topics.name(service, "state"), topics.name(service, "events")
        self._watch, self._waiting = Stopwatch(), Waiting(topics.log)
        self._reported: dict[TopicPartition, int] = {}
        self._positions: dict[TopicPartition, int] = {}
        """By a report or a checkpoint, whichever was news last."""
        self._checkpoints: dict[int, tuple[int, dict[str, int]]] = {}
        """By partition: where the state topic ended, and the offsets of the last checkpoint before that."""
        self._last = Verdict("unknown", "The monitor has only begun to watch it.")

    async def take(self, service: Listing) -> Verdict:
        """Call it every second or so. Raises `Refused` for a missing ACL, and `Unavailable` without Kafka."""
        self._last = await self._judge(service)
        return self._last

    async def _judge(self, service: Listing) -> Verdict:
        names = {self._topics.name(*address) for address in service.inputs()}
        group = await self._observer.group(self._group)
        ends = await self._observer.stable_ends({*names, self._state, self._events})
        inputs = [partition for partition in ends if partition[0] in names]
        self._positions |= group.reported.items() - self._reported.items()
        self._reported, now = group.reported, self._log.now()

        unowned = {number for topic, number in ends if topic == self._state} - group.assigned
        empty_since = self._watch.since("members", group.members > 0, now)
        unowned_since = self._watch.since("owners", bool(unowned and group.members), now)
        if not group.members:
            if now - empty_since < _EMPTY_MS:
                return self._last
            return await self._absent(service, inputs, ends, empty_since)
        if stalled := await self._stalled(service, group, inputs, ends):
            note = "It has a process, but reads no input. Its event loop may be blocked or frozen: read its log."
            return await self._silent(service, inputs, ends, note, stalled)
        if unowned and now - unowned_since >= _HANDOVER_MS:
            note = "It has a partition that no process takes over. Read the logs of its processes."
            return await self._silent(service, inputs, ends, note, unowned_since)
        # To have joined is not yet to have come back.
        return self._last if unowned and not group.assigned else Verdict("working")

    async def _absent(
        self, service: Listing, inputs: list[TopicPartition], ends: Mapping[TopicPartition, int], since: int
    ) -> Verdict:
        written = {topic for (topic, _), end in ends.items() if end}
        if self._state in written:
            note = "No process runs it. Start one, or read the log of the last."
        elif self._events in written and service.kind == "participant":
            return Verdict("unknown", "It sends events, but no sagabus process has run it, so it cannot be watched.")
        else:
            note = f'It has never run in namespace "{self._topics.namespace}". Start it with `sagabus run`.'
        return await self._silent(service, inputs, ends, note, since)

    async def _stalled(
        self, service: Listing, group: Group, inputs: list[TopicPartition], ends: Mapping[TopicPartition, int]
    ) -> int | None:
        """Since when a partition has had input and has read none, if that is too long."""
        now, found = self._log.now(), []
        for number in {number for _, number in inputs}:
            own = [partition for partition in inputs if partition[1] == number]
            positions = self._at(own)
            is_behind = any(positions[partition] < ends[partition] for partition in own)
            since = self._watch.since(number, (positions, is_behind), now)
            if is_behind and now - since >= (_STILL_MS if number in group.assigned else _HANDOVER_MS):
                unread = await self._unread(service, own, ends)
                if self._at(own) == positions and any(each.records for each in unread.values()):
                    found.append(since)
                else:
                    self._watch.restart(number)
        return min(found, default=None)

    async def _silent(
        self, service: Listing, inputs: list[TopicPartition], ends: Mapping[TopicPartition, int], note: str, since: int
    ) -> Verdict:
        # A question that goes unanswered shows a stall, but is no work that waits.
        work = [partition for partition in inputs if channel_of(partition[0]) != "queries"]
        try:
            unread = (await self._unread(service, work, ends)).values()
        except Refused as error:
            return Verdict("silent", f"{note} Its input cannot be counted: {error}", since)
        return Verdict("silent", note, since, sum(each.records for each in unread), all(each.exact for each in unread))

    async def _unread(
        self, service: Listing, inputs: Collection[TopicPartition], ends: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, Unread]:
        positions = await self._log.starts(inputs)
        for partition, start in positions.items():
            stored = (await self._checkpoint(partition[1], ends)).get(offset_key(partition), start)
            positions[partition] = min(max(start, stored), ends[partition])
        self._positions |= positions
        return await self._waiting.count(positions, ends, service.takes)

    async def _checkpoint(self, number: int, ends: Mapping[TopicPartition, int]) -> dict[str, int]:
        end = ends.get((self._state, number), 0)
        if number not in self._checkpoints or self._checkpoints[number][0] != end:
            last = await last_checkpoint(self._log, (self._state, number), end) if end else None
            self._checkpoints[number] = end, last.offsets if last else {}
        return self._checkpoints[number][1]

    def _at(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        return {partition: self._positions.get(partition, 0) for partition in partitions}
