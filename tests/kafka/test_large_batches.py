"""A small compressed batch can stand for far more than a process has memory for."""

import gzip
import struct
import tracemalloc

import pytest
from aiokafka import codec
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.codecs import MOST_BYTES
from sagabus.wire.headers import UNREADABLE
from tests.kafka.services import counter
from tests.kafka.stage import Stage
from tests.support import until_async
from tests.support.logs import Bench, rows
from tests.support.outside import header

MIB = 2**20
CODECS = {
    "gzip": (1, lambda data: gzip.compress(data, 1)),
    "snappy": (2, codec.snappy_encode),
    "bare snappy": (2, lambda data: bytes(codec.snappy_encode(data, xerial_compatible=False))),
    "lz4": (3, lambda data: codec.lz4_encode(data, 1)),
    "zstd": (4, codec.zstd_encode),
}


def batch(name, records):
    builder, (number, compress) = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30), CODECS[name]
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, None, key, value, headers)
    plain = builder.build()
    checked = struct.pack(">h", number) + plain[23:61] + compress(bytes(plain[61:]))
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


@pytest.fixture
async def bench(stage):
    async with Bench(KafkaLog(stage.settings), stage.namespace) as bench:
        yield bench


@pytest.fixture
def written(bench, stage):
    async def write(name, records):
        """The batch, and one small record after it."""
        partition = await bench.partition(config={"max.message.bytes": str(8 * MIB)})
        await stage.outside.produce(partition[0], batch(name, records))
        await (await bench.writer()).write({partition: rows(b"after")})
        return partition

    return write


async def measured(bench, partition, start=0):
    """Each record's offset and its size or else why it was not read, and the most memory that reading took."""
    seen, end = [], (await bench.log.ends([partition]))[partition]

    def has_all():
        for _ in range(100):
            for _, records in reader.take():
                seen.extend((each.offset, header(each, UNREADABLE) or len(each.value)) for each in records)
                assert reader.positions[partition] > records[-1].offset
        return reader.positions[partition] == end

    tracemalloc.start()
    try:
        reader = bench.reader({partition: start})
        await until_async(has_all, 120)
        return seen, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["gzip", "snappy", "lz4", "zstd"])
async def test_a_batch_of_any_size_is_read_in_parts(bench, written, name):
    seen, peak = await measured(bench, await written(name, rows(bytes(MIB // 2)) * 200))
    assert seen == [*((offset, MIB // 2) for offset in range(200)), (200, 5)]
    assert peak < 40 * MIB


@pytest.mark.parametrize("name", CODECS)
async def test_reading_can_begin_inside_a_large_batch(bench, written, name):
    seen, _ = await measured(bench, await written(name, [(None, bytes(500 + n % 7), []) for n in range(9000)]), 4321)
    assert seen == [*((offset, 500 + offset % 7) for offset in range(4321, 9000)), (9000, 5)]


async def test_a_batch_that_has_no_parts_is_refused_past_the_limit(bench, written):
    ((first, why), after), peak = await measured(bench, await written("bare snappy", rows(bytes(MIB // 2)) * 200))
    assert (first, after) == (0, (200, 5))
    assert "offsets 0 to 199" in why and "more than 32 MiB" in why
    assert peak < MOST_BYTES + 16 * MIB


@pytest.mark.parametrize(
    ("value", "headers", "why"), [(3 * MOST_BYTES, 0, "at most 32 MiB"), (1, 1_100_000, "1,100,000 headers")]
)
async def test_one_huge_record_is_refused_and_its_neighbours_are_read(bench, written, value, headers, why):
    partition = await written("gzip", [*rows(b"a"), (None, bytes(value), [("", None)] * headers), *rows(b"bb")])
    (first, (offset, reason), *rest), peak = await measured(bench, partition)
    assert (first, offset, rest) == ((0, 1), 1, [(2, 2), (3, 5)])
    assert why in reason and peak < 16 * MIB


async def test_what_cannot_be_read_becomes_a_dead_letter_and_the_service_goes_on(broker, namespace, tmp_path):
    async with Stage(broker.address, namespace, tmp_path, partitions=1) as stage:
        await stage.start(counter)
        await stage.outside.produce(stage.topic("counter.commands"), batch("bare snappy", rows(bytes(MIB)) * 40))
        assert await stage.count("a") == [1]
        (letter,) = await stage.outside.read(stage.topic("counter.dead"))
    assert header(letter, "sagabus_origin").startswith(f"{stage.topic('counter.commands')} 0 0 ")
    assert "offsets 0 to 39 cannot be read" in header(letter, "sagabus_reason")
