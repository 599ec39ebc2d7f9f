"""Standbys and warm handover, between apps and between real processes."""

import asyncio
import resource
import shutil
from random import Random

import pytest

from sagabus import App
from sagabus.log.kafka import KafkaLog
from tests.kafka.services import Count, counter, sleeper
from tests.kafka.stage import COUNTER, KEYS, PATIENCE, Running, keys_on
from tests.kafka.test_compaction import delete_without_a_trace, start_kept_and_doomed
from tests.support import until_async
from tests.support.logs import Bench
from tests.support.quotas import quota


class Watched(KafkaLog):
    """Notes from which offset each partition of a state topic was read to its end, other than by a standby."""

    def __init__(self, settings):
        super().__init__(settings)
        self.replayed_from = {}

    def reader(self, positions, notify, shared="", pace=0):
        if not shared:
            self.replayed_from |= {number: at for (topic, number), at in positions.items() if topic.endswith(".state")}
        return super().reader(positions, notify, shared, pace)


def standbys(running):
    samples = (sample for family in running.app.metrics.collect() for sample in family.samples)
    return sorted(sample.labels["state"] for sample in samples if sample.name == "sagabus_standby")


async def test_an_owner_serves_on_while_a_newcomer_warms_up_and_the_newcomer_is_not_ready(stage):
    owner = await stage.start(counter)
    padding = Random(1).randbytes(60_000).hex()  # Kafka serves no batch that is over about ten seconds of the quota
    await asyncio.gather(*(stage.bus.call(Count(padding=padding), key, timeout=PATIENCE) for key in KEYS))
    async with quota(stage.settings.brokers, slow := f"{stage.namespace}-slow", consumer_byte_rate=10_000):
        newcomer = stage.launch(counter, disk="new", client_id=slow)
        await until_async(lambda: "Its standby is warming up" in "".join(newcomer.app.troubles()), PATIENCE)
        assert [await stage.count(*KEYS) for _ in range(2)] == [[2, 2], [3, 3]]
        assert (owner.metric("sagabus_partitions_owned"), owner.app.ready, newcomer.app.ready) == (2, True, False)
    await newcomer.ready()
    assert [(each.metric("sagabus_partitions_owned"), standbys(each)) for each in (owner, newcomer)] == [
        (1, ["warm"])
    ] * 2
    assert await stage.count(*KEYS) == [4, 4]


async def test_after_a_crash_the_standby_reads_only_the_end_of_the_topic(stage):
    first = await stage.spawn(COUNTER)
    keys = keys_on(0, 100) + keys_on(1, 100)
    await stage.count(*keys)
    settings = stage.settings.model_copy(update={"state_dir": stage.folder / "survivor"})
    survivor = Running(App(counter, settings=settings, log=(log := Watched(settings))))
    stage.push_async_callback(survivor.cancel)
    await survivor.owning(1)
    first.kill()
    shutil.rmtree(first.state_dir)
    assert await stage.count(*keys) == [2] * 200
    assert min(log.replayed_from[0], log.replayed_from[1]) > 100


@pytest.mark.parametrize("surge", [True, False], ids=["new before old", "old before new"])
async def test_a_rolling_deploy_onto_empty_folders_loses_and_repeats_nothing(stage, surge):
    async def count_on():
        while not done.is_set():
            totals.append(await stage.count(*KEYS))

    processes, done, totals = [await stage.spawn(COUNTER) for _ in range(2)], asyncio.Event(), []
    counting = asyncio.create_task(count_on())
    for old in list(processes):
        processes += [await stage.spawn(COUNTER)] if surge else []
        assert await asyncio.to_thread(old.stop) == 0
        processes += [] if surge else [await stage.spawn(COUNTER)]
    done.set()
    await counting
    assert totals == [[number] * 2 for number in range(1, len(totals) + 1)]
    assert len(stage.journal.who("began")) == 2 * len(totals)
    assert [process.output.count("WARNING") for process in processes] == [0] * 4


async def test_a_standby_that_compaction_has_overtaken_is_built_again_before_it_serves(own_stage, caplog):
    stage, saga = own_stage, sleeper(retention=1)
    owner = await stage.start(saga)
    doomed = await start_kept_and_doomed(stage)
    await (await stage.start(saga, disk="other")).stop()
    await delete_without_a_trace(stage, doomed)
    other = await stage.start(saga, disk="other")
    assert "The standby of partition" in caplog.text and "has missed rows or deletions" in caplog.text
    await owner.stop()
    assert [run.process_id async for run in stage.bus.runs("job")] == ["kept"]
    assert other.metric("sagabus_partition_restarts_total") == 0


async def test_a_standby_that_cannot_read_its_topic_says_so_and_stops_no_process(stage):
    owner = await stage.start(counter)
    await stage.count(*KEYS)
    settled = await stage.start(counter, disk="settled")
    async with Bench(KafkaLog(stage.settings), stage.namespace) as bench:
        row = b"of a later release", b'[99,"-",0,{}]', []
        await (await bench.writer(None)).write({(stage.topic("counter.state"), number): [row] for number in (0, 1)})
    await until_async(lambda: standbys(owner) == standbys(settled) == ["failing"], PATIENCE)
    assert await stage.count(*KEYS) == [2, 2] and owner.app.ready and settled.app.ready


async def test_a_process_that_cannot_write_its_folder_gives_its_partitions_up_and_takes_none(stage):
    def limit_files(size):
        resource.prlimit(cramped.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def has(process, owned, state):
        return (process.metric("sagabus_partitions_owned"), process.metric("sagabus_standby", state=state)) == (
            owned,
            2 - owned,
        )

    async def grow():
        paddings = {key: chance.randbytes(200_000).hex() for key in keys}
        await asyncio.gather(*(stage.bus.call(Count(padding=paddings[key]), key, timeout=PATIENCE) for key in keys))
        rounds.append(1)
        return has(healthy, 2, "warm")

    healthy, cramped = [await stage.spawn(COUNTER) for _ in range(2)]
    keys, chance, rounds = keys_on(0, 20) + keys_on(1, 20), Random(1), []
    limit_files(300_000)
    await until_async(grow, PATIENCE)
    await until_async(lambda: has(cramped, 0, "failing"), PATIENCE)
    assert await stage.count(*keys) == [len(rounds) + 1] * 40
    limit_files(resource.RLIM_INFINITY)
    await until_async(lambda: has(cramped, 1, "warm"), PATIENCE)
