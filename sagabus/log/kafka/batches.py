"""From fetched bytes to the batches that were committed. Their records take far more memory, and are read later."""

from typing import Any, NamedTuple

from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from sagabus.errors import Unavailable
from sagabus.log.base import Record
from sagabus.log.kafka import lenient


class Unread(NamedTuple):
    batch: Any
    fetched: bytes
    position: int
    """A fetch begins with a whole batch, even if some of it has been read."""

    def records(self) -> list[Record]:
        try:
            found: list[Record] = list(self.batch)
        except UnicodeDecodeError:
            found = lenient.records_of(self.batch, self.fetched)
        return found if self.batch.base_offset >= self.position else [r for r in found if r.offset >= self.position]


def committed(data: bytes, aborted: list[tuple[int, int]], position: int) -> tuple[list[Unread], int]:
    """The committed batches in fetched bytes from `position` on, and the position after those bytes.

    `aborted` holds the producer and first offset of each aborted transaction among them.
    """
    found: list[Unread] = []
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    batches = MemoryRecords(data)
    while batches.has_next():
        batch = batches.next_batch()
        if not batch.validate_crc():
            raise Unavailable(f"The batch at offset {position} has a wrong checksum.")
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            # Compaction can leave a control batch with no record in it.
            if batch.producer_id in aborting and any(ControlRecord.parse(r.key) == ABORT_MARKER for r in batch):
                aborting.remove(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            found.append(Unread(batch, data, position))
        position = max(position, batch.next_offset)
    return found, position
