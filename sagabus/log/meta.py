"""A service's `meta` topic: the few facts that hold for all its partitions and must outlive its state topic."""

import zlib
from typing import Any

import orjson

from sagabus.errors import Refused
from sagabus.log.reading import read_all
from sagabus.log.topics import Topics

FORMAT = 1

Fact = dict[str, Any]


def _sealed(fact: Fact) -> bytes:
    """With a checksum, so that a record which anything else has written is never taken for a fact."""
    return orjson.dumps({**fact, "crc": zlib.crc32(orjson.dumps(fact))})


class Meta:
    """Facts are only appended. Where two processes race to state one, the first record holds for both."""

    def __init__(self, topics: Topics, service: str) -> None:
        self.facts: list[Fact] = []
        self.topic = topics.name(service, "meta")
        self.topics = topics
        self._log = topics.log

    def of_kind(self, kind: str) -> list[Fact]:
        return [fact for fact in self.facts if fact["kind"] == kind]

    async def read(self) -> None:
        self.facts = [self._parse(record.value) for record in await read_all(self._log, [(self.topic, 0)])]

    async def append(self, facts: list[Fact]) -> None:
        if facts:
            records = [(fact["kind"].encode(), _sealed({"format": FORMAT, **fact}), []) for fact in facts]  # type: ignore[var-annotated]
            writer = await self._log.writer()
            try:
                await writer.write({(self.topic, 0): records})
            finally:
                writer.close()
            await self.read()

    def _parse(self, value: bytes | None) -> Fact:
        try:
            fact: Fact = orjson.loads(value or b"")
            if fact.pop("crc") == zlib.crc32(orjson.dumps(fact)) and fact["format"] == FORMAT:
                return fact
        except ValueError, TypeError, KeyError, AttributeError:
            pass
        raise Refused(
            f"Topic {self.topic} holds a record that this release cannot read. Run the release that wrote it."
        )
