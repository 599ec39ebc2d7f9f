"""One process's view of the in-memory log."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence

from sagabus.errors import Unavailable
from sagabus.log.assignment import Share
from sagabus.log.base import (
    Fenced,
    Outgoing,
    OutOfRange,
    Record,
    Stamp,
    TopicInfo,
    TopicPartition,
    TopicSpec,
    Unfit,
    misplaced,
)
from sagabus.log.member import Member
from sagabus.log.memory.cluster import MemoryCluster, Partition, Transaction

_KAFKA_MAX_BYTES = 1048588
_FETCH_OFFSETS = 2000


async def _round_trip() -> None:
    """Other tasks get a turn wherever they would while Kafka answers."""
    await asyncio.sleep(0)


class MemoryLog:
    def __init__(self, cluster: MemoryCluster) -> None:
        self.cluster = cluster

    def now(self) -> int:
        return self.cluster.now()

    def unique(self) -> str:
        return self.cluster.unique()

    async def partition_counts(self) -> dict[str, int]:
        return {name: topic.partitions for name, topic in self.cluster.topics.items()}

    async def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        return {name: self.cluster.topics[name] for name in topics if name in self.cluster.topics}

    async def forbidden(self, topics: Collection[str]) -> set[str]:
        return set()

    async def create(self, topics: Collection[TopicSpec]) -> None:
        for topic in topics:
            if topic.name not in self.cluster.topics:
                max_bytes = int(topic.config.get("max.message.bytes", _KAFKA_MAX_BYTES))
                policy = topic.config.get("cleanup.policy", "delete")
                self.cluster.topics[topic.name] = TopicInfo(topic.partitions, self.unique(), max_bytes, policy)
                self.cluster.partitions.update({(topic.name, n): Partition() for n in range(topic.partitions)})

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return {partition: self.cluster.partition(partition).start for partition in partitions}

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        await _round_trip()
        return {partition: self.cluster.partition(partition).end for partition in partitions}

    async def stable_end(self, partition: TopicPartition) -> int:
        await _round_trip()
        return self.cluster.partition(partition).stable_end()

    async def writer(self, transactional_id: str | None = None) -> MemoryWriter:
        writer = MemoryWriter(self.cluster, transactional_id)
        if transactional_id:
            await _round_trip()
            self.cluster.fence(transactional_id, writer)
        return writer

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = "", pace: float = 0
    ) -> MemoryReader:
        return MemoryReader(self.cluster, positions, notify)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> MemoryMembership:
        return MemoryMembership(self.cluster, group, partitions, notify)

    async def close(self) -> None:
        pass


class MemoryWriter:
    def __init__(self, cluster: MemoryCluster, transactional_id: str | None) -> None:
        self._cluster = cluster
        self.id = transactional_id
        self._spent = False
        self._producer = next(cluster.producers)
        self._sequences: dict[TopicPartition, int] = {}
        self._expected: dict[TopicPartition, int] = {}

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        self._begin()
        await _round_trip()
        offsets = self._produce(records)
        if self.id:
            await _round_trip()
            self._commit(self.id)
        await _round_trip()
        self._spent = False
        return offsets

    def expect(self, partition: TopicPartition, offset: int) -> None:
        self._expected[partition] = offset

    def is_held_back(self) -> bool:
        return False

    async def wait_for_quota(self) -> None:
        pass

    def stamp(self, partition: TopicPartition) -> Stamp:
        return Stamp(self._producer, 0, self._sequences.get(partition, 0))

    def resume(self, partition: TopicPartition, stamp: Stamp) -> None:
        self._producer, self._sequences = stamp.producer, {partition: stamp.sequence}

    def close(self) -> None:
        self._spent = True

    def _begin(self) -> None:
        if self._spent:
            raise Unavailable("This writer had an error. Start another.")
        self._spent = True

    def _produce(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        self._check_fence()
        transaction = None
        if self.id:
            transaction = self._cluster.transactions[self.id] = Transaction()
        return {name: self._append(name, each, transaction) for name, each in records.items() if each}

    def _commit(self, transactional_id: str) -> None:
        self._check_fence()
        self._cluster.transactions.pop(transactional_id).end(commit=True)

    def _append(self, name: TopicPartition, records: Sequence[Outgoing], transaction: Transaction | None) -> int:
        cluster = self._cluster
        partition, now = cluster.partition(name), cluster.now()
        if any(len(value or b"") > cluster.topics[name[0]].max_bytes for _, value, _ in records):
            raise Unfit(f"A record is too large for topic {name[0]}.", [name])
        self._sequences[name] = sequence = self._sequences.get(name, 0) + len(records)
        if sequence <= partition.sequences.get(self._producer, 0):
            return partition.end - 1
        if (expected := self._expected.pop(name, partition.end)) != partition.end:
            raise misplaced(name, expected, partition.end)
        for record in records:
            partition.append(record, next(cluster.serials), now, transaction)
        partition.sequences[self._producer] = sequence
        if transaction is None:
            partition.announce()
        return partition.end - 1

    def _check_fence(self) -> None:
        if self.id and self._cluster.writers[self.id] is not self:
            raise Fenced(f'Another writer has taken transactional id "{self.id}".')


class MemoryReader:
    def __init__(
        self, cluster: MemoryCluster, positions: Mapping[TopicPartition, int], notify: Callable[[], None]
    ) -> None:
        self.positions = dict(positions)
        self._partitions = {name: cluster.partition(name) for name in positions}
        self._notify = notify
        for partition in self._partitions.values():
            partition.listeners.append(notify)
        notify()

    def take(self) -> list[tuple[TopicPartition, Sequence[Record]]]:
        for name, partition in self._partitions.items():
            if not partition.start <= self.positions[name] <= partition.end:
                raise OutOfRange(f"Offset {self.positions[name]} is not in topic {name[0]}.")
        return [(name, records) for name in self._partitions if (records := self._fetch(name))]

    def _fetch(self, name: TopicPartition) -> Sequence[Record]:
        partition, position = self._partitions[name], self.positions[name]
        if position >= (stable := partition.stable_end()):
            return ()
        end = self.positions[name] = min(stable, position + _FETCH_OFFSETS)
        if end < stable:
            self._notify()
        return partition.committed(position, end)

    def lag(self) -> int:
        return sum(partition.end - self.positions[name] for name, partition in self._partitions.items())

    def trouble(self) -> str:
        return ""

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.listeners.remove(self._notify)
        self._partitions = {}


class MemoryMembership(Member):
    def __init__(self, cluster: MemoryCluster, group: str, partitions: int, notify: Callable[[], None]) -> None:
        super().__init__()
        self.id = cluster.unique()
        self.partitions = partitions
        self._cluster, self._group, self._notify = cluster, group, notify
        self._enter()

    def alive(self) -> bool:
        return self in self._cluster.groups[self._group]

    def receive(self, share: Share) -> None:
        self._accept(share)
        self._notify()

    def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        pass

    async def leave(self) -> None:
        self._exit()

    def _rebalance(self) -> None:
        if self.alive():
            self._cluster.rebalance(self._group)

    def _enter(self) -> None:
        self._cluster.groups.setdefault(self._group, []).append(self)
        self._cluster.rebalance(self._group)

    def _exit(self) -> None:
        if self.alive():
            self._cluster.groups[self._group].remove(self)
            self._lose_all()
            self._notify()
            self._cluster.rebalance(self._group)
