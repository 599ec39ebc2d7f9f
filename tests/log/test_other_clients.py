"""Records that other clients write, and how they read ours."""

import random

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from sagabus.log.reading import read_all
from sagabus.wire.routing import key_hash
from tests.support import kcat
from tests.support.logs import LIMIT, rows
from tests.support.outside import Outside

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
VALUES = [f"{number} {'compressible ' * 50}" for number in range(100)]


def test_murmur2_is_aiokafkas():
    chance = random.Random(2)
    for key in (chance.randbytes(length) for length in range(70) for _ in range(30)):
        assert key_hash(key) == murmur2(key) & 0x7FFFFFFF


async def test_murmur2_places_keys_where_librdkafka_does(kafka, broker):
    topic = await kafka.topic(partitions=7)
    keys = [f"{stem}{number}" for stem in ("", "order-", "zażółć-", "注文") for number in range(120)]
    lines = "".join(f"{key}:value\n" for key in keys)
    kcat(broker.address, "-P", "-K:", "-t", topic, "-X", "partitioner=murmur2", stdin=lines)
    placed = {record.key: p for p in range(7) for record in await read_all(kafka.log, [(topic, p)])}
    assert placed == {key.encode(): key_hash(key.encode()) % 7 for key in keys}


async def by_kcat(address, topic, codec):
    kcat(address, "-P", "-t", topic, "-z", codec, "-X", "linger.ms=200", stdin="\n".join(VALUES) + "\n")


async def by_aiokafka(address, topic, codec):
    async with AIOKafkaProducer(bootstrap_servers=address, compression_type=codec, acks="all") as producer:
        for value in VALUES:
            await producer.send(topic, value.encode())


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("produce", [by_kcat, by_aiokafka])
@pytest.mark.parametrize("by_broker", [False, True], ids=["as sent", "by the broker"])
async def test_compressed_records_are_read(kafka, broker, codec, produce, by_broker):
    partition = await kafka.partition(config={"compression.type": codec if by_broker else "producer"})
    await produce(broker.address, partition[0], "gzip" if by_broker else codec)
    assert await kafka.values(partition) == [value.encode() for value in VALUES]
    stored = {batch.compression_type for batch in await Outside(broker.address).batches(partition[0])}
    # An older librdkafka takes Kafka 4 for a broker that knows no compression, and sends none.
    assert CODECS[codec] in stored or (produce is by_kcat and not by_broker)


async def test_librdkafka_reads_our_committed_records_and_no_others(kafka, broker):
    partition = await kafka.partition()
    await kafka.leave_open("owner", partition, rows(b"never"))
    await (await kafka.writer("owner")).write({partition: rows(*(value.encode() for value in VALUES))})
    read = kcat(broker.address, "-C", "-t", partition[0], "-c", str(len(VALUES)), "-X", "check.crcs=true")
    assert read.splitlines() == VALUES


class NotUtf8(str):
    def encode(self, *_):
        return b"bad\xff"


@pytest.mark.parametrize("codec", [0, *CODECS.values()], ids=["none", *CODECS])
async def test_a_header_name_that_is_not_utf8_hides_no_record(kafka, broker, codec):
    partition, writer = await kafka.partition(), await kafka.writer()
    builder = _DefaultRecordBatchBuilderPy(2, codec, False, -1, -1, -1, LIMIT)
    for offset, value in enumerate(VALUES):
        builder.append(offset, None, None, value.encode(), [(NotUtf8(), b"1"), ("good", None)])
    await writer.write({partition: rows(b"before")})
    await Outside(broker.address).produce(partition[0], bytes(builder.build()))
    await writer.write({partition: rows(b"after")})
    assert (await Outside(broker.address).batches(partition[0]))[1].compression_type == codec
    records = await read_all(kafka.log, [partition])
    assert [record.value.decode() for record in records] == ["before", *VALUES, "after"]
    assert [record.offset for record in records] == list(range(len(records)))
    assert list(records[1].headers) == [("bad\N{REPLACEMENT CHARACTER}", b"1"), ("good", None)]
