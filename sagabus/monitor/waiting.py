"""Counting a service's unread input. Offsets alone would also count transaction markers and aborted records."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sagabus.log.base import Log, Record, TopicPartition
from sagabus.log.reading import read

# Of offsets in one count, and of time. Beyond either, offsets stand in for records.
_MOST_READ = 20_000
_READ_SECONDS = 2


@dataclass
class Unread:
    """The records of one partition from offset `first` up to `end`."""

    first: int
    end: int
    records: int = 0
    exact: bool = True

    def estimated_to(self, end: int) -> Unread:
        return Unread(self.first, end, self.records + end - self.end, exact=False) if end > self.end else self


class Waiting:
    """A service that is down stays where it is, so each count reads only what has arrived since the last."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._counted: dict[TopicPartition, Unread] = {}

    async def count(
        self,
        positions: Mapping[TopicPartition, int],
        ends: Mapping[TopicPartition, int],
        takes: Callable[[str, Record], bool],
    ) -> dict[TopicPartition, Unread]:
        for partition, position in positions.items():
            if (
                (known := self._counted.get(partition)) is None
                or known.first != position
                or known.end > ends[partition]
            ):
                self._counted[partition] = Unread(position, position)
        behind = {each: self._counted[each] for each in positions if self._counted[each].end < ends[each]}
        if sum(ends[partition] - unread.end for partition, unread in behind.items()) > _MOST_READ:
            self._counted |= {partition: unread.estimated_to(ends[partition]) for partition, unread in behind.items()}
        elif behind:
            # What a slow read leaves is estimated only for now, and is read the next time.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_READ_SECONDS):
                    await self._read(behind, {partition: ends[partition] for partition in behind}, takes)
        return {partition: self._counted[partition].estimated_to(ends[partition]) for partition in positions}

    async def _read(
        self,
        behind: Mapping[TopicPartition, Unread],
        ends: Mapping[TopicPartition, int],
        takes: Callable[[str, Record], bool],
    ) -> None:
        starts = {partition: unread.end for partition, unread in behind.items()}
        async with contextlib.aclosing(read(self._log, starts, ends)) as fetches:
            async for partition, records in fetches:
                unread, end = behind[partition], ends[partition]
                unread.records += sum(record.offset < end and takes(partition[0], record) for record in records)
                unread.end = min(end, records[-1].offset + 1)
        for partition, unread in behind.items():
            unread.end = ends[partition]
