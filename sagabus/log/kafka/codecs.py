"""Decompressing a batch a piece at a time: a few kilobytes can stand for gigabytes."""

import io
import zlib
from collections.abc import Callable, Iterator
from compression import zstd

import cramjam

MOST_BYTES = 32 * 1024 * 1024
"""Of one piece, and of one record."""

_PIECE = 256 * 1024
_XERIAL, _XERIAL_HEADER = b"\x82SNAPPY\x00", 16
_LZ4_BLOCK_CHECKSUM, _LZ4_CONTENT_SIZE, _LZ4_STORED = 0x10, 0x08, 1 << 31


class Unreadable(Exception):
    """Its text completes "The records cannot be read: "."""


def decompress(codec: int, data: memoryview) -> Iterator[bytes]:
    if codec not in _CODECS:
        raise Unreadable(f"they are compressed with codec {codec}, which this release does not know")
    try:
        yield from _CODECS[codec](data)
    except (zlib.error, zstd.ZstdError, cramjam.DecompressionError, EOFError, IndexError) as error:
        raise Unreadable(f"their compressed form is damaged ({error})") from None


def _plain(data: memoryview) -> Iterator[bytes]:
    for start in range(0, len(data), _PIECE):
        yield bytes(data[start : start + _PIECE])


def _gzip(data: memoryview) -> Iterator[bytes]:
    rest = bytes(data)
    while rest:  # one gzip member may follow another
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        while not member.eof:
            piece, rest = member.decompress(rest, _PIECE), member.unconsumed_tail
            if not piece and not rest and not member.eof:
                raise zlib.error("it ends too soon")
            yield piece
        rest = member.unused_data


def _snappy(data: memoryview) -> Iterator[bytes]:
    """Java's client writes blocks in the Xerial framing, and librdkafka one bare block."""
    if data[: len(_XERIAL)] != _XERIAL:
        yield _snappy_block(data)
        return
    start = _XERIAL_HEADER
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        yield _snappy_block(data[start + 4 : end])
        start = end


def _snappy_block(block: memoryview) -> bytes:
    if cramjam.snappy.decompress_raw_len(block) > MOST_BYTES:
        raise Unreadable(f"their snappy batch holds more than {MOST_BYTES >> 20} MiB. Send them in smaller batches")
    return bytes(cramjam.snappy.decompress_raw(block))


def _lz4(data: memoryview) -> Iterator[bytes]:
    """Kafka accepts only frames whose blocks are independent of each other."""
    flags, room = data[4], bytearray(1 << (8 + 2 * (data[5] >> 4 & 7)))
    start = 15 if flags & _LZ4_CONTENT_SIZE else 7
    while size := int.from_bytes(data[start : start + 4], "little"):
        block = data[start + 4 : start + 4 + size % _LZ4_STORED]
        if size & _LZ4_STORED:
            yield bytes(block)
        else:
            yield bytes(memoryview(room)[: cramjam.lz4.decompress_block_into(block, room, len(room))])
        start += len(block) + (8 if flags & _LZ4_BLOCK_CHECKSUM else 4)


def _zstd(data: memoryview) -> Iterator[bytes]:
    with zstd.open(io.BytesIO(data)) as frames:
        while piece := frames.read(_PIECE):
            yield piece


_CODECS: dict[int, Callable[[memoryview], Iterator[bytes]]] = {0: _plain, 1: _gzip, 2: _snappy, 3: _lz4, 4: _zstd}
