"""Reading committed records from given offsets, with one fetch under way at each leader."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from sagabus.errors import Unavailable
from sagabus.log.base import OutOfRange, Record, TopicPartition
from sagabus.log.kafka import lenient
from sagabus.log.kafka.cluster import Cluster, by_topic, check

logger = logging.getLogger("sagabus")

# A fetch returns as soon as there is a record, so this only sets the cost of being idle.
_WAIT_MS = 4000
# Bounds the memory that a backlog takes. Kafka returns the first batch whole, even if it is larger.
_PARTITION_BYTES = 192 * 1024
_READ_COMMITTED = 1


class KafkaReader:
    def __init__(self, cluster: Cluster, positions: Mapping[TopicPartition, int], notify: Callable[[], None]) -> None:
        self.positions = dict(positions)
        self._cluster = cluster
        self._notify = notify
        self._fetched = dict(positions)
        self._ends = dict(positions)
        self._arrived: list[tuple[TopicPartition, Sequence[Record]]] = []
        self._taken = asyncio.Event()
        self._topic_ids: dict[str, str] = {}
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._follow())

    def take(self) -> list[tuple[TopicPartition, Sequence[Record]]]:
        if self._error:
            raise self._error
        arrived, self._arrived = self._arrived, []
        self.positions.update(self._fetched)
        self._taken.set()
        return arrived

    def lag(self) -> int:
        return sum(max(0, self._ends[partition] - position) for partition, position in self.positions.items())

    def close(self) -> None:
        self._task.cancel()
        self._cluster.close()

    async def _follow(self) -> None:
        pause = 0.05
        while True:
            before = dict(self._fetched)
            try:
                await self._fetch_from_leaders()
            except Exception as error:
                if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
                    self._error = error
                    return self._notify()
                logger.debug("Reading again after: %s", error)
            self._cluster.close()
            pause = 0.05 if before != self._fetched else min(2 * pause, 1)
            await asyncio.sleep(pause)

    async def _fetch_from_leaders(self) -> None:
        names = {topic for topic, _ in self._fetched}
        topics = await self._cluster.refresh(names)
        for name in names:
            # A topic that was never seen may be one that this broker has yet to hear of.
            id = topics[name].id if name in topics else None
            if self._topic_ids.get(name, id) != id:
                raise OutOfRange(f"Topic {name} was deleted while it was being read.")
            if id:
                self._topic_ids[name] = id
        leaders = await self._cluster.by_leader(self._fetched)
        tasks = [asyncio.create_task(self._fetch_from(*leader)) for leader in leaders.items()]
        try:
            await (asyncio.gather(*tasks) if tasks else asyncio.Future())
        finally:
            for task in tasks:
                task.cancel()

    async def _fetch_from(self, node: int, partitions: list[TopicPartition]) -> None:
        fetched = self._fetched
        while True:
            # Each takes its turn at the front, where a batch of any size is returned.
            partitions.append(partitions.pop(0))
            topics = by_topic((each[0], (each[1], fetched[each], _PARTITION_BYTES)) for each in partitions)
            request = FetchRequest(_WAIT_MS, 1, len(partitions) * _PARTITION_BYTES, _READ_COMMITTED, topics)
            response = await self._cluster.send(node, request)
            check(response.error_code, "a fetch")
            waiting = len(self._arrived)
            for topic, results in response.topics:
                for number, code, end, _, _, aborted, *_, data in results:
                    if code:
                        check(code, f"topic {topic} at offset {fetched[topic, number]}")
                    self._ends[topic, number] = end
                    if data:
                        records, fetched[topic, number] = committed(data, aborted or [], fetched[topic, number])
                        if records:
                            self._arrived.append(((topic, number), records))
                        self._notify()
            if len(self._arrived) > waiting:
                self._taken.clear()
                await self._taken.wait()


def committed(data: bytes, aborted: list[tuple[int, int]], position: int) -> tuple[list[Record], int]:
    """The committed records in fetched bytes from `position` on, and the position after those bytes.

    `aborted` holds the producer and first offset of each aborted transaction among them.
    """
    records: list[Record] = []
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    batches = MemoryRecords(data)
    while batches.has_next():
        batch = batches.next_batch()
        if not batch.validate_crc():
            raise Unavailable(f"The batch at offset {position} has a wrong checksum.")
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            # Compaction can leave a control batch with no record in it.
            if batch.producer_id in aborting and any(ControlRecord.parse(r.key) == ABORT_MARKER for r in batch):
                aborting.remove(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            try:
                found = list(batch)
            except UnicodeDecodeError:
                found = lenient.records_of(batch, data)
            records += found if batch.base_offset >= position else (r for r in found if r.offset >= position)
        position = max(position, batch.next_offset)
    return records, position
