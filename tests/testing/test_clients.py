"""An application under test calls the sandbox's clients from threads and event loops of its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from sagabus import Completed, Refused, Unavailable
from tests.testing.test_sandbox import Approved, Charge, Charged, Order, Refund, saga


@pytest.fixture
def box(sandbox):
    box = sandbox(saga, partitions=3)
    box.stub(Charge, Charged())
    box.stub(Refund)
    return box


async def test_an_async_test_awaits_the_client_and_its_runs(box):
    run = await box.client.start(Order(amount=5), "o-1")
    assert [each.message.amount for each in box.sent(Charge)] == [5]
    async with box.client.subscribe(Completed, of="kit") as events:
        await box.client.signal("kit", "o-1", Approved())
        assert (await anext(events)).process_id == "o-1"
    assert (await run.result()).status == "completed"
    assert [each.process_id async for each in box.client.runs("kit")] == ["o-1"]


async def test_the_tests_own_loop_is_left_as_it_was(box):
    task = asyncio.current_task()
    runs = await asyncio.gather(*(box.client.start(Order(amount=n), f"o-{n}") for n in range(5)))
    async with asyncio.timeout(60):
        assert {(await run.status()).status for run in runs} == {"running"}
        await asyncio.to_thread(box.advance, 1)
    assert asyncio.current_task() is task


@pytest.mark.parametrize("timeout", [2, timedelta(seconds=2)])
async def test_a_timeout_is_in_virtual_time(box, timeout):
    run = await box.client.start(Order(amount=5))
    with pytest.raises(TimeoutError, match="within 2 s"):
        await run.result(timeout)
    assert box.now == pytest.approx(2)
    box.deploy()
    for call in run.status(timeout), box.client.counts("kit", timeout):
        began = box.now
        with pytest.raises(Unavailable, match="within 2 s"):
            await call
        assert box.now - began == pytest.approx(2)


def test_two_applications_in_turn_open_and_close_the_client(box):
    @asynccontextmanager
    async def lifespan(app):
        async with box.client:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/async/{id}")
    async def from_the_loop(id: str):
        return (await (await box.client.start(Order(amount=1), id)).status()).status

    @app.post("/def/{id}")
    def from_a_thread(id: str):
        return box.blocking_client.start(Order(amount=1), id).status().status

    for turn in range(2):
        with TestClient(app) as web, ThreadPoolExecutor(8) as threads:
            paths = [f"/{kind}/{kind}-{turn}-{n}" for n in range(20) for kind in ("async", "def")]
            assert {each.json() for each in threads.map(web.post, paths)} == {"running"}
    assert len(box.sent(Charge)) == 80


def test_the_blocking_client_subscribes_and_lists(box):
    with box.blocking_client as bus, bus.subscribe(Charged) as events:
        bus.start(Order(amount=5), "o-1")
        assert next(events).process_id == "o-1"
        assert [each.process_id for each in bus.runs("kit")] == ["o-1"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_handler_that_waits_for_its_own_sandbox_is_told_so(box):
    box.stub(Charge, lambda command: box.blocking_client.counts("kit"))
    run = box.start(Order(amount=5))
    assert "cannot wait for the sandbox" in str(box.status(run).timeline)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_closed_sandbox_says_so(box):
    box.close()
    with pytest.raises(Refused, match="is closed"):
        await box.client.counts("kit")
