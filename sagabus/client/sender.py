"""Writing a client's records. Those that are given while a write is under way go together in the next."""

import asyncio
from collections import defaultdict

from sagabus.client.flags import Flag
from sagabus.client.records import Draft
from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition, Writer
from sagabus.log.topics import Topics
from sagabus.wire.routing import key_hash


class Flight:
    def __init__(self) -> None:
        self.records: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        self.landed = Flag()
        self.error: Exception | None = None

    async def wait(self) -> None:
        await self.landed.wait()
        if self.error:
            raise self.error.with_traceback(None)


class Sender:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._writer: Writer | None = None
        self._next: Flight | None = None
        self._task: asyncio.Task[None] | None = None
        self._preparing = asyncio.Lock()

    async def prepare(self, topic: str) -> None:
        async with self._preparing:
            await self._topics.require([topic])

    async def send(self, record: Draft, partition: int | None = None) -> None:
        await (await self.board(record, partition)).wait()

    async def board(self, record: Draft, partition: int | None = None) -> Flight:
        topic = f"{self._topics.namespace}.{record.service}.{record.channel}"
        if topic not in self._topics.known:
            await self.prepare(topic)
        if self._next is None:
            self._next = Flight()
            self._task = self._task or asyncio.create_task(self._fly())
        number = key_hash(record.key or b"") % self._topics.partitions if partition is None else partition
        self._next.records[topic, number].append((record.key, record.value, record.headers))
        return self._next

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
        self._drop_writer()

    async def _fly(self) -> None:
        while flight := self._next:
            self._next = None
            try:
                self._writer = self._writer or await self._topics.log.writer()
                await self._writer.write(flight.records)
            except Exception as error:
                self._drop_writer()
                self._topics.known.clear()
                advice = " It may have been written: send it again with the same ProcessId or idempotency key."
                flight.error = Unavailable(f"{error}{advice}") if isinstance(error, Unavailable) else error
            flight.landed.set()
        self._task = None

    def _drop_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
