"""Reading a service's dead letters, and handing them to it again."""

import base64
import contextlib
import heapq
import re
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from sagabus.client.client import Client
from sagabus.client.records import Draft
from sagabus.errors import BadInput, NotFound, Refused
from sagabus.log.base import Record, TopicPartition
from sagabus.log.reading import read
from sagabus.log.topics import channel_of
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import NAME

_ID = re.compile(r"([0-9]{1,9})-([0-9]{1,18})")


@dataclass(frozen=True)
class DeadLetter:
    service: str
    record: Envelope
    """As it lies in the `dead` topic: the original's key, value and headers, with its origin and the reason."""

    @classmethod
    def of(cls, service: str, partition: TopicPartition, record: Record) -> Self:
        return cls(service, Envelope.of(*partition, record))

    @property
    def id(self) -> str:
        return f"{self.record.partition}-{self.record.offset}"

    @property
    def reason(self) -> str:
        return self.record.reason

    @property
    def origin(self) -> str:
        """The original's topic, partition, offset and timestamp."""
        return self.record.text(h.ORIGIN)

    @property
    def obstacle(self) -> str:
        """Why it cannot be replayed; empty if it can."""
        record, channel = self.record, channel_of(self.origin.partition(" ")[0])
        if not channel or channel == "forwarded":
            return "It did not come from one of the service's inputs."
        if record.headers.keys() <= {h.ORIGIN, h.REASON} and "do not fit here" in self.reason:
            return "Only its beginning was kept. Send a smaller record."
        if channel == "commands" and record.text(h.TRANSACTION_ID).startswith(h.TRACKED):
            return "A tracker sent it, and only that knows whether it is still wanted. Use `sagabus retry` on its run."
        return ""

    def summary(self) -> dict[str, Any]:
        """As plain data, without the value."""
        record = self.record
        return {
            "service": self.service,
            "id": self.id,
            "at": record.timestamp,
            "type": record.type,
            **record.log_fields(),
            "reason": self.reason,
            "origin": self.origin,
            "size": len(record.value or b""),
            "obstacle": self.obstacle,
        }

    def details(self) -> dict[str, Any]:
        """As plain data. `value` is for reading; `value_base64` is exact even where it is not UTF-8."""
        record = self.record
        return self.summary() | {
            "key": _text(record.key),
            "headers": {name: _text(v) for name, v in record.headers.items() if name not in (h.ORIGIN, h.REASON)},
            "value": _text(record.value),
            "value_base64": None if record.value is None else base64.b64encode(record.value).decode(),
        }


async def services(client: Client) -> list[str]:
    """Those of the namespace that have a topic for dead letters."""
    names = (name.split(".") for name in await client.connection.log.partition_counts())
    return sorted(parts[1] for parts in names if parts[0] == client.settings.namespace and parts[2:] == ["dead"])


async def letters(client: Client, service: str) -> AsyncGenerator[DeadLetter, None]:
    """All that are kept, each partition's oldest first. Raises `NotFound` if the service has never run."""
    async for letter in _between(client, service, *await _bounds(client, service)):
        yield letter


async def latest(client: Client, service: str, limit: int = 100) -> list[DeadLetter]:
    """Newest first. It reads only the ends of the topic."""
    (starts, ends), found = await _bounds(client, service), list[DeadLetter]()
    for partition, end in ends.items():
        tail: list[DeadLetter] = []
        # Commit markers and aborted records take offsets too, so one stretch may hold too few.
        while len(tail) < limit and end > starts[partition]:
            start = max(starts[partition], end - 2 * limit)
            tail += [letter async for letter in _between(client, service, {partition: start}, {partition: end})]
            end = start
        found = heapq.nlargest(limit, found + tail, key=lambda each: (each.record.timestamp, each.record.offset))
    return found


async def letter(client: Client, service: str, id: str) -> DeadLetter:
    if not (parts := _ID.fullmatch(id)):
        raise BadInput(f"{id[:40]!r} is not a dead letter's id. Write PARTITION-OFFSET, as `sagabus dead list` does.")
    starts, ends = await _bounds(client, service)
    partition, offset = (client.connection.topics.name(service, "dead"), int(parts[1])), int(parts[2])
    if partition in starts and starts[partition] <= offset < ends[partition]:
        for found in [each async for each in _between(client, service, {partition: offset}, {partition: offset + 1})]:
            return found
    raise NotFound(f'"{service}" has no dead letter {id}. See those that it has with `sagabus dead list`.')


async def replay(client: Client, letter: DeadLetter) -> None:
    """Hand it to its service again, byte for byte. Raises `Refused` if it has an `obstacle`.

    It goes by the service's `forwarded` topic, and so arrives as the very record at its origin. Written to the origin
    again it would be a new record, which other readers of that topic would handle a second time, and which without a
    `ce_id` would be handled once for each replay.
    """
    if letter.obstacle:
        raise Refused(f'Dead letter {letter.id} of "{letter.service}" cannot be replayed. {letter.obstacle}')
    record = letter.record
    headers = [header for header in record.all_headers() if header[0] != h.REASON]
    draft = Draft(letter.service, "forwarded", record.key, record.value, headers)
    await client.connection.sender.send(draft, record.partition)


async def _bounds(client: Client, service: str) -> tuple[dict[TopicPartition, int], dict[TopicPartition, int]]:
    log, topic = client.connection.log, client.connection.topics.name(service, "dead")
    if not NAME.fullmatch(service) or not (found := await log.describe([topic])):
        raise NotFound(f'No service {service[:100]!r} has run in namespace "{client.settings.namespace}". Check both.')
    partitions = [(topic, number) for number in range(found[topic].partitions)]
    return await log.starts(partitions), await log.ends(partitions)


async def _between(
    client: Client, service: str, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]
) -> AsyncGenerator[DeadLetter, None]:
    async with contextlib.aclosing(read(client.connection.log, starts, ends)) as fetches:
        async for partition, records in fetches:
            for record in records:
                if record.offset < ends[partition]:
                    yield DeadLetter.of(service, partition, record)


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")
