"""Timers, delays and waiting answers, through restarts and rebalances."""

import asyncio
import time

import pytest

from sagabus import Client
from sagabus.log.kafka import KafkaLog
from tests.kafka.services import Begin, Count, CountLater, counter, one_step, sleeper
from tests.kafka.stage import KEYS, PATIENCE, keys_on, statuses
from tests.support import until_async
from tests.support.logs import Bench, rows

TIMEOUT = 2
IDS = keys_on(0, 10) + keys_on(1, 10)


async def started(stage, begin, ids=IDS):
    runs = await stage.bus.start_many(dict.fromkeys(ids, begin))

    async def all_stored():
        return sum((await stage.bus.counts("job", PATIENCE)).values()) >= len(ids)

    await until_async(all_stored)
    return runs


async def assert_slept(stage, runs, seconds):
    assert await statuses(runs) == ["completed"] * len(runs)
    assert await stage.endings() == dict.fromkeys(IDS, 1)
    assert min([run.ended - run.started async for run in stage.bus.runs("job")]) >= 1000 * seconds


async def endings_unasked(stage):
    """Asking the tracker would be traffic, and could be what wakes it."""

    async def all_ended():
        return len(await stage.endings()) == len(IDS)

    await until_async(all_ended, PATIENCE)


async def test_timers_fire_on_an_idle_partition(stage):
    await stage.start(sleeper())
    runs = await started(stage, Begin(seconds=1.5))
    await endings_unasked(stage)
    await assert_slept(stage, runs, 1.5)


@pytest.mark.parametrize("disk", ["disk", "new-disk"])
async def test_timers_survive_a_restart(stage, disk):
    first = await stage.start(sleeper())
    runs = await started(stage, Begin(seconds=3))
    await first.cancel()
    second = await stage.start(sleeper(), disk=disk)
    await endings_unasked(stage)
    await assert_slept(stage, runs, 3)
    assert second.metric("sagabus_runs_ended_total") == len(IDS)


async def test_timers_move_with_their_partition(stage):
    first = await stage.start(sleeper())
    runs = await started(stage, Begin(seconds=5))
    second = stage.launch(sleeper(), disk="other")
    await second.owning(1)
    await endings_unasked(stage)
    await assert_slept(stage, runs, 5)
    assert [app.metric("sagabus_runs_ended_total") for app in (first, second)] == [10, 10]


async def answered_while_the_tracker_is_down(stage, saga, meanwhile=None):
    participant, tracker = await stage.start(counter), await stage.start(saga)
    runs = await started(stage, Begin(gate="go"))
    await until_async(lambda: len(stage.journal.who("began")) == len(IDS))
    await tracker.stop()
    if meanwhile:
        await meanwhile()
    stage.journal.open("go")
    await participant.stop()
    assert stage.journal.who("done") == sorted(IDS)
    return runs


async def test_a_restart_with_answers_waiting_and_no_new_traffic_ends_every_run(stage):
    runs = await answered_while_the_tracker_is_down(stage, one_step())
    await stage.start(one_step())
    await endings_unasked(stage)
    assert await statuses(runs) == ["completed"] * len(IDS)


async def test_a_tracker_that_was_down_for_three_timeouts_compensates_nothing(stage):
    async def backlog():  # more than one fetch, so that the answers are not the first thing that the tracker sees
        async with Bench(KafkaLog(stage.settings), stage.namespace) as bench:
            writer, noise = await bench.writer(), [(b"key", bytes(100_000), [("ce_type", b"counter.noise")])]
            for _ in range(10):
                await writer.write({(stage.topic("counter.events"), partition): noise for partition in (0, 1)})

    runs = await answered_while_the_tracker_is_down(stage, one_step(TIMEOUT), backlog)
    await asyncio.sleep(3 * TIMEOUT)
    await stage.start(one_step(TIMEOUT), counter)
    assert await statuses(runs) == ["completed"] * len(IDS)
    assert stage.journal.who("undone") == stage.journal.who("voided") == []


async def test_answers_behind_another_writers_open_transaction_are_no_timeout(stage):
    bench = await stage.enter_async_context(Bench(KafkaLog(stage.settings), stage.namespace))
    await stage.start(counter, one_step(TIMEOUT))
    for partition in 0, 1:
        await bench.leave_open(f"stranger-{partition}", (stage.topic("counter.events"), partition), rows(b"open"))
    runs = await started(stage, Begin())
    await until_async(lambda: stage.journal.who("done") == sorted(IDS))
    await asyncio.sleep(3 * TIMEOUT)
    assert (await stage.bus.counts("job"))["running"] == len(IDS)
    for partition in 0, 1:
        await bench.writer(f"stranger-{partition}")
    assert await statuses(runs) == ["completed"] * len(IDS)
    assert stage.journal.who("undone") == stage.journal.who("voided") == []


@pytest.mark.parametrize("sender", ["client", "handler"])
async def test_a_delayed_send_is_handled_once_and_not_early_across_restarts(stage, sender):
    app, key, delay, sent = await stage.start(counter), KEYS[0], 4, time.time()
    if sender == "client":
        async with Client(stage.settings) as bus:
            await bus.send(Count(), key, delay=delay)
    else:
        await stage.bus.call(CountLater(seconds=delay), key)
    await stage.bus.call(CountLater(seconds=3600), key)  # behind it on its partition, so it has been read
    await app.stop()
    await (await stage.start(counter)).cancel()
    app = await stage.start(counter, disk="new-disk")
    await until_async(lambda: stage.journal.who("done"))
    await app.stop()
    await stage.start(counter)
    assert await stage.count(key) == [2]
    assert stage.journal.of(key) == ["began", "done"] * 2
    assert stage.journal.times("began")[0] >= sent + delay - 0.001
