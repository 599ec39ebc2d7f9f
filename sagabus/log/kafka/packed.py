"""The four requests of every commit and its fetch, and their responses, packed by hand.

aiokafka's classes interpret a schema field by field, which cost more than all the rest of a small commit.
tests/log/test_packed.py holds these to those classes.
"""

import struct
from collections.abc import Iterable, Mapping
from typing import Final

from sagabus.log.base import TopicPartition

PRODUCE: Final = 0
FETCH: Final = 1
ADD_PARTITIONS: Final = 24
END_TRANSACTION: Final = 26
VERSIONS: Final = {PRODUCE: 7, FETCH: 11, ADD_PARTITIONS: 0, END_TRANSACTION: 0}
READ_UNCOMMITTED: Final = 0
READ_COMMITTED: Final = 1

_NULL_TEXT: Final = b"\xff\xff"
_EMPTY_TEXT: Final = b"\x00\x00"
_NONE: Final = -1
_ALL_REPLICAS: Final = -1
_COMMIT: Final = b"\x01"

_SHORT: Final = struct.Struct(">h")
_INT: Final = struct.Struct(">i")
_TWO_INTS: Final = struct.Struct(">ii")
_TWO_LONGS: Final = struct.Struct(">qq")
_INT_AND_CODE: Final = struct.Struct(">ih")
_PRODUCER: Final = struct.Struct(">qh")
_PRODUCE: Final = struct.Struct(">hi")
_PRODUCED: Final = struct.Struct(">ihq16x")
"""A partition's number, its error code and the batch's first offset."""
_FETCH: Final = struct.Struct(">iiiibii")
_FETCH_FROM: Final = struct.Struct(">iiqqi")
_FETCHED: Final = struct.Struct(">ihii")
"""The pause that a quota demands, the error code, the session and the count of topics."""
_FETCHED_PARTITION: Final = struct.Struct(">ihqq8xi")
"""Its number, its error code, its high watermark and the count of aborted transactions."""


class Response:
    def __init__(self, throttle_time_ms: int, error_code: int) -> None:
        self.throttle_time_ms, self.error_code = throttle_time_ms, error_code


class Packed:
    def __init__(self, key: int, body: bytes) -> None:
        self.key, self.version, self.body = key, VERSIONS[key], body

    def read(self, data: bytes, at: int) -> Response:
        """The response that begins there."""
        raise NotImplementedError


def text(value: str | None) -> bytes:
    if value is None:
        return _NULL_TEXT
    encoded = value.encode()
    return _SHORT.pack(len(encoded)) + encoded


def identity(transactional_id: str | None, producer: int, epoch: int) -> bytes:
    """How each request to a transaction's coordinator begins."""
    return text(transactional_id) + _PRODUCER.pack(producer, epoch)


class Added(Response):
    def __init__(self, throttle_time_ms: int, refusals: list[tuple[str, int]]) -> None:
        super().__init__(throttle_time_ms, 0)
        self.refusals = refusals
        """A topic and an error code, for each partition that was not added."""


class AddPartitions(Packed):
    def __init__(self, identity: bytes, partitions: list[TopicPartition]) -> None:
        super().__init__(ADD_PARTITIONS, b"".join(_numbers([identity], partitions)))

    def read(self, data: bytes, at: int) -> Added:
        refusals: list[tuple[str, int]] = []
        topics = _int(data, at + 4)
        pause, at = _int(data, at), at + 8
        for _ in range(topics):
            topic, count, at = _topic(data, at)
            for _ in range(count):
                if data[at + 4] or data[at + 5]:
                    refusals.append((topic, _INT_AND_CODE.unpack_from(data, at)[1]))
                at += 6
        return Added(pause, refusals)


class Commit(Packed):
    def __init__(self, identity: bytes) -> None:
        super().__init__(END_TRANSACTION, identity + _COMMIT)

    def read(self, data: bytes, at: int) -> Response:
        pause, code = _INT_AND_CODE.unpack_from(data, at)
        return Response(pause, code)


class Produced(Response):
    def __init__(self, throttle_time_ms: int, results: list[tuple[TopicPartition, int, int]]) -> None:
        super().__init__(throttle_time_ms, 0)
        self.results = results
        """Each partition, its error code, and the first offset of its batch."""


class Produce(Packed):
    def __init__(self, transactional_id: str | None, timeout_ms: int, batches: dict[TopicPartition, bytes]) -> None:
        topics = by_topic((each[0], each) for each in batches)
        parts = [text(transactional_id), _PRODUCE.pack(_ALL_REPLICAS, timeout_ms), _INT.pack(len(topics))]
        for topic, partitions in topics:
            parts.append(text(topic) + _INT.pack(len(partitions)))
            for partition in partitions:
                batch = batches[partition]
                parts.append(_TWO_INTS.pack(partition[1], len(batch)))
                parts.append(batch)
        super().__init__(PRODUCE, b"".join(parts))

    def read(self, data: bytes, at: int) -> Produced:
        results: list[tuple[TopicPartition, int, int]] = []
        topics, at = _int(data, at), at + 4
        for _ in range(topics):
            topic, count, at = _topic(data, at)
            for _ in range(count):
                number, code, offset = _PRODUCED.unpack_from(data, at)
                results.append(((topic, number), code, offset))
                at += 30
        return Produced(_int(data, at), results)


class FetchedPartition:
    def __init__(
        self,
        partition: TopicPartition,
        code: int,
        end: int,
        stable_end: int,
        aborted: list[tuple[int, int]],
        data: bytes,
    ):
        self.partition, self.code, self.end, self.stable_end, self.data = partition, code, end, stable_end, data
        self.aborted = aborted
        """The producer and first offset of each aborted transaction in the data."""


class Fetched(Response):
    def __init__(self, throttle_time_ms: int, error_code: int, session: int, results: list[FetchedPartition]) -> None:
        super().__init__(throttle_time_ms, error_code)
        self.session, self.results = session, results


class Fetch(Packed):
    """Of committed records, as soon as there is one."""

    def __init__(
        self,
        session: tuple[int, int],
        wait_ms: int,
        most_bytes: tuple[int, int],
        offsets: dict[TopicPartition, int],
        leader_epochs: Mapping[TopicPartition, int],
        forgotten: list[TopicPartition],
    ) -> None:
        """`session` is its id and epoch. `most_bytes` is for the whole response, and for each partition."""
        topics = by_topic((each[0], each) for each in offsets)
        parts = [_FETCH.pack(_NONE, wait_ms, 1, most_bytes[0], READ_COMMITTED, session[0], session[1])]
        parts.append(_INT.pack(len(topics)))
        for topic, partitions in topics:
            parts.append(text(topic) + _INT.pack(len(partitions)))
            for each in partitions:
                parts.append(_FETCH_FROM.pack(each[1], leader_epochs[each], offsets[each], _NONE, most_bytes[1]))
        _numbers(parts, forgotten).append(_EMPTY_TEXT)  # no rack
        super().__init__(FETCH, b"".join(parts))

    def read(self, data: bytes, at: int) -> Fetched:
        results: list[FetchedPartition] = []
        pause, error_code, session, topics = _FETCHED.unpack_from(data, at)
        at += 14
        for _ in range(topics):
            topic, count, at = _topic(data, at)
            for _ in range(count):
                number, code, end, stable_end, aborts = _FETCHED_PARTITION.unpack_from(data, at)
                at += 34
                aborted: list[tuple[int, int]] = []
                for _ in range(aborts):
                    aborted.append(_TWO_LONGS.unpack_from(data, at))
                    at += 16
                start = at + 8  # after the preferred replica, and the length
                at = start + max(0, _int(data, at + 4))
                results.append(FetchedPartition((topic, number), code, end, stable_end, aborted, data[start:at]))
        return Fetched(pause, error_code, session, results)


def by_topic[T](entries: Iterable[tuple[str, T]]) -> list[tuple[str, list[T]]]:
    topics: dict[str, list[T]] = {}
    for topic, entry in entries:
        topics.setdefault(topic, []).append(entry)
    return list(topics.items())


def _numbers(parts: list[bytes], partitions: list[TopicPartition]) -> list[bytes]:
    topics = by_topic(partitions)
    parts.append(_INT.pack(len(topics)))
    for topic, each in topics:
        parts.append(text(topic) + _INT.pack(len(each)))
        for number in each:
            parts.append(_INT.pack(number))
    return parts


def _int(data: bytes, at: int) -> int:
    value: int = _INT.unpack_from(data, at)[0]
    return value


def _topic(data: bytes, at: int) -> tuple[str, int, int]:
    """Its name, its count of partitions, and where those begin."""
    end = at + 2 + (data[at] << 8 | data[at + 1])
    return data[at + 2 : end].decode(), _int(data, end), end + 4
