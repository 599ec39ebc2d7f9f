"""A log with short ways to set it up, which closes whatever a test opened on it."""

import asyncio
import contextlib

from sagabus.errors import Unavailable
from sagabus.log.base import Log, TopicSpec
from sagabus.log.reading import read_all

LIMIT = 100_000
EAGER = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0.0", "delete.retention.ms": "0"}
"""The configuration of a topic that is compacted as soon as Kafka can."""


def rows(*values: bytes) -> list:
    return [(b"key", value, []) for value in values]


class Bench(contextlib.AsyncExitStack):
    def __init__(self, log: Log, namespace: str) -> None:
        super().__init__()
        self.log, self.namespace = log, namespace
        self.push_async_callback(log.close)

    async def topic(self, name="topic", partitions=1, config=None) -> str:
        spec = TopicSpec(f"{self.namespace}.{name}", partitions, config or {"max.message.bytes": str(LIMIT)})
        await self.log.create([spec])
        return spec.name

    async def partition(self, name="topic", config=None) -> tuple[str, int]:
        return await self.topic(name, 1, config), 0

    async def writer(self, id=None):
        return self.enter_context(contextlib.closing(await self.log.writer(id and f"{self.namespace}.{id}")))

    def reader(self, positions, notify=lambda: None, shared=""):
        return self.enter_context(contextlib.closing(self.log.reader(positions, notify, shared)))

    def join(self, topic, partitions, notify=lambda: None):
        member = self.log.join(self.namespace, topic, partitions, notify)
        self.push_async_callback(member.leave)
        return member

    async def values(self, *partitions) -> list[bytes]:
        async with asyncio.timeout(60):
            return [record.value for record in await read_all(self.log, partitions)]

    async def leave_open(self, id, partition, records):
        """Write the records in a transaction that neither commits nor aborts, and return its writer."""
        writer, small = await self.writer(id), await self.partition("small")
        try:
            await writer.write({partition: records, small: rows(bytes(2 * LIMIT))})
        except Unavailable:
            return writer
        raise AssertionError("A write with a record over the topic's limit was reported as committed.")
