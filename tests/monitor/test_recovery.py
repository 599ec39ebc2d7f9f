"""The table against the trackers, through crashes."""

import asyncio
import contextlib
import random

import pytest
from aiokafka import AIOKafkaProducer

from sagabus import Client
from sagabus.log.base import TopicSpec
from sagabus.log.reading import read_all
from tests.monitor.shop import Apply, PlaceOrder, Remind
from tests.monitor.stage import SHOP, Stage
from tests.support import until, until_async
from tests.support.cluster import FavouredBroker
from tests.support.processes import PATIENCE

FATES = ["shipped", "shipped", "lost", "refund fails"]


@pytest.fixture
def stage(broker, namespace, tmp_path):
    with Stage(tmp_path, broker.address, namespace) as stage:
        yield stage


@pytest.fixture
async def bus(stage):
    async with Client(stage.settings) as bus:
        yield bus


async def changelog(bus, name):
    topic = f"{bus.settings.namespace}.monitor.{name}-progress-changelog"
    return {record.key: record.value for record in await read_all(bus.connection.log, [(topic, 0)])}


async def saved(bus, name, text):
    async def there():
        keys = list(await changelog(bus, name))
        return any(text in key for key in keys) and any(b"position/" in key for key in keys)

    await until_async(there, PATIENCE)


async def test_counts_match_the_trackers_after_both_are_killed_under_load(stage, bus):
    chance, fates = random.Random(1), []
    shop, monitor = stage.start(SHOP), stage.monitor("checkout", "--name", "m", "--keep", "5000")
    stage.wait_ready()

    async def load(count):
        first = len(fates)
        fates.extend(chance.choices(FATES, k=count))
        await bus.start_many({f"order-{n}": PlaceOrder(fate=fates[n]) for n in range(first, len(fates))})

    await load(300)
    await saved(bus, "m", b"order-")
    await load(900)
    until(lambda: monitor.counts("checkout")["running"] or sum(monitor.counts("checkout").values()) > 300, PATIENCE)
    shop.restart()
    monitor.restart()
    await load(300)

    expected = dict.fromkeys(["scheduled", "running", "compensating", "partial", "overdue"], 0)
    expected |= {"completed": fates.count("shipped"), "compensated": fates.count("lost")}
    expected |= {"stuck": fates.count("refund fails")}
    until(lambda: monitor.counts("checkout") == expected, PATIENCE, f"{expected}")
    assert await bus.counts("checkout", PATIENCE) == expected
    at_step = {"line": "1.0", "step": "charge", "status": "stuck", "runs": expected["stuck"]}
    assert monitor.read("/api/sagas/checkout")["at_step"] == [at_step]
    assert "The monitor resumes" in monitor.output
    assert monitor.stop() == 0, monitor.output


@contextlib.asynccontextmanager
async def transaction(brokers, id):
    async with AIOKafkaProducer(bootstrap_servers=brokers, transactional_id=id) as producer:
        await producer.begin_transaction()
        yield producer


async def test_no_aborted_or_open_transition_shows(stage, bus, broker, namespace):
    shop, monitor = stage.start(SHOP), stage.monitor("loan")
    stage.wait_ready()
    monitor.wait_deployed()
    await (await bus.start(Apply(), "real")).status(PATIENCE)
    await bus.cancel("loan", "real")
    until(lambda: monitor.counts("loan")["compensated"], PATIENCE)
    shop.kill()
    topic = f"{namespace}.loan.state"
    records = await read_all(bus.connection.log, [(topic, 0), (topic, 1)])
    running, *_, ended = [record.value for record in records if record.key == b"rreal"]

    with monitor.events("/api/progress") as events:
        async with transaction(broker.address, namespace) as tracker:
            await tracker.send_and_wait(topic, running, b"raborted", partition=0)
            await tracker.abort_transaction()
            # As a tracker that is killed leaves it: written, and never ended until its successor starts.
            await tracker.begin_transaction()
            await tracker.send_and_wait(topic, running, b"rabandoned", partition=0)
            async with transaction(broker.address, namespace) as successor:
                await successor.send_and_wait(topic, ended, b"rcommitted", partition=0)
                await successor.commit_transaction()
        assert next(events)[1]["process_id"] == "committed"
    assert {status: count for status, count in monitor.counts("loan").items() if count} == {"compensated": 2}


@pytest.mark.long
async def test_it_keeps_few_ended_runs_and_a_namesake_stands_by_and_takes_over(stage, bus):
    stage.start(SHOP)
    first = stage.monitor("checkout", "--name", "m", "--keep", "5")
    stage.wait_ready()
    second = stage.monitor("checkout", "--name", "m", "--keep", "5")
    until(lambda: "stands by" in first.output + second.output, PATIENCE)
    active, standby = (first, second) if "stands by" in second.output else (second, first)
    assert "give --name" in standby.request("GET", "/api/sagas").json["error"]

    await bus.start_many({f"order-{n}": PlaceOrder(fate="refund fails" if n < 8 else "shipped") for n in range(48)})
    expected = dict.fromkeys(["scheduled", "running", "compensating", "compensated", "partial", "overdue"], 0)
    expected |= {"completed": 5, "stuck": 8}

    def whole(monitor):
        about = monitor.request("GET", "/api/sagas/checkout?seconds=60").json
        return about.get("counts") == expected and about["throughput"]["total"]["completed"] == 40

    until(lambda: whole(active), PATIENCE)
    assert active.read("/api/counts/checkout")["completed"] == 40
    await saved(bus, "m", b"order-")
    assert active.stop() == 0, active.output
    until(lambda: standby.counts("checkout") == expected, PATIENCE)
    await asyncio.to_thread(standby.wait_ready)


async def test_it_creates_no_topic_of_a_saga_and_follows_a_later_one_s_run_until_it_expires(stage, bus, namespace):
    monitor = stage.monitor("reminder", "misspelt", "--name", "m").wait_ready()
    reply = monitor.request("GET", "/api/runs?saga=reminder")
    assert (reply.status, "has never run" in reply.json["error"]) == (404, True)
    topics = [name for name in await bus.connection.log.partition_counts() if name.startswith(namespace)]
    assert topics == [f"{namespace}.monitor.m-progress-changelog"]

    stage.start(SHOP).wait_ready()
    await bus.start(Remind(), "late")
    until(lambda: monitor.counts("reminder")["running"] == 1, PATIENCE)
    with monitor.events("/api/progress?status=compensated") as events:
        await bus.cancel("reminder", "late")
        assert next(events)[1]["process_id"] == "late"
    until(lambda: not any(monitor.counts("reminder").values()), PATIENCE, "the run to expire")


@pytest.mark.long
async def test_it_says_that_it_is_behind_while_kafka_is_down_and_then_goes_on(java, tmp_path):
    with FavouredBroker(tmp_path / "kafka") as kafka, Stage(tmp_path, kafka.address, "outage") as stage:
        stage.start(SHOP)
        monitor = stage.monitor("loan", "--name", "m")
        stage.wait_ready()
        monitor.wait_deployed()
        monitor.begin("loan", "before")
        kafka.kill()
        until(lambda: not monitor.read("/api/status")["live"], PATIENCE)
        kafka.start()
        async with Client(stage.settings) as bus:
            await bus.start(Apply(), "after")
            await saved(bus, "m", b"after")
        until(lambda: (monitor.counts("loan") or {}).get("running") == 2, PATIENCE)
        until(lambda: monitor.read("/api/status")["live"], PATIENCE)
        kafka.kill()


async def test_a_row_that_the_changelog_refuses_is_not_lost(stage, bus, namespace):
    # Room for a position, but not for this run's reason.
    small = TopicSpec(f"{namespace}.monitor.m-progress-changelog", 1, {"max.message.bytes": "800"})
    await bus.connection.log.create([small])
    stage.start(SHOP)
    monitor = stage.monitor("checkout", "--name", "m")
    await bus.start(PlaceOrder(fate="refund fails", note="x" * 900), "wordy")
    until(lambda: "could not save its table" in monitor.output, PATIENCE)
    monitor.restart().wait_ready()
    assert monitor.counts("checkout")["stuck"] == 1
