"""What every process on the in-memory log shares: topics, open transactions and groups."""

import asyncio
import itertools
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from sagabus.errors import Unavailable
from sagabus.log.assignment import Share, Standing, assign
from sagabus.log.base import Outgoing, TopicInfo, TopicPartition
from sagabus.wire.headers import Headers


class Member(Protocol):
    id: str
    partitions: int

    def tell(self) -> Standing: ...

    def receive(self, share: Share) -> None: ...


@dataclass(eq=False, slots=True)
class Transaction:
    committed: bool = False
    partitions: list[Partition] = field(default_factory=list)

    def end(self, commit: bool) -> None:
        self.committed = commit
        for partition in self.partitions:
            del partition.open[self]
            partition.end += 1  # the marker
            partition.announce()
        self.partitions.clear()


@dataclass(slots=True)
class MemoryRecord:
    serial: int
    """Its place among all records of the cluster."""
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    transaction: Transaction | None


@dataclass(eq=False, slots=True)
class Partition:
    records: list[MemoryRecord] = field(default_factory=list)
    start: int = 0
    end: int = 0
    open: dict[Transaction, int] = field(default_factory=dict)
    """The first offset of each open transaction."""
    sequences: dict[int, int] = field(default_factory=dict)
    """How many records each producer has written here."""
    listeners: list[Callable[[], None]] = field(default_factory=list)

    def stable_end(self) -> int:
        return min(self.open.values()) if self.open else self.end

    def append(self, record: Outgoing, serial: int, now: int, transaction: Transaction | None) -> None:
        if transaction and transaction not in self.open:
            self.open[transaction] = self.end
            transaction.partitions.append(self)
        self.records.append(MemoryRecord(serial, self.end, now, *record, transaction))
        self.end += 1

    def committed(self, start: int, end: int) -> list[MemoryRecord]:
        first, last = (bisect_left(self.records, offset, key=lambda record: record.offset) for offset in (start, end))
        return [record for record in self.records[first:last] if not record.transaction or record.transaction.committed]

    def announce(self) -> None:
        for listener in self.listeners:
            listener()

    def compact(self) -> None:
        """Keep only the last committed value of each key, as the most aggressive cleaner would."""
        stable = self.stable_end()
        last = {record.key: record for record in self.committed(0, stable)}
        self.records = [r for r in self.records if r.offset >= stable or (last.get(r.key) is r and r.value is not None)]


class MemoryCluster:
    def __init__(self, epoch: float | None = None, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Its clock follows the event loop's, from `epoch` (in seconds since 1970; default: now)."""
        self.topics: dict[str, TopicInfo] = {}
        self.partitions: dict[TopicPartition, Partition] = {}
        self.writers: dict[str, object] = {}
        self.transactions: dict[str, Transaction] = {}
        self.groups: dict[str, list[Member]] = {}
        self._loop = loop or asyncio.get_running_loop()
        self._epoch = (time.time() if epoch is None else epoch) - self._loop.time()
        self._ids = 0
        self.serials, self.producers = itertools.count(), itertools.count()

    def now(self) -> int:
        return round((self._epoch + self._loop.time()) * 1000)

    def unique(self) -> str:
        self._ids += 1
        return f"{self._ids:024x}"

    def partition(self, partition: TopicPartition) -> Partition:
        if partition not in self.partitions:
            raise Unavailable(f"The log has no partition {partition[1]} of topic {partition[0]}.")
        return self.partitions[partition]

    def fence(self, transactional_id: str, writer: object) -> None:
        """From now on only this writer can use the id."""
        self.writers[transactional_id] = writer
        if transaction := self.transactions.pop(transactional_id, None):
            transaction.end(commit=False)

    def rebalance(self, group: str) -> None:
        if members := {member.id: member for member in self.groups[group]}:
            standings = {id: member.tell() for id, member in members.items()}
            for id, share in assign(self.groups[group][0].partitions, standings).items():
                members[id].receive(share)
