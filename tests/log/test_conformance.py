"""What `sagabus.log.base` promises, asked of Kafka and of the log in memory alike."""

import asyncio
import contextlib
import random
import time

import pytest

from sagabus import Unavailable
from sagabus.log.base import Fenced, OutOfRange
from tests.support import until_async
from tests.support.logs import LIMIT, rows


async def take_until(reader, partition, position):
    values = []

    def reached():
        values.extend(record.value for _, records in reader.take() for record in records)
        return reader.positions[partition] >= position

    await until_async(reached)
    return values


async def has_end(bench, partition, end):
    return await bench.log.ends([partition]) == {partition: end}


async def test_a_topic_is_described_as_it_was_created(bench):
    name = await bench.topic(partitions=3, config={"cleanup.policy": "compact", "max.message.bytes": "5000"})
    described = await bench.log.describe([name, f"{name}-absent"])
    assert list(described) == [name]
    assert (described[name].partitions, described[name].cleanup_policy) == (3, "compact")
    assert described[name].max_bytes == 5000
    assert (await bench.log.partition_counts())[name] == 3


async def test_creating_a_topic_again_changes_nothing(bench):
    name, other = await bench.topic(partitions=2), await bench.topic("other")
    before = await bench.log.describe([name, other])
    await bench.topic(partitions=5)
    assert await bench.log.describe([name, other]) == before
    assert before[name].id != before[other].id


async def test_the_clock_is_in_milliseconds_and_ids_differ(bench):
    assert bench.log.now() == pytest.approx(1000 * time.time(), abs=60_000)
    assert len({bench.log.unique() for _ in range(1000)}) == 1000


@pytest.mark.parametrize("id", [None, "owner"])
@pytest.mark.parametrize("copies", [1, 50], ids=["few", "enough to compress"])
async def test_records_come_back_as_written(bench, id, copies):
    partition = await bench.partition()
    headers = [("twice", b"1"), ("twice", b"2"), ("null", None), ("empty", b""), ("naïve", b"\xff")]
    written = [(b"\x00\xff", b"value", headers), (None, b"", []), (b"", None, [])] * copies
    assert await (await bench.writer(id)).write({partition: written}) == {partition: len(written) - 1}
    reader = bench.reader({partition: 0})
    ((_, records),) = await until_async(reader.take)
    assert [(record.key, record.value, list(record.headers)) for record in records] == written
    assert [record.offset for record in records] == list(range(len(written)))
    assert records[0].timestamp == pytest.approx(bench.log.now(), abs=60_000)


async def test_a_transaction_takes_one_offset_for_its_marker(bench):
    one, two, unused = [await bench.partition(name) for name in ("one", "two", "unused")]
    writer = await bench.writer("owner")
    assert await writer.write({one: rows(b"a", b"b"), two: rows(b"c"), unused: []}) == {one: 1, two: 0}
    assert await writer.write({}) == {}
    assert await writer.write({one: rows(b"d")}) == {one: 3}
    assert await take_until(bench.reader({one: 0}), one, 5) == [b"a", b"b", b"d"]
    assert await bench.log.ends([one, two, unused]) == {one: 5, two: 2, unused: 0}
    assert await bench.log.starts([one]) == {one: 0}


async def test_a_write_of_many_batches_keeps_its_order(bench):
    partition = await bench.partition(config={"max.message.bytes": str(2**20)})
    chance = random.Random(1)
    values = [chance.randbytes(chance.choice([10, 1000, 300_000])) for _ in range(40)]
    assert await (await bench.writer("owner")).write({partition: rows(*values)}) == {partition: 39}
    assert await bench.values(partition) == values


async def test_a_large_record_is_not_starved_by_other_partitions(bench):
    name = await bench.topic(partitions=3, config={"max.message.bytes": str(2**22)})
    values = [random.Random(number).randbytes(2**21) for number in range(3)]
    await (await bench.writer()).write({(name, number): rows(value) for number, value in enumerate(values)})
    assert sorted(await bench.values(*((name, number) for number in range(3)))) == sorted(values)


async def test_reading_can_begin_inside_a_batch(bench):
    partition = await bench.partition()
    await (await bench.writer("owner")).write({partition: rows(b"a", b"b", b"c")})
    assert await take_until(bench.reader({partition: 2}), partition, 4) == [b"c"]


async def test_a_reader_notifies_and_moves_only_when_taken(bench):
    partition, notified = await bench.partition(), asyncio.Event()
    reader = bench.reader({partition: 0}, notified.set)
    assert reader.take() == []
    notified.clear()
    await (await bench.writer()).write({partition: rows(b"a", b"b")})
    await until_async(notified.is_set)
    assert (reader.positions, reader.lag()) == ({partition: 0}, 2)
    assert [len(records) for _, records in reader.take()] == [2]
    assert (reader.positions, reader.lag(), reader.take()) == ({partition: 2}, 0, [])
    assert reader.trouble() == ""


async def test_a_reader_past_the_end_is_told_so(bench):
    reader = bench.reader({await bench.partition(): 7})
    with pytest.raises(OutOfRange):
        await until_async(reader.take)


async def test_readers_that_share_fetches_neither_wait_for_nor_disturb_each_other(bench):
    name, writer = await bench.topic(partitions=3), await bench.writer()
    idle, busy, passing = ((name, number) for number in range(3))
    readers = {each: bench.reader({each: 0}, shared="ours") for each in (idle, busy)}
    backlog = [random.Random(number).randbytes(LIMIT // 2) for number in range(30)]
    for number, value in enumerate(backlog):
        await writer.write({idle: rows(value), busy: rows(b"%d" % number)})
        assert await take_until(readers[busy], busy, number + 1) == [b"%d" % number]
        if number % 10 == 0:
            bench.reader({passing: 0}, shared="ours").close()
    assert await take_until(readers[idle], idle, len(backlog)) == backlog


async def test_a_reader_past_the_end_does_not_fail_those_that_share_its_fetches(bench):
    name, writer = await bench.topic(partitions=2), await bench.writer()
    lost = bench.reader({(name, 0): 7}, shared="ours")
    for number in range(3):
        await writer.write({(name, 1): rows(b"%d" % number)})
        with contextlib.closing(bench.log.reader({(name, 1): number}, lambda: None, "ours")) as healthy:
            assert await take_until(healthy, (name, 1), number + 1) == [b"%d" % number]
    with pytest.raises(OutOfRange):
        await until_async(lost.take)


async def test_readers_of_one_partition_each_get_what_is_committed_from_their_own_position(bench):
    partition, other, expected = await bench.partition(), await bench.writer("other"), {}
    for turn in b"0", b"1":
        await bench.leave_open("owner", partition, rows(b"never", b"never"))
        last = (await other.write({partition: rows(b"a" + turn, b"b" + turn)}))[partition]
        expected |= {last - 1: b"a" + turn, last: b"b" + turn}
        await bench.writer("owner")
    await until_async(lambda: has_end(bench, partition, 12))
    readers = [bench.reader({partition: start}, shared="ours") for start in range(13)]
    expected[(await other.write({partition: rows(b"later")}))[partition]] = b"later"
    for start, reader in enumerate(readers):
        assert await take_until(reader, partition, 14) == [value for at, value in expected.items() if at >= start]
        assert (reader.positions, reader.lag()) == ({partition: 14}, 0)


async def test_a_reader_that_is_full_or_closed_does_not_hold_up_another_of_its_partition(bench):
    partition, writer = await bench.partition(), await bench.writer()
    idle, busy = (bench.reader({partition: 0}, shared="ours") for _ in range(2))
    backlog = [random.Random(number).randbytes(LIMIT // 2) for number in range(30)]
    for number, value in enumerate(backlog):
        if number % 10 == 0:
            passing = bench.reader({partition: 0}, shared="ours")
        await writer.write({partition: rows(value)})
        assert await take_until(busy, partition, number + 1) == [value]
        if number % 10 == 5:
            passing.close()
    assert await take_until(idle, partition, len(backlog)) == backlog


async def test_a_reader_that_catches_up_does_not_starve_one_at_the_end(bench):
    partition, writer, count = await bench.partition(), await bench.writer(), 6000
    for start in range(0, count, 60):
        await writer.write({partition: rows(*(random.Random(start + n).randbytes(1000) for n in range(60)))})
    await writer.write({partition: rows(b"news")})
    behind_when_served, loop = [], asyncio.get_running_loop()

    def take_news():
        if ahead.take():
            behind_when_served.append(behind.positions[partition])

    behind = bench.reader({partition: 0}, lambda: loop.call_soon(lambda: behind.take()), "ours")
    ahead = bench.reader({partition: count}, lambda: loop.call_soon(take_news), "ours")
    await until_async(lambda: behind.positions == ahead.positions == {partition: count + 1})
    assert behind_when_served[0] < count / 2


async def test_a_reader_past_the_end_does_not_fail_another_of_its_partition(bench):
    partition, writer = await bench.partition(), await bench.writer()
    healthy, lost = (bench.reader({partition: start}, shared="ours") for start in (0, 7))
    with pytest.raises(OutOfRange):
        await until_async(lost.take)
    await writer.write({partition: rows(b"a")})
    assert await take_until(healthy, partition, 1) == [b"a"]


async def test_readers_at_one_position_are_given_the_same_records(bench):
    partition, writer = await bench.partition(), await bench.writer()
    readers = [bench.reader({partition: 0}, shared="ours") for _ in range(2)]
    await writer.write({partition: rows(*[b"enough to compress"] * 50)})
    [(_, first)], [(_, second)] = [await until_async(reader.take) for reader in readers]
    assert len(first) == 50 and all(one is other for one, other in zip(first, second, strict=True))


async def test_a_write_larger_than_a_broker_takes_in_one_request_commits_whole(bench):
    name = await bench.topic(partitions=16, config={"max.message.bytes": str(8 * 2**20)})
    partitions, value = [(name, number) for number in range(16)], bytes(7 * 2**20)
    offsets = await (await bench.writer("owner")).write({each: rows(value) for each in partitions})
    assert offsets == dict.fromkeys(partitions, 0)
    assert await bench.values(partitions[0], partitions[-1]) == [value, value]


async def test_a_write_that_does_not_begin_where_expected_is_not_committed(bench):
    partition, writer = await bench.partition(), await bench.writer("owner")
    writer.expect(partition, 0)
    await writer.write({partition: rows(b"first")})
    await writer.write({partition: rows(b"anywhere")})
    writer.expect(partition, 2)
    with pytest.raises(Unavailable, match=r"read up to offset 2, but its leader has it end at 4"):
        await writer.write({partition: rows(b"never")})
    await bench.writer("owner")
    assert await bench.values(partition) == [b"first", b"anywhere"]


async def test_a_new_writer_fences_the_old(bench):
    partition = await bench.partition()
    old, unrelated = await bench.writer("owner"), await bench.writer("another")
    await old.write({partition: rows(b"before")})
    new = await bench.writer("owner")
    with pytest.raises(Fenced):
        await old.write({partition: rows(b"zombie")})
    await new.write({partition: rows(b"after")})
    await unrelated.write({partition: rows(b"unrelated")})
    assert await bench.values(partition) == [b"before", b"after", b"unrelated"]


@pytest.mark.parametrize("id", [None, "owner"])
async def test_a_writer_is_spent_after_an_error(bench, id):
    partition, writer = await bench.partition(), await bench.writer(id)
    with pytest.raises(Unavailable):
        await writer.write({partition: rows(bytes(2 * LIMIT))})
    with pytest.raises(Unavailable, match="Start another"):
        await writer.write({partition: rows(b"small")})
    assert await bench.log.ends([partition]) == {partition: 0}


async def test_an_open_transaction_holds_readers_back_until_it_is_aborted(bench):
    partition, plain = await bench.partition(), await bench.writer()
    await plain.write({partition: rows(b"before")})
    await bench.leave_open("owner", partition, rows(b"never"))
    await plain.write({partition: rows(b"behind")})
    reader = bench.reader({partition: 0})
    assert await take_until(reader, partition, 1) == [b"before"]
    assert (await bench.log.stable_end(partition), await bench.log.ends([partition])) == (1, {partition: 3})
    assert (reader.take(), reader.positions, reader.lag()) == ([], {partition: 1}, 2)
    await bench.writer("owner")
    assert await take_until(reader, partition, 4) == [b"behind"]


async def test_aborted_and_committed_transactions_are_told_apart_from_any_offset(bench):
    partition, other, expected = await bench.partition(), await bench.writer("other"), {}
    for turn in b"0", b"1", b"2":
        await bench.leave_open("owner", partition, rows(b"never", b"never"))
        expected[(await other.write({partition: rows(b"other" + turn)}))[partition]] = b"other" + turn
        owner = await bench.writer("owner")
        expected[(await owner.write({partition: rows(b"owner" + turn)}))[partition]] = b"owner" + turn
    for start in range(end := 21):
        wanted = [value for offset, value in expected.items() if offset >= start]
        assert await take_until(bench.reader({partition: start}), partition, end) == wanted


async def test_a_partition_moves_only_once_its_standby_is_warm_and_its_holder_has_released_it(bench):
    topic, notified = await bench.topic(partitions=4), asyncio.Event()
    first = bench.join(topic, 4)
    await until_async(lambda: first.alive() and first.share.assigned == {0, 1, 2, 3})
    second = bench.join(topic, 4, notified.set)
    await until_async(lambda: second.share.standbys == {0, 1, 2, 3})
    assert first.share.assigned == {0, 1, 2, 3} and len(second.share.awaited) == 2
    second.stand_by({0: "warming", 1: "warm", 2: "warming", 3: "warm"})
    await until_async(lambda: first.share.assigned == {0, 2})
    assert second.share.assigned == set()
    kept, (one, other) = first.share.assigned, (1, 3)
    notified.clear()
    first.release(one)
    await until_async(lambda: second.share.assigned)
    assert second.share.assigned == {one} and notified.is_set()
    for partition in *kept, other:  # releasing what is still assigned does nothing
        first.release(partition)
    await until_async(lambda: second.share.assigned == {one, other})
    assert (first.share.assigned, first.term, second.term, first.error) == (kept, 0, 0, None)
    assert first.share.standbys == {1, 3} and second.share.exposed == {0, 1, 2, 3}
    first.stand_by({1: "warm", 3: "failing"})
    second.stand_by({0: "warm", 2: "warm"})
    await until_async(lambda: not second.share.exposed)


async def test_a_member_that_leaves_gives_up_all_its_partitions(bench):
    topic = await bench.topic(partitions=2)
    first = bench.join(topic, 2)
    await until_async(lambda: first.share.assigned == {0, 1})
    second = bench.join(topic, 2)
    await until_async(second.alive)
    await first.leave()
    assert not first.alive()
    await until_async(lambda: second.share.assigned == {0, 1})


async def test_a_write_that_is_repeated_under_its_stamp_is_there_once(bench):
    partition, first = await bench.partition(), await bench.writer(None)
    for value, is_made in (b"made", True), (b"never made", False):
        stamp, records = first.stamp(partition), {partition: [(b"k", value, [])]}
        if is_made:
            await first.write(records)
        successor = await bench.writer(None)
        successor.resume(partition, stamp)
        await successor.write(records)
    await first.write(records)  # it was only stalled
    assert await bench.log.ends([partition]) == {partition: 2}
    assert await take_until(bench.reader({partition: 0}), partition, 2) == [b"made", b"never made"]
