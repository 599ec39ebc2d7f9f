"""Reading records one at a time, from the batches that aiokafka cannot be given.

It holds a whole batch in memory, and raises on a header name that is not UTF-8, which Kafka accepts.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.record.default_records import DefaultRecord
from aiokafka.record.util import decode_varint_py

from sagabus.log.base import Record
from sagabus.log.kafka.codecs import MOST_BYTES, Unreadable
from sagabus.wire.headers import UNREADABLE

# A header of two bytes takes about a hundred in memory.
_MOST_HEADERS = 100_000
# The length, attributes, timestamp and offset with which a record begins take no more than this.
_LONGEST_START = 21
_LOG_APPEND_TIME = 1


def stand_in(offset: int, timestamp: int, reason: str) -> Record:
    """Takes the place of records that cannot be read, so that they are not passed over in silence."""
    record: Record = DefaultRecord(offset, timestamp, 0, None, None, [(UNREADABLE, reason.encode())])
    return record


def records_of(batch: Any, pieces: Iterator[bytes]) -> Iterator[tuple[Record, int]]:
    """Each with its size. What is not UTF-8 in a header's name is replaced."""
    stream = _Stream(pieces)
    try:
        while stream.fill(_LONGEST_START):
            size = stream.number()
            end = stream.passed + size
            stream.skip(1)  # its attributes
            timestamp, offset = batch.first_timestamp + stream.number(), batch.base_offset + stream.number()
            if batch.timestamp_type == _LOG_APPEND_TIME:
                timestamp = batch.max_timestamp
            record = _record(stream, offset, timestamp, size)
            if stream.passed > end:
                raise Unreadable("one is longer than it says")
            stream.skip(end - stream.passed)
            yield record, size
    except IndexError, ValueError:
        raise Unreadable("one is cut short") from None


def _record(stream: _Stream, offset: int, timestamp: int, size: int) -> Record:
    if size > MOST_BYTES:
        return stand_in(
            offset, timestamp, f"The record has {size:,} bytes, and at most {MOST_BYTES >> 20} MiB is read."
        )
    stream.fill(size)
    key, value, count = stream.field(), stream.field(), stream.number()
    if count > _MOST_HEADERS:
        return stand_in(offset, timestamp, f"The record has {count:,} headers, and at most {_MOST_HEADERS:,} are read.")
    headers = [((stream.field() or b"").decode(errors="replace"), stream.field()) for _ in range(count)]
    record: Record = DefaultRecord(offset, timestamp, 0, key, value, headers)
    return record


class _Stream:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._data = pieces, bytearray()
        self._position = self._dropped = 0

    @property
    def passed(self) -> int:
        return self._dropped + self._position

    def fill(self, count: int) -> bool:
        """Have that many bytes at hand, or all that are left. Returns whether there are any."""
        while len(self._data) - self._position < count and (piece := next(self._pieces, None)) is not None:
            used = min(self._position, len(self._data))
            del self._data[:used]
            self._data += piece
            self._position, self._dropped = self._position - used, self._dropped + used
        return self._position < len(self._data)

    def skip(self, count: int) -> None:
        self._position += count

    def number(self) -> int:
        value, self._position = decode_varint_py(self._data, self._position)
        return int(value)

    def field(self) -> bytes | None:
        if (length := self.number()) < 0:
            return None
        self._position += length
        return bytes(memoryview(self._data)[self._position - length : self._position])
