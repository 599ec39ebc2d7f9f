"""Committed records from given offsets, held as they were fetched until they are taken."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from sagabus.log.base import Record, TopicPartition
from sagabus.log.kafka.batches import Batch, Unread
from sagabus.log.kafka.fetch import PARTITION_BYTES
from sagabus.log.kafka.fetcher import Fetcher
from sagabus.log.kafka.health import Health

# A take ends with the batch, or the part of a large one, in which it passes either.
_TAKE_RECORDS: Final = 200
_TAKE_BYTES: Final = 1024 * 1024


class KafkaReader:
    def __init__(self, fetcher: Fetcher, positions: Mapping[TopicPartition, int], notify: Callable[[], None]) -> None:
        self.positions = dict(positions)
        self.fetched, self.ends = dict(positions), dict(positions)
        self.room = PARTITION_BYTES
        self.health = Health()
        self._fetcher, self._notify = fetcher, notify
        self._arrived: deque[tuple[TopicPartition, deque[Unread], int, int]] = deque()
        """Of each fetch: its partition, its batches, the position after them, and its size."""
        self._error: Exception | None = None
        fetcher.add(self)

    def take(self) -> list[tuple[TopicPartition, Sequence[Record]]]:
        if self._error:
            raise self._error
        taken: list[tuple[TopicPartition, Sequence[Record]]] = []
        count = size = 0
        while self._arrived and count < _TAKE_RECORDS and size < _TAKE_BYTES:
            partition, batches, after, fetched_bytes = self._arrived[0]
            if batches:
                records, read = batches[0].read()
                count, size = count + len(records), size + read
                if records:
                    taken.append((partition, records))
                if batches[0].position >= batches[0].end:
                    batches.popleft()
            self.positions[partition] = batches[0].position if batches else after
            if not batches:
                self._arrived.popleft()
                self.room += fetched_bytes
                self._fetcher.taken.set()
        if self._arrived:
            self._notify()
        return taken

    def lag(self) -> int:
        return sum(max(0, self.ends[partition] - position) for partition, position in self.positions.items())

    def trouble(self) -> str:
        # A full reader does not fetch, so it would not learn that its trouble is over.
        return self.health.trouble() if self.room > 0 else ""

    def close(self) -> None:
        self._fetcher.remove(self)

    def receive(self, partition: TopicPartition, batches: list[Batch], after: int, size: int) -> None:
        position, self.fetched[partition] = self.fetched[partition], after
        unread = deque([Unread(batch, max(position, batch.start)) for batch in batches if batch.end > position])
        self._arrived.append((partition, unread, after, size))
        self.room -= size
        self._notify()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._notify()
