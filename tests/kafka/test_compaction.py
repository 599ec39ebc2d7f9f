"""Restoring from a state topic that Kafka's own cleaner has been over."""

import pytest

from sagabus.log.kafka import KafkaLog
from sagabus.log.topics import CONFIGS
from tests.kafka.services import Begin, counter, sleeper
from tests.kafka.stage import PATIENCE
from tests.support import until_async
from tests.support.logs import EAGER, Bench


async def stored(stage, topic):
    """Not through aiokafka's consumer, which a compacted topic can stop."""
    return [record for batch in await stage.outside.batches(topic) if not batch.is_control_batch for record in batch]


async def compact_until_gone(stage, topic, unwanted, write):
    """The cleaner works only on closed segments, and only a write closes one."""
    await stage.outside.configure(topic, CONFIGS["state"] | EAGER)

    async def is_gone():
        await write()
        return not any(map(unwanted, await stored(stage, topic)))

    await until_async(is_gone, PATIENCE)


async def start_kept_and_doomed(stage):
    await stage.bus.start(Begin(seconds=3600), "kept")
    doomed = await stage.bus.start(Begin(seconds=3600), "doomed")
    await doomed.status()
    return doomed


async def delete_without_a_trace(stage, doomed):
    state = stage.topic("job.state")
    await doomed.cancel()
    await compact_until_gone(stage, state, lambda record: b"doomed" in record.key, lambda: stage.bus.counts("job"))


@pytest.mark.parametrize("ending", ["marker", "aborted batch"])
async def test_a_restore_finishes_whatever_a_compacted_topic_ends_in(own_stage, ending):
    stage, state = own_stage, own_stage.topic("counter.state")
    app = await stage.start(counter)
    for _ in range(3):
        await stage.count("kept")
    first = (await stored(stage, state))[0]
    await compact_until_gone(stage, state, lambda record: record.offset == first.offset, lambda: stage.count("other"))
    await app.stop()
    for total, disk in enumerate(["new-disk", "disk"], 4):
        if ending == "aborted batch":
            deletions = [(record.key, None, []) for record in await stored(stage, state)]
            async with Bench(KafkaLog(stage.settings), stage.namespace) as bench:
                await bench.leave_open("counter.0", (state, 0), deletions)  # as an owner that died in a commit
        app = await stage.start(counter, disk=disk)
        assert await stage.count("kept") == [total]
        assert app.metric("sagabus_partition_restarts_total") == 0
        await app.stop()


async def test_a_folder_that_missed_tombstones_does_not_bring_their_rows_back(own_stage, caplog):
    stage, saga = own_stage, sleeper(retention=1)
    app = await stage.start(saga)
    doomed = await start_kept_and_doomed(stage)
    await app.stop()
    app = await stage.start(saga, disk="other")
    await delete_without_a_trace(stage, doomed)
    await app.stop()
    await stage.start(saga)
    assert [run.process_id async for run in stage.bus.runs("job")] == ["kept"]
    assert "has missed rows or deletions" in caplog.text
