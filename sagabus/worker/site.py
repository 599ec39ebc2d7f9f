"""A service as set up in one process: its topics, checked, and what its sessions share."""

import asyncio
import logging
from collections import defaultdict

from sagabus.errors import Refused
from sagabus.log.base import Membership, TopicPartition
from sagabus.log.meta import Meta
from sagabus.log.safety import Hazard, hazards
from sagabus.log.topics import Topics
from sagabus.worker.open_stores import OpenStores
from sagabus.worker.pins import pin, pin_count, refuse_half_moved
from sagabus.worker.service import Service
from sagabus.worker.store import Stores
from sagabus.worker.writers import Writers

logger = logging.getLogger("sagabus")


class Site:
    membership: Membership

    def __init__(self, service: Service, writers: Writers, stores: Stores) -> None:
        self.service, self.writers = service, writers
        self.topics, self.metrics = writers.topics, writers.metrics
        self.stores = OpenStores(stores, self.topics, service.name)
        writers.add(service.name, service.has_many_hosts)
        self.meta = Meta(self.topics, service.name)
        self._state = self.topics.name(service.name, "state")
        self._checking: asyncio.Task[None] | None = None
        self._warned: set[Hazard] = set()

    async def set_up(self) -> None:
        service, name = self.service, self.topics.name
        own = [name(service.name, channel) for channel in ("state", "events", "dead", "replies", "forwarded", "meta")]
        self._written = sorted({*own, *(name(*address) for address in service.writes)})
        addresses = [*((service.name, channel) for channel in service.own_inputs), *service.reads]
        self._read = list(dict.fromkeys(name(*address) for address in addresses))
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

    def inputs(self, partition: int) -> list[TopicPartition]:
        foreign = [
            (topic, number)
            for topic in self.service.foreign_reads
            for number in range(partition, self.topics.known[topic].partitions, self.topics.partitions)
        ]
        return [(topic, partition) for topic in self._read] + foreign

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
