"""Committed records from given offsets, held until they are taken."""

from collections.abc import Callable, Mapping, Sequence

from sagabus.log.base import Record, TopicPartition
from sagabus.log.kafka.batches import committed
from sagabus.log.kafka.fetch import PARTITION_BYTES
from sagabus.log.kafka.fetcher import Fetcher

# Records that compress very well take far more memory than their bytes.
_RECORD_BYTES = 200


class KafkaReader:
    def __init__(self, fetcher: Fetcher, positions: Mapping[TopicPartition, int], notify: Callable[[], None]) -> None:
        self.positions = dict(positions)
        self.fetched, self._ends = dict(positions), dict(positions)
        self.room = PARTITION_BYTES
        self._fetcher, self._notify = fetcher, notify
        self._arrived: list[tuple[TopicPartition, Sequence[Record]]] = []
        self._error: Exception | None = None
        fetcher.add(self)

    def take(self) -> list[tuple[TopicPartition, Sequence[Record]]]:
        if self._error:
            raise self._error
        arrived, self._arrived, self.room = self._arrived, [], PARTITION_BYTES
        self.positions.update(self.fetched)
        self._fetcher.taken.set()
        return arrived

    def lag(self) -> int:
        return sum(max(0, self._ends[partition] - position) for partition, position in self.positions.items())

    def close(self) -> None:
        self._fetcher.remove(self)

    def receive(self, partition: TopicPartition, end: int, data: bytes, aborted: list[tuple[int, int]]) -> None:
        self._ends[partition] = end
        if data:
            records, self.fetched[partition] = committed(data, aborted, self.fetched[partition])
            if records:
                self._arrived.append((partition, records))
                self.room -= len(data) + _RECORD_BYTES * len(records)
            self._notify()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._notify()
