"""What shares a process shares its transactions: several services, and a tracker's local steps."""

import asyncio
import signal

import pytest

from sagabus.repartition import repartition
from tests.kafka.errands import Errand, errand
from tests.kafka.services import Begin, counter, one_step
from tests.kafka.stage import COUNTER, KEYS, PATIENCE, statuses
from tests.support import until_async

ERRANDS = "tests.kafka.errands"


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "after a repartition"])
async def test_open_local_steps_are_called_again_after_a_kill_and_their_failures_undone(stage, moved):
    process, ids = await stage.spawn(ERRANDS), [f"run-{number}" for number in range(12)]
    await stage.bus.start_many({id: Errand(gate="go", fails=id in ids[::2]) for id in ids})
    await until_async(lambda: len(stage.journal.who("began")) == len(ids), PATIENCE)
    process.kill()
    stage.journal.open("go")
    if moved:
        await repartition(stage.settings, 5)
    running = await stage.start(errand, partitions=None)
    await until_async(lambda: running.metric("sagabus_runs_ended_total") == len(ids), PATIENCE)
    assert {id: stage.journal.of(id) for id in ids} == {
        id: ["block", "began", "began", "undone" if id in ids[::2] else "delivered-7"] for id in ids
    }


async def test_the_services_of_a_process_commit_with_one_writer(stage):
    await stage.start(one_step(), counter)
    assert await statuses(await stage.bus.start_many(dict.fromkeys(KEYS, Begin()))) == ["completed"] * 2
    states = [(stage.topic(f"{service}.state"), number) for service in ("job", "counter") for number in (0, 1)]
    assert len({(await stage.outside.batches(*state))[-1].producer_id for state in states}) == 1


async def test_a_successor_with_one_of_the_services_fences_the_writer_of_them_all(stage):
    """The writer's id is under the name of "counter", which the successor does not run."""
    frozen = await stage.spawn(COUNTER, ERRANDS)
    runs = await stage.bus.start_many(dict.fromkeys(KEYS, Errand(gate="go")))
    await until_async(lambda: len(stage.journal.who("began")) == 2, PATIENCE)
    frozen.signal(signal.SIGSTOP)
    try:
        await stage.launch(errand).owning(2)
        stage.journal.open("go")
        assert await statuses(runs) == ["completed"] * 2
    finally:
        frozen.signal(signal.SIGCONT)
    assert await stage.count(*KEYS) == [1, 1]
    assert await asyncio.to_thread(frozen.stop) == 0
    assert (await stage.endings("errand"), stage.journal.who("delivered-7")) == (dict.fromkeys(KEYS, 1), sorted(KEYS))
