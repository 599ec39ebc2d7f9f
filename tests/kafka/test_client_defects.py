"""Five defects of aiokafka's producer and consumer, each provoked on Kafka to show that our log is free of it."""

import itertools

import pytest

from sagabus import Refused, Unavailable
from sagabus.log.kafka import KafkaLog
from tests.kafka.services import counter
from tests.kafka.stage import KEYS
from tests.support import until_async
from tests.support.logs import EAGER, LIMIT, Bench, rows


@pytest.fixture
async def bench(own_stage):
    async with Bench(KafkaLog(own_stage.settings), own_stage.namespace) as bench:
        yield bench


async def test_a_transaction_that_lost_a_batch_does_not_commit(bench):
    state, commands = await bench.partition("state"), await bench.partition("commands")
    with pytest.raises(Unavailable, match="MessageSizeTooLarge"):
        await (await bench.writer("owner")).write({state: rows(b"moved on"), commands: rows(bytes(2 * LIMIT))})
    assert await bench.log.ends([state]) == {state: 1}
    await bench.writer("owner")
    assert await bench.values(state, commands) == []


@pytest.mark.parametrize("offset", [0, 1000])
async def test_the_groups_offsets_are_for_lag_tools_and_never_move_a_reader(stage, offset):
    app, group, commands = await stage.start(counter), stage.topic("counter"), stage.topic("counter.commands")
    await stage.count(*KEYS)
    await app.stop()
    reported, ends = await stage.outside.group_offsets(group), await stage.outside.ends(commands)
    assert ends.items() <= reported.items()
    await stage.outside.set_group_offsets(group, dict.fromkeys(reported, offset))
    await stage.start(counter, disk="new-disk")
    assert await stage.count(*KEYS) == [2, 2]
    assert len(await stage.outside.read(stage.topic("counter.events"))) == 4


async def test_the_last_member_reports_its_offsets_though_it_leaves_in_a_rebalance(bench, own_stage):
    partition, group = await bench.partition(), own_stage.topic("leaving")
    member = bench.log.join(group, partition[0], 1, lambda: None)
    await until_async(lambda: member.share.assigned, 120)
    # As when the coordinator has begun a generation, and the member leaves before it hears of that.
    member._generation -= 1
    member.report({partition: 7})
    await member.leave()
    assert await own_stage.outside.group_offsets(group) == {partition: 7}


async def test_an_empty_control_batch_left_by_compaction_is_read_past(bench, own_stage):
    partition, plain = await bench.partition(config=EAGER), await bench.writer()
    # Kafka keeps a marker's batch, emptied, when it is all that is left of a producer's epoch: so after a fence.
    await bench.leave_open("aborted", partition, rows(b"never"))
    await bench.writer("aborted")
    values = (b"%d" % number for number in itertools.count())

    async def cleaner_has_emptied_the_marker():
        await plain.write({partition: rows(next(values))})
        batches = await own_stage.outside.batches(partition[0])
        return any(batch.is_control_batch and not list(batch) for batch in batches)

    await until_async(cleaner_has_emptied_the_marker, 120)
    await (await bench.writer("aborted")).write({partition: [(b"another key", b"last", [])]})
    *survivors, last = await bench.values(partition)
    assert last == b"last" and survivors and all(value.isdigit() for value in survivors)


@pytest.mark.parametrize("id", [None, "owner"])
@pytest.mark.parametrize("left", [2, 3], ids=["within a batch", "between batches"])
async def test_sequence_numbers_wrap_to_zero(bench, own_stage, id, left):
    partition, writer = await bench.partition(), await bench.writer(id)
    await (await bench.writer()).write({partition: rows(b"first")})
    # Kafka takes any first number from a producer that a partition has not seen, which saves two billion writes.
    writer._packer.sequences[partition] = 2**31 - left
    for _ in range(2):
        await writer.write({partition: rows(b"a", b"b", b"c")})
    assert await bench.values(partition) == [b"first", *[b"a", b"b", b"c"] * 2]
    batches = [batch for batch in await own_stage.outside.batches(partition[0]) if not batch.is_control_batch]
    assert [batch.base_sequence for batch in batches] == [0, 2**31 - left, 3 - left]


async def test_nothing_of_a_transaction_that_was_not_authorised_joins_the_next(bench, own_stage):
    allowed, denied = await bench.partition("allowed"), await bench.partition("denied")
    await own_stage.outside.deny_writes(denied[0])

    async def denial_is_in_force():
        try:
            await (await bench.writer()).write({denied: rows(b"probe")})
        except Refused:
            return True

    await until_async(denial_is_in_force)
    writer = await bench.writer("owner")
    with pytest.raises(Refused, match=r"TopicAuthorizationFailed.*denied.*ACLs"):
        await writer.write({allowed: rows(b"half"), denied: rows(b"other half")})
    with pytest.raises(Unavailable, match="Start another"):
        await writer.write({allowed: rows(b"reused")})
    await (await bench.writer("owner")).write({allowed: rows(b"next")})
    assert await bench.values(allowed) == [b"next"]
