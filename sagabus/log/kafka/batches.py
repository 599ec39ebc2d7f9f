"""From fetched bytes to the records that were committed."""

from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from sagabus.errors import Unavailable
from sagabus.log.base import Record
from sagabus.log.kafka import lenient


def committed(data: bytes, aborted: list[tuple[int, int]], position: int) -> tuple[list[Record], int]:
    """The committed records in fetched bytes from `position` on, and the position after those bytes.

    `aborted` holds the producer and first offset of each aborted transaction among them.
    """
    records: list[Record] = []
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
            try:
                found = list(batch)
            except UnicodeDecodeError:
                found = lenient.records_of(batch, data)
            records += found if batch.base_offset >= position else (r for r in found if r.offset >= position)
        position = max(position, batch.next_offset)
    return records, position
