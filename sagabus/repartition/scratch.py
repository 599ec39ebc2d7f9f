"""The topic that holds a move while it lasts: a journal of its steps, and a copy of all that must change partition."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import orjson

from sagabus.errors import Refused
from sagabus.log.base import Log, Outgoing, TopicPartition, TopicSpec, Writer
from sagabus.log.reading import read, read_all
from sagabus.wire.envelope import record_size

FORMAT = 1
Entry = dict[str, Any]

_JOURNAL, _CARGO = 0, 1
_DESTINATION = "sagabus_destination"
_TRANSACTION_BYTES = 4 * 1024 * 1024
# Takes the largest row, and keeps it however long the move is left unfinished.
_CONFIG = {"cleanup.policy": "delete", "max.message.bytes": "9437184", "retention.ms": "-1", "retention.bytes": "-1"}


class Scratch:
    _writer: Writer

    def __init__(self, log: Log, namespace: str) -> None:
        self.topic = f"{namespace}.repartition"
        self.steps: dict[str, Entry] = {}
        self._log = log
        self._waiting: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        self._bytes = 0

    async def open(self) -> None:
        """Fences any other command that is at work on this namespace, and reads how far it came."""
        self._writer = await self._log.writer(self.topic)
        if await self._log.describe([self.topic]):
            entries = [orjson.loads(each.value or b"") for each in await read_all(self._log, [(self.topic, _JOURNAL)])]
            if any(entry["format"] != FORMAT for entry in entries):
                raise Refused(f"The move in topic {self.topic} was begun by another release. Finish it with that one.")
            self.steps = {entry["step"]: entry for entry in entries}

    def close(self) -> None:
        self._writer.close()

    async def create(self) -> None:
        await self._log.create([TopicSpec(self.topic, 2, _CONFIG)])

    async def note(self, step: str, **facts: Any) -> None:
        """Commits with or after all that was written before it. Raises `Fenced` if another command has taken over."""
        value = orjson.dumps({"format": FORMAT, "step": step, **facts})
        self._waiting[self.topic, _JOURNAL].append((step.encode(), value, []))
        await self.flush()
        self.steps[step] = orjson.loads(value)

    async def stow(self, destination: TopicPartition, record: Outgoing) -> None:
        key, value, headers = record
        label = _DESTINATION, f"{destination[0]} {destination[1]}".encode()
        await self.write((self.topic, _CARGO), (key, value, [*headers, label]))

    async def cargo_end(self) -> int:
        """What an interrupted attempt left lies before the end that the next one finds."""
        await self.flush()
        return (await self._log.ends([(self.topic, _CARGO)]))[self.topic, _CARGO]

    async def cargo(self, start: int) -> AsyncGenerator[tuple[TopicPartition, Outgoing]]:
        partition = self.topic, _CARGO
        async with aclosing(read(self._log, {partition: start}, await self._log.ends([partition]))) as fetches:
            async for _, records in fetches:
                for record in records:
                    *headers, (_, label) = record.headers
                    topic, number = (label or b"").decode().split()
                    yield (topic, int(number)), (record.key, record.value, headers)

    async def write(self, partition: TopicPartition, record: Outgoing) -> None:
        self._waiting[partition].append(record)
        self._bytes += record_size(*record)
        if self._bytes > _TRANSACTION_BYTES:
            await self.flush()

    async def flush(self) -> None:
        records, self._waiting, self._bytes = self._waiting, defaultdict(list), 0
        await self._writer.write(records)
