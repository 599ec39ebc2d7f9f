"""The requests that are packed by hand, held to aiokafka's classes for the same versions."""

import random

import pytest
from aiokafka.protocol.fetch import FetchRequest_v11, FetchResponse_v11
from aiokafka.protocol.produce import ProduceRequest_v7, ProduceResponse_v7
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest_v0,
    AddPartitionsToTxnResponse_v0,
    EndTxnRequest_v0,
    EndTxnResponse_v0,
)

from sagabus.log.kafka.packed import AddPartitions, Commit, Fetch, Produce, by_topic, identity

HEADER = b"whatever"
OWNER = "shop.naïve.0", 2**40 + 5, 32_000


@pytest.fixture(params=range(20))
def chance(request):
    return random.Random(request.param)


def some_partitions(chance):
    """Those of one topic are not always next to each other."""
    every = [(topic, number) for topic in ("a", "shop.events", "t" * 249) for number in (0, 1, 70_000)]
    return chance.sample(every, chance.randrange(len(every)))


def in_order(partitions):
    return [(topic, number) for topic, numbers in by_topic(partitions) for number in numbers]


def assert_same(request, theirs):
    assert (request.key, request.version, request.body) == (theirs.API_KEY, theirs.API_VERSION, theirs.encode())


def answer(request, response):
    return request.read(HEADER + response.encode(), len(HEADER))


def test_adding_partitions(chance):
    partitions = some_partitions(chance)
    request = AddPartitions(identity(*OWNER), partitions)
    assert_same(request, AddPartitionsToTxnRequest_v0(*OWNER, by_topic(partitions)))
    codes = [(topic, (number, chance.choice([0, 0, -1, 51, 256]))) for topic, number in in_order(partitions)]
    response = answer(request, AddPartitionsToTxnResponse_v0(1234, by_topic(codes)))
    assert response.throttle_time_ms == 1234
    assert response.refusals == [(topic, code) for topic, (_, code) in codes if code]


@pytest.mark.parametrize("code", [0, -1, 90])
def test_committing(code):
    request = Commit(identity(*OWNER))
    assert_same(request, EndTxnRequest_v0(*OWNER, True))
    response = answer(request, EndTxnResponse_v0(1234, code))
    assert (response.throttle_time_ms, response.error_code) == (1234, code)


@pytest.mark.parametrize("id", [None, OWNER[0]])
def test_producing(chance, id):
    batches = {partition: chance.randbytes(chance.randrange(300)) for partition in some_partitions(chance)}
    request = Produce(id, 9000, batches)
    topics = by_topic((topic, (number, batch)) for (topic, number), batch in batches.items())
    assert_same(request, ProduceRequest_v7(id, -1, 9000, topics))
    results = [(each, chance.choice([0, -1, 6]), chance.choice([-1, 2**40])) for each in in_order(batches)]
    topics = by_topic((topic, (number, code, offset, 7, 8)) for (topic, number), code, offset in results)
    response = answer(request, ProduceResponse_v7(topics, 1234))
    assert (response.throttle_time_ms, response.results) == (1234, results)


def test_fetching(chance):
    offsets = {partition: chance.randrange(2**40) for partition in some_partitions(chance)}
    epochs, forgotten = {partition: chance.randrange(-1, 99) for partition in offsets}, some_partitions(chance)
    request = Fetch((77, -1), 4000, (5000, 600), offsets, epochs, forgotten)
    topics = by_topic((name[0], (name[1], epochs[name], offset, -1, 600)) for name, offset in offsets.items())
    assert_same(request, FetchRequest_v11(-1, 4000, 1, 5000, 1, 77, -1, topics, by_topic(forgotten), ""))

    aborts, datas = [None, [], [(2**40, 3), (4, 5)]], [None, b"", chance.randbytes(99)]
    results = [
        (each, chance.choice([0, 1]), chance.randrange(2**40), chance.choice(aborts), chance.choice(datas))
        for each in in_order(offsets)
    ]
    topics = by_topic((t, (n, code, end, 7, 8, aborted, -1, data)) for (t, n), code, end, aborted, data in results)
    response = answer(request, FetchResponse_v11(1234, 70, 78, topics))
    assert (response.throttle_time_ms, response.error_code, response.session) == (1234, 70, 78)
    assert [(each.partition, each.code, each.end, each.aborted, each.data) for each in response.results] == [
        (partition, code, end, aborted or [], data or b"") for partition, code, end, aborted, data in results
    ]
