"""Reading a batch that aiokafka cannot: Kafka accepts header names that are not UTF-8, and aiokafka raises on them."""

import struct
from typing import Any

from aiokafka import codec
from aiokafka.record.default_records import DefaultRecord
from aiokafka.record.util import decode_varint

from sagabus.log.base import Record

_FRAME = struct.Struct(">qi")
_RECORDS_AT = 61
_DECOMPRESS = {0: bytes, 1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}


def records_of(batch: Any, fetched: bytes) -> list[Record]:
    """The batch's records, with what is not UTF-8 in a header's name replaced."""
    body = _Cursor(_DECOMPRESS[batch.compression_type](_body(batch.base_offset, fetched)))
    records = []
    while body.position < len(body.data):
        body.number()  # the record's length
        body.position += 1  # and its attributes
        timestamp, offset = batch.first_timestamp + body.number(), batch.base_offset + body.number()
        key, value = body.field(), body.field()
        headers = [((body.field() or b"").decode(errors="replace"), body.field()) for _ in range(body.number())]
        records.append(DefaultRecord(offset, timestamp, 0, key, value, headers))
    return records


def _body(base_offset: int, fetched: bytes) -> bytes:
    start = 0
    while True:
        offset, length = _FRAME.unpack_from(fetched, start)
        end = start + _FRAME.size + length
        if offset == base_offset:
            return fetched[start + _RECORDS_AT : end]
        start = end


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = bytearray(data), 0

    def number(self) -> int:
        value, self.position = decode_varint(self.data, self.position)
        return int(value)

    def field(self) -> bytes | None:
        if (length := self.number()) < 0:
            return None
        self.position += length
        return bytes(self.data[self.position - length : self.position])
