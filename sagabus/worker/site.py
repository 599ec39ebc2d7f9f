"""A service as set up in one process: its topics, checked, and what its sessions share."""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator

from sagabus.errors import Refused
from sagabus.log.base import Membership, TopicPartition
from sagabus.log.meta import Meta
from sagabus.log.safety import Hazard, hazards
from sagabus.log.topics import Topics
from sagabus.tally import Tally
from sagabus.telemetry.metrics import Metrics
from sagabus.worker.fencing import transactional_id
from sagabus.worker.pins import pin, pin_count, refuse_half_moved
from sagabus.worker.service import Service
from sagabus.worker.store import Stores
from sagabus.worker.writer import SharedWriter

logger = logging.getLogger("sagabus")

# Kafka forgets a transactional id that is idle, by default for 7 days. The writer would learn of that only from its
# next commit, whose handlers have run by then.
_LONGEST_IDLE = 300
_WRITERS_KEPT = 10_000


class Site:
    membership: Membership

    def __init__(self, service: Service, topics: Topics, stores: Stores, metrics: Metrics) -> None:
        self.service, self.topics, self.stores, self.metrics = service, topics, stores, metrics
        self.meta = Meta(topics, service.name)
        own = [
            topics.name(service.name, channel)
            for channel in ("state", "events", "dead", "replies", "forwarded", "meta")
        ]
        self._state = own[0]
        self._written = sorted({*own, *(topics.name(*address) for address in service.writes)})
        addresses = [*((service.name, channel) for channel in service.own_inputs), *service.reads]
        self._read = list(dict.fromkeys(topics.name(*address) for address in addresses))
        self._checking: asyncio.Task[None] | None = None
        self._shared: SharedWriter | None = None
        self.writers: deque[str] = deque(maxlen=_WRITERS_KEPT)
        """The names of those that it has started."""
        self._term = 0
        self._sharing = Counter[SharedWriter]()
        self._starting = asyncio.Lock()
        self._committed_at = time.monotonic()
        self._warned: set[Hazard] = set()

    async def set_up(self) -> None:
        # First of all: in the middle of a repartition, topics are missing or sealed, and must be left so.
        if await self.topics.log.describe([self.meta.topic]):
            await self.meta.read()
            refuse_half_moved(self.meta)
        await self.topics.require({*self._read, *self._written})
        # Only at the start: an operator who gives up safety in an emergency must not stop what is running.
        for hazard, text in self._hazards().items():
            if hazard.refused:
                raise Refused(text)
        await self.check_topics()

    async def check_topics(self) -> None:
        """Partitions that start together share one check."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_topics())
            self._checking.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._checking)

    @contextlib.asynccontextmanager
    async def shared_writer(self, term: int) -> AsyncIterator[SharedWriter]:
        """A writer that may have been fenced is never started again: its successors count on that."""
        async with self._starting:
            shared = self._shared
            if not shared or not self._sharing[shared] or shared.failed.done() or term != self._term:
                name = self.topics.log.unique()
                writer = await self.topics.log.writer(transactional_id(self._state, name))
                self.writers.append(name)
                shared = SharedWriter(name, writer, self._time_commit)
                self._shared, self._term, self._committed_at = shared, term, time.monotonic()
        self._sharing[shared] += 1
        try:
            yield shared
        finally:
            self._sharing -= Counter([shared])
            if not self._sharing[shared]:
                shared.close()

    def is_writer_idle(self) -> bool:
        """Then a partition commits its checkpoint, though nothing has changed. Kafka goes by real time."""
        return time.monotonic() > self._committed_at + _LONGEST_IDLE

    def inputs(self, partition: int) -> list[TopicPartition]:
        foreign = [
            (topic, number)
            for topic in self.service.foreign_reads
            for number in range(partition, self.topics.known[topic].partitions, self.topics.partitions)
        ]
        return [(topic, partition) for topic in self._read] + foreign

    def _time_commit(self, seconds: float) -> None:
        self._committed_at = time.monotonic()
        tally = Tally()
        tally.seconds["commit_duration_seconds", self.service.name].append(seconds)
        self.metrics.add(tally)

    async def _check_topics(self) -> None:
        fresh = Topics(self.topics.log, self.topics.namespace, self.topics.partitions)
        await fresh.require({*self._read, *self._written})
        await fresh.require_writable(self._written)
        await fresh.require_foreign({*self.service.foreign_reads, *self.service.foreign_writes})
        await self.meta.read()
        await pin_count(fresh, self.meta, self.service.name)
        await pin(fresh, self.meta, self.service.name, [self._state, *self._read, *self.service.foreign_reads])
        self.topics.known |= fresh.known
        found = self._hazards()
        for hazard in found.keys() - self._warned:
            logger.warning("%s", found[hazard])
        self._warned = set(found)

    def _hazards(self) -> dict[Hazard, str]:
        topics = defaultdict(list)
        for name in sorted({*self._read, *self._written} & self.topics.known.keys()):
            for hazard in hazards(self.topics.known[name]):
                topics[hazard].append(name)
        return {hazard: hazard.describe(names) for hazard, names in topics.items()}
