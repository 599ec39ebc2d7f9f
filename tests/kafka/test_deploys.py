"""Changing a saga's code under live runs."""

import asyncio
import itertools

import orjson
import pytest

from sagabus import DefinitionError, Event, Saga
from tests.kafka.services import Begin, counter, undo, work
from tests.kafka.stage import PATIENCE, statuses
from tests.support import until_async
from tests.support.outside import header


class Approved(Event, type="job.approved"): ...


def release(version: str, step: str = "work") -> Saga:
    """1.1 waits for an event that 1.0 does not know. The result names the code that ended the run."""

    def code() -> str:
        return version

    saga = Saga("job", version=version, start=Begin)
    saga.step(work, name=step, compensate=undo)
    if version.startswith("1.1."):
        saga.wait(Approved)
    saga.result(code)
    return saga


async def test_a_rolling_deploy_under_load_ends_every_run_on_its_own_line(stage):
    runs, numbers = {}, itertools.count()

    async def feed():
        while True:  # every other run is held, so that it outlives the deploy
            wave = {f"run-{next(numbers)}": Begin(gate=gate) for gate in ("", "go") * 2}
            runs.update(zip(wave, await stage.bus.start_many(wave), strict=True))
            if stage.journal.is_open("enough"):
                return
            await asyncio.sleep(0.05)

    async def more_runs():
        wanted = len(runs) + 40
        await until_async(lambda: len(stage.journal.who("began")) >= wanted, PATIENCE)
        return set(runs)

    await stage.start(counter)
    trackers = [stage.launch(release("1.0.0"), disk=f"disk-{number}") for number in range(2)]
    await asyncio.gather(*(tracker.owning(1) for tracker in trackers))
    feeder = asyncio.create_task(feed())
    await more_runs()
    before = set(stage.journal.who("began"))
    for number, old in enumerate(trackers):
        await old.stop()
        await stage.launch(release("1.0.1"), release("1.1.0"), disk=f"disk-{number}").owning(1)
        so_far = await more_runs()
    await more_runs()
    stage.journal.open("enough")
    await feeder
    stage.journal.open("go")
    await asyncio.gather(*(stage.bus.signal("job", id, Approved()) for id in runs))

    assert await statuses(runs.values()) == ["completed"] * len(runs)
    assert await stage.endings() == dict.fromkeys(runs, 1)
    assert stage.journal.who("done") == sorted(runs)
    records = await stage.outside.read(stage.topic("job.events"))
    began = {
        r.key.decode(): orjson.loads(r.value)["version"] for r in records if header(r, "ce_type") == "sagabus.started"
    }
    paths = {id: (began[id], (await run.result()).result) for id, run in runs.items()}
    assert set(paths.values()) == {("1.0.0", "1.0.0"), ("1.0.0", "1.0.1"), ("1.1.0", "1.1.0")}
    assert {paths[id] for id in before if int(id.removeprefix("run-")) % 2} == {("1.0.0", "1.0.1")}
    assert {paths[id] for id in runs.keys() - so_far} == {("1.1.0", "1.1.0")}


async def test_a_run_that_an_old_tracker_inherits_waits_visibly_and_keeps_its_events(stage):
    await stage.start(counter)
    new = await stage.start(release("1.0.1"), release("1.1.0"))
    run = await stage.bus.start(Begin(gate="go"), "run")
    await until_async(lambda: stage.journal.of("run"))
    await new.stop()
    old = await stage.start(release("1.0.0"))
    stage.journal.open("go")
    await stage.bus.signal("job", "run", Approved())

    async def has_kept_both():
        return (await run.status()).kept_events == 2

    await until_async(has_kept_both)
    assert "1.1" in (await run.status()).stuck
    await old.stop()
    await stage.start(release("1.0.1"), release("1.1.0"))
    assert (await run.result(PATIENCE)).result == "1.1.0"


async def test_a_patch_that_renames_a_step_is_refused_before_any_run_is_touched(stage):
    await stage.start(counter)
    old = await stage.start(release("1.0.0"))
    run = await stage.bus.start(Begin(gate="go"), "run")
    await until_async(lambda: stage.journal.of("run"))
    await old.stop()
    state = await stage.outside.read(stage.topic("job.state"))
    with pytest.raises(DefinitionError, match=r'step "work" is gone; step "toil" is new.*as 1\.1\.0'):
        await stage.launch(release("1.0.1", step="toil")).ended()
    assert len(await stage.outside.read(stage.topic("job.state"))) == len(state)
    await stage.start(release("1.0.1"))
    stage.journal.open("go")
    assert (await run.result(PATIENCE)).result == "1.0.1"
