import asyncio
import time

import pytest

from sagabus import App, BadInput, Client, Conflict, Fail, HandlerError, NotFound, Settings, TooLarge, Unavailable
from tests.client.desk import Add, Added, Begin, Go, Negative, Total, desk, job
from tests.support import until_async


@pytest.fixture
async def bus(served):
    async with Client(served) as bus:
        yield bus


async def test_call(bus, name):
    assert await bus.call(Add(name=name, amount=2)) == Added(sum=2)
    assert await bus.call(Add(name=name, amount=-3)) == Negative()
    assert await bus.state("desk", name, Total) == Total(sum=2)
    assert await bus.state("desk", f"{name}-new", Total) == Total()
    with pytest.raises(Fail, match="nothing to add"):
        await bus.call(Add(name="fail", amount=0))
    with pytest.raises(HandlerError, match="oops"):
        await bus.call(Add(name=name, amount=0))


async def test_an_idempotency_key_holds_across_clients(bus, served, name):
    async with Client(served) as other:
        await other.send(Add(name=name), idempotency_key=name)
    await bus.send(Add(name=name), idempotency_key=name)
    assert await bus.call(Add(name=name), idempotency_key=name) == Added(sum=1)
    assert await bus.call(Add(name=name)) == Added(sum=2)


async def test_a_delayed_command_is_not_early_and_subscribers_see_its_answer(bus, name):
    async with bus.subscribe(Added | Negative) as events:
        began = time.time()
        await bus.send(Add(name=name, amount=-1), name, delay=0.5, headers={"tenant": "t"})
        received = await anext(each async for each in events if each.process_id == name)
    assert received.event == Negative() and time.time() - began >= 0.499


async def test_a_signal_may_come_before_the_start(bus, name):
    await bus.signal("job", name, Go())
    run = await bus.start(Begin(name=name, waits=True), name)
    assert (await run.result(60)).result == 1


async def test_many_starts_are_listed_and_counted(bus, name):
    before = (await bus.counts("job"))["completed"]
    ids = [f"{name}-{n:03}" for n in range(250)]
    runs = await bus.start_many({id: Begin(name=name) for id in ids})
    assert sorted([(await run.result(60)).result for run in runs]) == list(range(1, 251))
    assert [run.process_id async for run in bus.runs("job", prefix=name, limit=37)] == ids
    page = await bus.page("job", prefix=name, status="completed")
    assert [run.process_id for run in page.runs] == ids[:100] and page.after == ids[99]
    assert (await bus.counts("job"))["completed"] == before + 250


async def test_racing_starts_share_a_run_and_other_input_conflicts(bus, served, name):
    async with Client(served) as other:
        runs = await asyncio.gather(*(each.start(Begin(name=name), name) for each in (bus, other)))
        assert [(await run.result(60)).result for run in runs] == [1, 1]
    run = await bus.start(Begin(name="other"), name)
    for _ in range(2):
        with pytest.raises(Conflict):
            await run.result(60)


async def test_a_run_that_was_not_found_can_be_awaited_once_it_starts(bus, name):
    run = bus.run("job", name)
    with pytest.raises(NotFound):
        await run.result(60)
    await bus.start(Begin(name=name), name)
    assert [each.result for each in await asyncio.gather(run.result(60), run.result(60))] == [1, 1]
    assert not bus.connection.replies.slots


async def test_bad_input_is_refused_by_the_caller(bus, name):
    with pytest.raises(TooLarge):
        await bus.start_many([Begin(name="x" * 600_000)])
    for call in (
        bus.start(Begin(name=name), saga="no such.name"),
        bus.result("no such.name", name),
        bus.start(Begin(name=name), ""),
        bus.send(Go()),
        bus.send(Add(name=name), delay=float("nan")),
        bus.page("job", colour="red"),
        bus.cancel("job", name, "x" * 5000),
    ):
        with pytest.raises(BadInput):
            await call
    assert not bus.connection.replies.slots


async def test_no_broker(refusing):
    async with Client(brokers=refusing) as bus:
        for call in bus.start(Begin(name="a")), bus.status("job", "a"), bus.counts("job"):
            with pytest.raises(Unavailable, match="No Kafka broker"):
                await call


async def test_a_silent_tracker_is_unavailable_and_loses_nothing(broker, namespace, tmp_path):
    settings = Settings(brokers=broker.address, namespace=namespace, partitions=1, state_dir=tmp_path)
    async with Client(settings) as bus:
        run = await bus.start(Begin(name="a"), "a")
        for call in run.status(0.5), bus.status("job", "none", 0.5), bus.page("job", 0.5), bus.counts("job", 0.5):
            with pytest.raises(Unavailable):
                await call
        with pytest.raises(TimeoutError, match="goes on"):
            await run.result(0.1)
        async with App(job, desk, settings=settings):
            assert (await run.result(60)).result == 1


async def test_cancelling_callers_at_any_point_harms_no_other(served, name):
    async with Client(served) as bus:
        for turns in range(0, 60, 3):
            doomed = asyncio.create_task(bus.call(Add(name=f"{name}-doomed")))
            for _ in range(turns):
                await asyncio.sleep(0)
            kept = asyncio.create_task(bus.call(Add(name=name)))
            doomed.cancel()
            assert await kept == Added(sum=turns // 3 + 1)
        assert not bus.connection.replies.slots


async def test_runs_that_nobody_awaits_leave_nothing_behind(served, name):
    tasks = asyncio.all_tasks()
    async with Client(served) as bus:
        await bus.start(Begin(name=name, waits=True))
        await bus.start_many(Begin(name=name, waits=True) for _ in range(20))
        assert not bus.connection.replies.slots
    await until_async(lambda: asyncio.all_tasks() == tasks)


async def test_closing_ends_waits_and_the_client_can_be_used_again(bus, name):
    run = await bus.start(Begin(name=name, waits=True), name)
    waiting = asyncio.create_task(run.result())
    await run.status()
    await bus.close()
    with pytest.raises(Unavailable, match="closed"):
        await waiting
    await bus.signal("job", name, Go())
    assert (await run.result(60)).result == 1
