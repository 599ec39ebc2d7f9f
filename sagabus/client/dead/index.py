"""Reading a service's `dead` and `marks` topics onto a shelf, each time from where the last reading ended."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Collection, Mapping

from pydantic import ValidationError

from sagabus.client.client import Client
from sagabus.client.dead.letter import Letter
from sagabus.client.dead.shelf import Shelf
from sagabus.errors import BadInput, NotFound, Refused, Unavailable
from sagabus.log.base import TopicPartition
from sagabus.log.reading import read
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.marks import Mark
from sagabus.wire.messages import NAME

_ID = re.compile(r"([0-9]{1,9})-([0-9]{1,18})")
# Longer than Kafka takes to abort the transaction of a service that was killed in the middle of one.
_SILENCE = 90


async def services(client: Client) -> list[str]:
    """Those of the namespace that have a topic for dead letters."""
    names = (name.split(".") for name in await client.connection.log.partition_counts())
    return sorted(parts[1] for parts in names if parts[0] == client.settings.namespace and parts[2:] == ["dead"])


class Index:
    """It holds no values. Past `most` letters it drops the oldest."""

    def __init__(self, client: Client, service: str, most: int | None = None) -> None:
        self.client, self.service, self.shelf = client, service, Shelf()
        self.marks_denied = ""
        """Why the marks cannot be read, if they cannot. Letters then look open."""
        topics = client.connection.topics
        self._log, self._most, self._lock = topics.log, most, asyncio.Lock()
        self._dead, self.marks = topics.name(service, "dead"), (topics.name(service, "marks"), 0)
        self._ids: dict[str, str] = {}
        self._positions: dict[TopicPartition, int] = {}

    def note(self) -> str:
        """What a reader of its letters must know; usually nothing."""
        notes = []
        if self.marks_denied:
            notes.append(
                f'The marks of "{self.service}" cannot be read, so letters that were replayed or dismissed show as '
                f"open. {self.marks_denied}"
            )
        if self.shelf.shed:
            notes.append(
                f'"{self.service}" has over {self._most:,} dead letters, and the oldest are left out here. '
                "`sagabus dead` reads them all."
            )
        return " ".join(notes)

    async def refresh(self, marks_until: int = 0) -> None:
        """Read all that has committed, and the marks up to that offset. Raises `NotFound` if there is no service."""
        async with self._lock:
            partitions = await self._describe()
            # The marks' end comes first, so that the letter of every mark is among those that are read.
            marks = await self._marks_end(marks_until)
            starts, ends = await self._log.starts(partitions), await self._stable_ends(partitions)
            for partition, start in starts.items():
                self.shelf.expire(partition[1], start)
                self._positions[partition] = max(start, self._positions.get(partition, 0))
            await self._read_letters(ends)
            if marks:
                await self._read_marks(marks)
            self.shelf.give_up_claims(self._log.now())

    def letter(self, id: str) -> Letter:
        if not (parts := _ID.fullmatch(id.strip())):
            raise BadInput(
                f"{id[:40]!r} is not a dead letter's id. Write PARTITION-OFFSET, as `sagabus dead list` does."
            )
        if found := self.shelf.at(int(parts[1]), int(parts[2])):
            return found
        advice = self.note() if self.shelf.shed else "See those that it has with `sagabus dead list`."
        raise NotFound(f'"{self.service}" has no dead letter {id}. {advice}')

    async def records(self, letters: Collection[Letter]) -> dict[Letter, Envelope]:
        """As they lie in the `dead` topic, values included."""
        wanted = {(letter.partition, letter.offset): letter for letter in letters}
        starts = {(self._dead, partition): offset for partition, offset in sorted(wanted, reverse=True)}
        ends = {(self._dead, partition): offset + 1 for partition, offset in sorted(wanted)}
        found = {}
        async with contextlib.aclosing(self._between(starts, ends)) as records:
            async for record in records:
                letter = wanted.get((record.partition, record.offset))
                if letter and Letter(self.service, record).source == letter.source:
                    found[letter] = record
        if len(found) < len(wanted):
            raise NotFound(f'The dead letters of "{self.service}" have been moved or deleted. List them again.')
        return found

    async def _describe(self) -> list[TopicPartition]:
        if not NAME.fullmatch(self.service) or not (found := await self._log.describe([self._dead])):
            namespace = self.client.settings.namespace
            raise NotFound(f'No service {self.service[:100]!r} has run in namespace "{namespace}". Check both.')
        try:
            found |= await self._log.describe([self.marks[0]])
            self.marks_denied = ""
        except Refused as error:
            self.marks_denied = str(error)
        ids = {name: topic.id for name, topic in found.items()}
        if not self._ids.items() <= ids.items():
            self.shelf, self._positions = Shelf(), {}
        self._ids = ids
        return [(self._dead, number) for number in range(found[self._dead].partitions)]

    async def _marks_end(self, until: int) -> int:
        if self.marks[0] not in self._ids:
            return 0
        return max(until, (await self._stable_ends([self.marks]))[self.marks])

    async def _stable_ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """A service that was killed may have left a transaction open, and a list must not wait for that."""
        ends = await self._log.ends(partitions)
        moved = [partition for partition, end in ends.items() if end > self._positions.get(partition, 0)]
        return ends | {partition: await self._log.stable_end(partition) for partition in moved}

    async def _read_letters(self, ends: dict[TopicPartition, int]) -> None:
        async with contextlib.aclosing(self._between(self._positions, ends)) as records:
            async for record in records:
                self.shelf.add(Letter(self.service, record))
                self._positions[self._dead, record.partition] = record.offset + 1
                if h.LETTER in record.headers:  # a repartition has moved it, so it may have marks that were passed
                    self._positions.pop(self.marks, None)
                if self._most and len(self.shelf) > self._most:
                    self.shelf.keep_newest(self._most * 9 // 10)
        self._positions |= {partition: max(end, self._positions[partition]) for partition, end in ends.items()}

    async def _read_marks(self, end: int) -> None:
        if (position := self._positions.get(self.marks, 0)) >= end:
            return
        start = max(position, (await self._log.starts([self.marks]))[self.marks])
        try:
            async with contextlib.aclosing(self._between({self.marks: start}, {self.marks: end})) as records:
                async for record in records:
                    self._positions[self.marks] = record.offset + 1
                    with contextlib.suppress(ValidationError):  # a kind of a later release
                        mark = Mark.model_validate_json(record.value or b"")
                        self.shelf.mark((record.key or b"").decode(errors="replace"), mark, record.timestamp)
            self._positions[self.marks] = end
        except Refused as error:
            self.marks_denied = str(error)

    async def _between(
        self, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]
    ) -> AsyncGenerator[Envelope]:
        # One at a time: a reader goes on fetching a partition that has reached its end, for as long as another has not.
        for partition, end in ends.items():
            if starts[partition] >= end:
                continue
            async with contextlib.aclosing(read(self._log, {partition: starts[partition]}, {partition: end})) as reader:
                while True:
                    try:
                        async with asyncio.timeout(_SILENCE):
                            fetched = await anext(reader, None)
                    except TimeoutError:
                        raise Unavailable(f"Topic {partition[0]} gave nothing for {_SILENCE} s. Check Kafka.") from None
                    if fetched is None:
                        break
                    for record in fetched[1]:
                        if record.offset < end:
                            yield Envelope.of(*partition, record)
