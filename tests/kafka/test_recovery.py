"""Recovery without a person."""

import asyncio
import os
import signal

import pytest

from sagabus import Settings, Unavailable
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka import writer as writer_module
from tests.kafka.services import Begin, Count, counter, one_step
from tests.kafka.stage import COUNTER, KEYS, PATIENCE, keys_on, statuses
from tests.support import kcat, until_async
from tests.support.logs import Bench, rows


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_a_worker_that_loses_its_broker_waits_says_so_and_goes_on(own_stage, own_broker, fault, caplog):
    stage, ids = own_stage, [f"run-{number}" for number in range(20)]
    process, tracker = await stage.spawn(COUNTER), await stage.start(one_step())
    runs = await stage.bus.start_many(dict.fromkeys(ids, Begin(gate="go")))
    await until_async(lambda: len(stage.journal.who("began")) == len(ids))
    own_broker.kill() if fault == "killed" else os.kill(own_broker.pid, signal.SIGSTOP)
    try:
        stage.journal.open("go")
        await until_async(lambda: not process.ready() and not tracker.app.ready)
        await until_async(lambda: "cannot be reached" in process.output and "cannot be reached" in caplog.text)
        await until_async(lambda: "is interrupted" in process.output, PATIENCE)  # its commit was given up
        assert process.get("/healthz")
    finally:
        await asyncio.to_thread(own_broker.start) if fault == "killed" else os.kill(own_broker.pid, signal.SIGCONT)
    assert await statuses(runs) == ["completed"] * len(ids)
    assert await stage.count(*ids) == [2] * len(ids)
    assert await stage.endings() == dict.fromkeys(ids, 1)
    await until_async(lambda: process.ready() and tracker.app.ready)


async def test_sigterm_ends_a_worker_whose_broker_hangs(own_stage, own_broker):
    process = await own_stage.spawn(COUNTER)
    os.kill(own_broker.pid, signal.SIGSTOP)
    try:
        assert await asyncio.to_thread(process.stop) == 0
    finally:
        os.kill(own_broker.pid, signal.SIGCONT)


async def test_a_rebalance_leaves_the_partitions_that_stay_alone(stage):
    """A partition that is taken up again is claimed first, under a new epoch, and then has its owner's writer."""
    first, state = await stage.start(counter), stage.topic("counter.state")
    await stage.count(*KEYS)
    second = stage.launch(counter, disk="other")
    await second.owning(1)
    assert await stage.count(*KEYS) == [2, 2]
    await second.stop()
    await first.owning(2)
    assert await stage.count(*KEYS) == [3, 3]
    batches = [await stage.outside.batches(state, number) for number in (0, 1)]
    stayed, moved = sorted(({(batch.producer_id, batch.producer_epoch) for batch in each} for each in batches), key=len)
    assert (len(stayed), len(moved), len(stayed & moved)) == (2, 5, 1)
    assert first.metric("sagabus_partition_restarts_total") == 0


async def test_a_backlog_behind_a_slow_handler_holds_up_no_other_key_of_its_partition(stage):
    await (await stage.start(counter)).stop()
    (key, other), backlog = keys_on(0, 2), 12_000
    await stage.bus.send(Count(gate="go"), key)
    options = "-P", "-K:", "-p", "0", "-H", "ce_type=counter.count", "-X", "batch.num.messages=1000"
    kcat(stage.settings.brokers, *options, "-t", stage.topic("counter.commands"), stdin=f"{key}:{{}}\n" * backlog)
    await stage.start(counter)
    await until_async(lambda: stage.journal.of(key))
    assert await stage.count(other) == [1]
    stage.journal.open("go")
    assert await stage.count(key) == [backlog + 2]


async def test_a_commit_that_meets_a_dead_coordinator_is_seen_through_and_spends_its_writer(
    own_broker, namespace, monkeypatch
):
    monkeypatch.setattr(writer_module, "TRANSACTION_TIMEOUT", 200)  # a busy machine takes longer to start a broker
    async with Bench(KafkaLog(Settings(brokers=own_broker.address)), namespace) as bench:
        partition, writer, killed = await bench.partition(), await bench.writer("owner"), asyncio.Event()
        commit = writer._commit

        async def after_a_crash():
            own_broker.kill()
            killed.set()
            await commit()

        writer._commit = after_a_crash
        writing = asyncio.create_task(writer.write({partition: rows(b"decided")}))
        await killed.wait()
        await asyncio.to_thread(own_broker.start)
        with pytest.raises(Unavailable, match="went through"):
            await writing
        with pytest.raises(Unavailable, match="Start another"):
            await writer.write({partition: rows(b"next")})
        await bench.writer("owner")
        assert await bench.values(partition) == [b"decided"]
