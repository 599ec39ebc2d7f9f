"""One process's view of the in-memory log."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence

from sagabus.errors import Unavailable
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
from sagabus.log.memory.cluster import MemoryCluster, Partition, Transaction

_KAFKA_MAX_BYTES = 1048588
_FETCH_OFFSETS = 2000


class MemoryLog:
    def __init__(self, cluster: MemoryCluster) -> None:
        self.cluster = cluster

    async def travel(self, moment: str) -> None:
        """Awaited wherever Kafka would be over the network. A simulation overrides it to delay, fail or crash.

        The moments are "offsets", "fence", and in a write "produce", "commit" and "acknowledge".
        """
        await asyncio.sleep(0)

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
        await self.travel("offsets")
        return {partition: self.cluster.partition(partition).end for partition in partitions}

    async def stable_end(self, partition: TopicPartition) -> int:
        await self.travel("offsets")
        return self.cluster.partition(partition).stable_end()

    async def writer(self, transactional_id: str | None = None) -> "MemoryWriter":
        return await self.open(MemoryWriter(self, transactional_id))

    async def open(self, writer: "MemoryWriter") -> "MemoryWriter":
        if transactional_id := writer.id:
            await self.travel("fence")
            self.cluster.writers[transactional_id] = writer
            if transaction := self.cluster.transactions.pop(transactional_id, None):
                transaction.end(commit=False)
        return writer

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = ""
    ) -> "MemoryReader":
        return MemoryReader(self.cluster, positions, notify)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> "MemoryMembership":
        return MemoryMembership(self.cluster, group, partitions, notify)

    async def close(self) -> None:
        pass


class MemoryWriter:
    def __init__(self, log: MemoryLog, transactional_id: str | None) -> None:
        self._log = log
        self.id = transactional_id
        self._spent = False
        self._producer = next(log.cluster.producers)
        self._sequences: dict[TopicPartition, int] = {}
        self._expected: dict[TopicPartition, int] = {}

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        if self._spent:
            raise Unavailable("This writer had an error. Start another.")
        self._spent = True
        await self.reached("produce")
        self._check_fence()
        transaction = None
        if self.id:
            transaction = self._log.cluster.transactions[self.id] = Transaction()
        offsets = {name: self._append(name, each, transaction) for name, each in records.items() if each}
        if self.id:
            await self.reached("commit")
            self._check_fence()
            self._log.cluster.transactions.pop(self.id).end(commit=True)
        await self.reached("acknowledge")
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

    async def reached(self, moment: str) -> None:
        await self._log.travel(moment)

    def close(self) -> None:
        self._spent = True

    def _append(self, name: TopicPartition, records: Sequence[Outgoing], transaction: Transaction | None) -> int:
        cluster = self._log.cluster
        partition, now = cluster.partition(name), self._log.now()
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
        if self.id and self._log.cluster.writers[self.id] is not self:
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
        arrived: list[tuple[TopicPartition, Sequence[Record]]] = []
        for name, partition in self._partitions.items():
            position, stable = self.positions[name], partition.stable_end()
            if position < stable:
                end = self.positions[name] = self.fetch_end(name, position, stable)
                if records := partition.committed(position, end):
                    arrived.append((name, records))
                if end < stable:
                    self.more_to_fetch()
        return arrived

    def fetch_end(self, name: TopicPartition, position: int, stable: int) -> int:
        """How far one fetch gets. A simulation overrides it to let one topic fall behind another."""
        return min(stable, position + _FETCH_OFFSETS)

    def more_to_fetch(self) -> None:
        self._notify()

    def lag(self) -> int:
        return sum(partition.end - self.positions[name] for name, partition in self._partitions.items())

    def trouble(self) -> str:
        return ""

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.listeners.remove(self._notify)
        self._partitions = {}


class MemoryMembership:
    def __init__(self, cluster: MemoryCluster, group: str, partitions: int, notify: Callable[[], None]) -> None:
        self.id = cluster.unique()
        self.partitions = partitions
        self.assigned: frozenset[int] = frozenset()
        self.held: set[int] = set()
        self.retiring = False
        self.term = 0
        self.error: Exception | None = None
        self._cluster, self._group, self._notify = cluster, group, notify
        self.rejoin()

    def alive(self) -> bool:
        return self in self._cluster.groups[self._group]

    def receive(self, share: frozenset[int]) -> None:
        self.assigned = share
        self.held |= share
        self._notify()

    def release(self, partition: int) -> None:
        if partition in self.held and partition not in self.assigned:
            self.held.remove(partition)
            self._cluster.rebalance(self._group)

    def retire(self) -> None:
        if not self.retiring:
            self.retiring, self.assigned = True, frozenset()

    def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        pass

    def expel(self) -> None:
        """What the group does to a member whose session has timed out."""
        if self.alive():
            self._cluster.groups[self._group].remove(self)
            self.term += 1
            self.held.clear()
            self.receive(frozenset())
            self._cluster.rebalance(self._group)

    def rejoin(self) -> None:
        self._cluster.groups.setdefault(self._group, []).append(self)
        self._cluster.rebalance(self._group)

    async def leave(self) -> None:
        self.expel()
