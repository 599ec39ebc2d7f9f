"""From fetched bytes to the batches that were committed. Their records take far more memory, and are read later."""

import logging
import struct
from collections.abc import Iterator
from typing import Any, Final

from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import Record, TopicPartition
from sagabus.log.kafka.codecs import Unreadable, decompress
from sagabus.log.kafka.records import records_of, stand_in
from sagabus.wire.headers import UNREADABLE

logger = logging.getLogger("sagabus")

_FRAME: Final = struct.Struct(">8xi4xb")
"""A batch's length after its first 12 bytes, and its format."""
_FORMAT: Final = 2
_CODEC_AT: Final = 22
_CODEC_MASK: Final = 7
_RECORDS_AT: Final = 61
# Up to this size a batch is read whole, by aiokafka's compiled code. A larger one is read in parts.
_WHOLE_BYTES: Final = 2 * 1024 * 1024
_PART_BYTES: Final = 1024 * 1024
_PART_RECORDS: Final = 2000
# A reader's room counts fetched bytes, so what one reader decodes is kept for the others only if it is not far more.
_KEPT_EXPANSION: Final = 32


class Batch:
    """A committed batch as it was fetched. The readers of a partition share it, and its records once one has them."""

    def __init__(self, partition: TopicPartition, header: Any, stored: bytes) -> None:
        self.partition, self.header = partition, header
        self.start: int = header.base_offset
        self.end: int = header.next_offset
        self._stored = stored
        self._whole: tuple[list[Record], int] | None = None

    def whole(self) -> tuple[list[Record], int] | None:
        """Its records and their bytes, unless it must be read in parts."""
        if self._whole:
            return self._whole
        stored = self._stored
        size, held = len(stored), []
        if self.header.compression_type:
            size, pieces = 0, self.pieces()
            while size <= _WHOLE_BYTES and (piece := next(pieces, None)) is not None:
                held.append(piece)
                size += len(piece)
        if size > _WHOLE_BYTES:
            return None
        try:
            whole = (
                list(DefaultRecordBatch(_uncompressed(stored, held) if self.header.compression_type else stored)),
                size,
            )
        except UnicodeDecodeError:
            return None
        if size <= _KEPT_EXPANSION * len(stored):
            self._whole = whole
        return whole

    def pieces(self) -> Iterator[bytes]:
        return decompress(self.header.compression_type, memoryview(self._stored)[_RECORDS_AT:])


class Unread:
    """One reader's way through a batch."""

    def __init__(self, batch: Batch, position: int) -> None:
        self.position, self.end = position, batch.end
        """A fetch begins with a whole batch, even if some of it has been read. They meet when all of it has."""
        self._batch = batch
        self._rest: Iterator[tuple[Record, int]] | None = None

    def read(self) -> tuple[list[Record], int]:
        """The next records, and the bytes that were gone through for them."""
        try:
            return (self._read_whole() if self._rest is None else None) or self._read_part()
        except Unreadable as why:
            first, self.position = max(self.position, self._batch.start), self.end
            reason = f"The records at offsets {first} to {self.end - 1} cannot be read: {why}."
            return self._noted([stand_in(first, self._batch.header.max_timestamp, reason)]), _PART_BYTES

    def _read_whole(self) -> tuple[list[Record], int] | None:
        batch = self._batch
        if (whole := batch.whole()) is None:
            self._rest = records_of(batch.header, batch.pieces())
            return None
        if batch.start < self.position:
            whole = [record for record in whole[0] if record.offset >= self.position], whole[1]
        self.position = self.end
        return whole

    def _read_part(self) -> tuple[list[Record], int]:
        found, size, position = [], 0, self.end
        for count, (record, taken) in enumerate(self._rest or (), 1):
            size += taken
            if record.offset >= self.position:
                found.append(record)
            if size >= _PART_BYTES or count >= _PART_RECORDS:
                position, size = max(self.position, record.offset + 1), max(size, _PART_BYTES)
                break
        self.position = position
        return self._noted(found), size

    def _noted(self, records: list[Record]) -> list[Record]:
        for record in records:
            if record.value is None and (reason := dict(record.headers).get(UNREADABLE)):
                topic, number = self._batch.partition
                logger.error("Topic %s, partition %d, offset %d: %r", topic, number, record.offset, reason[:300])
        return records


def _uncompressed(stored: bytes, pieces: list[bytes]) -> bytes:
    header = bytearray(stored[:_RECORDS_AT])
    header[_CODEC_AT] &= ~_CODEC_MASK
    return b"".join([header, *pieces])


def committed(
    partition: TopicPartition, data: bytes, aborted: list[tuple[int, int]], position: int
) -> tuple[list[Batch], int]:
    """The committed batches in fetched bytes from `position` on, and the position after those bytes.

    `aborted` holds the producer and first offset of each aborted transaction among them.
    """
    found: list[Batch] = []
    upcoming = sorted([(first, producer) for producer, first in aborted], reverse=True) if aborted else []
    aborting: set[int] = set()
    start = 0
    while start + _FRAME.size <= len(data):
        length, format = _FRAME.unpack_from(data, start)
        if format != _FORMAT:
            raise Refused(
                f"Topic {partition[0]} holds records in format {format} at offset {position}, and only format 2, of "
                "Kafka 0.11 and later, can be read. Copy them to a new topic."
            )
        stored, start = data[start : start + 12 + length], start + 12 + length
        if start > len(data):  # a fetch may end in the middle of a batch
            break
        if len(stored) < _RECORDS_AT or not (batch := DefaultRecordBatch(stored)).validate_crc():
            raise Unavailable(f"The batch at offset {position} of topic {partition[0]} has a wrong checksum.")
        while upcoming and upcoming[-1][0] < batch.next_offset:
            aborting.add(upcoming.pop()[1])
        if batch.is_control_batch:
            # Compaction can leave a control batch with no record in it.
            if batch.producer_id in aborting and any(ControlRecord.parse(r.key) == ABORT_MARKER for r in batch):
                aborting.remove(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            found.append(Batch(partition, batch, stored))
        position = max(position, batch.next_offset)
    return found, position
