"""Reading committed records from given offsets. Readers can share a fetcher, which has one fetch at each leader."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from sagabus.errors import Unavailable
from sagabus.log.base import OutOfRange, Record, TopicPartition
from sagabus.log.kafka.batches import committed
from sagabus.log.kafka.cluster import Cluster, check
from sagabus.log.kafka.fetch import PARTITION_BYTES, FetchSession

logger = logging.getLogger("sagabus")

# A fetch returns as soon as there is a record, so this only sets the cost of being idle.
_WAIT_MS = 4000
# A fetch cannot be called back, so one that leaves out a full reader must end soon by itself.
_WAIT_WHILE_FULL_MS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# As large as a record's object and headers, so that a backlog of small ones is bounded too.
_RECORD_BYTES = 200


class KafkaReader:
    def __init__(self, fetcher: "Fetcher", positions: Mapping[TopicPartition, int], notify: Callable[[], None]) -> None:
        self.positions = dict(positions)
        self.fetched, self.ends = dict(positions), dict(positions)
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
        return sum(max(0, self.ends[partition] - position) for partition, position in self.positions.items())

    def close(self) -> None:
        self._fetcher.remove(self)

    def receive(self, partition: TopicPartition, data: bytes, aborted: list[tuple[int, int]]) -> None:
        records, self.fetched[partition] = committed(data, aborted, self.fetched[partition])
        if records:
            self._arrived.append((partition, records))
            self.room -= len(data) + _RECORD_BYTES * len(records)
        self._notify()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._notify()


class Fetcher:
    def __init__(self, cluster: Cluster) -> None:
        self.taken = asyncio.Event()
        self._cluster = cluster
        self._readers: dict[TopicPartition, KafkaReader] = {}
        self._topic_ids: dict[str, str] = {}
        self._pause = _FIRST_PAUSE
        self._task: asyncio.Task[None] | None = None

    def add(self, reader: KafkaReader) -> None:
        self._restart(self._readers | dict.fromkeys(reader.positions, reader))

    def remove(self, reader: KafkaReader) -> None:
        self._restart({partition: each for partition, each in self._readers.items() if each is not reader})

    def _restart(self, readers: dict[TopicPartition, KafkaReader]) -> None:
        if self._task:
            self._task.cancel()
        self._cluster.close()
        self._readers = readers
        self._topic_ids = {topic: self._topic_ids[topic] for topic, _ in readers if topic in self._topic_ids}
        self._task = asyncio.create_task(self._follow(readers)) if readers else None

    async def _follow(self, readers: dict[TopicPartition, KafkaReader]) -> None:
        while True:
            tasks: list[asyncio.Task[None]] = []
            try:
                try:
                    await self._check_topics({topic for topic, _ in readers})
                    for node, partitions in (await self._cluster.by_leader(readers)).items():
                        tasks.append(asyncio.create_task(self._fetch_from(node, {p: readers[p] for p in partitions})))
                    await asyncio.gather(*tasks)
                except Exception as error:
                    if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
                        for reader in dict.fromkeys(readers.values()):
                            reader.fail(error)
                        return
                    logger.debug("Reading again after: %s", error)
                # The other leaders are read meanwhile.
                await asyncio.sleep(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            finally:
                for task in tasks:
                    task.cancel()
            self._cluster.close()

    async def _check_topics(self, names: set[str]) -> None:
        topics = await self._cluster.refresh(names)
        for name in names:
            # A topic that was never seen may be one that this broker has yet to hear of.
            id = topics[name].id if name in topics else None
            if self._topic_ids.get(name, id) != id:
                raise OutOfRange(f"Topic {name} was deleted while it was being read.")
            if id:
                self._topic_ids[name] = id

    async def _fetch_from(self, node: int, readers: dict[TopicPartition, KafkaReader]) -> None:
        session, order = FetchSession(self._cluster, node), list(readers.items())
        while True:
            # Each takes its turn at the front, where a batch of any size is returned. In a session Kafka sees to that.
            order.append(order.pop(0))
            if not (positions := {name: reader.fetched[name] for name, reader in order if reader.room > 0}):
                self.taken.clear()
                await self.taken.wait()
                continue
            refusals = []
            wait_ms = _WAIT_MS if len(positions) == len(order) else _WAIT_WHILE_FULL_MS
            for topic, results in await session.fetch(positions, wait_ms):
                for number, code, end, _, _, aborted, _, data in results:
                    name = topic, number
                    if code:
                        refusals.append((code, f"topic {topic} at offset {positions[name]}"))
                        continue
                    readers[name].ends[name] = end
                    if data:
                        readers[name].receive(name, data, aborted or [])
                        self._pause = _FIRST_PAUSE
            if refusals:
                check(*refusals[0])
