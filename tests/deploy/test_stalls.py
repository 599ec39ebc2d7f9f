"""Real processes stall side by side, and a real Prometheus with the shipped rules says which and how."""

import asyncio
import contextlib
import resource

import pytest
from sqlalchemy import create_engine, insert

from sagabus.broker import HOST
from sagabus.sql import SqlOutbox, metadata
from sagabus.sql.tables import outbox as outbox_table
from tests.deploy.prometheus import prometheus
from tests.deploy.stalling import DO, Noted
from tests.kafka.services import FOLDER
from tests.kafka.stage import PATIENCE, Stage
from tests.support import until_async
from tests.support.quotas import quota

# The services of each process, which goes by the name of the first.
PROCESSES = [
    "healthy fine healthy-outbox",
    "blocked lost",
    "choppy",
    "hung held-outbox unopened",
    "fatal",
    "crashing",
    "frozen",
    "starved",
    "diskless",
    "gone",
]
EXPECTED = {
    ("SagabusLoopBlocked", "blocked"),
    ("SagabusRunsStuck", "lost"),
    ("SagabusDeadLetters", "hung"),  # the command of "lost", for which it has no handler
    ("SagabusLoopBlocked", "choppy"),
    ("SagabusHandlersSlow", "choppy"),
    ("SagabusHandlersSlow", "hung"),
    ("SagabusOutboxRowsHeld", "held-outbox"),
    ("SagabusWorkerNotReady", "unopened"),
    ("SagabusProcessRestarting", "fatal"),
    ("SagabusProcessRestarting", "crashing"),
    ("SagabusProcessFrozen", "frozen"),
    ("SagabusPartitionStalled", "starved"),
    ("SagabusPartitionStalled", "diskless"),
    ("SagabusServiceDown", "gone"),
}
DYING = "fatal", "crashing"
# These processes are away, or taking their partition back, for what the rules see as minutes.
POSSIBLE = {
    (alert, name)
    for alert in ("SagabusServiceDown", "SagabusPartitionStalled", "SagabusWorkerNotReady")
    for name in (*DYING, "frozen")
}
# Between two calls that hold the GIL, a scrape may get through.
POSSIBLE |= {("SagabusHandlersSlow", "frozen"), ("SagabusLoopBlocked", "frozen")}

pytestmark = pytest.mark.timeout(900)


def database(folder, name):
    engine = create_engine(f"sqlite:///{folder}/{name}.db")
    metadata.create_all(engine)
    return engine


def publish(outbox, engine, **damage):
    with engine.begin() as db:
        db.execute(insert(outbox_table), [SqlOutbox(outbox, engine).publish(Noted(), "key").compile().params | damage])


@pytest.mark.long
async def test_each_stall_fires_its_own_alert_and_a_healthy_process_fires_none(
    broker, namespace, tmp_path, monkeypatch
):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    async with Stage(broker.address, namespace, tmp_path, partitions=1) as stage:
        bus, processes, databases = stage.bus, {}, {}
        for services in PROCESSES:
            name = services.split()[0]
            databases[name] = database(tmp_path, name)
            stage.callback(databases[name].dispose)
            processes[name] = stage.processes.start(
                "tests.deploy.stalling", TEST_SERVICES=services, TEST_DATABASE=databases[name].url
            )
        names = {f"{HOST}:{process.port}": name for name, process in processes.items()}
        # First, since a call counts as slow only after 30 s.
        await until_async(lambda: processes["hung"].metric("sagabus_ready") == 2, PATIENCE)
        await bus.send(DO["hung"]())
        for name in processes.keys() - {"hung"}:
            await until_async(processes[name].ready, PATIENCE)
        await bus.start(DO["lost"]())
        await until_async(lambda: processes["blocked"].metric("sagabus_runs", status="stuck"), PATIENCE)
        ask = stage.enter_context(prometheus(tmp_path, [process.port for process in processes.values()], minute=4))

        publish("held-outbox", databases["hung"], headers="{")
        processes["gone"].kill()
        # A running partition writes to its folder only now and then, but one that starts always does.
        resource.prlimit(processes["diskless"].restart().pid, resource.RLIMIT_FSIZE, (0, 0))
        await stage.enter_async_context(quota(broker.address, f"{namespace}.starved", consumer_byte_rate=1))
        for name in "blocked", "choppy", "fatal", "frozen", "diskless":
            await bus.send(DO[name]())
        await bus.start(DO["crashing"]())
        await bus.send(DO["starved"](padding="x" * 1000))

        def firing(query):
            labels = (each["metric"] for each in ask("query", query=query)["result"])
            subjects = "service", "saga", "participant"
            return {
                (each["alertname"], next(filter(None, map(each.get, subjects)), None) or names[each["instance"]])
                for each in labels
            }

        async def all_fire():
            nonlocal last_seen
            for name in DYING:
                if not processes[name].running:
                    processes[name].start()
            publish("healthy-outbox", databases["healthy"])
            runs = await asyncio.gather(*(bus.start(DO["fine"]()) for _ in range(5)))
            assert {(await run.result(PATIENCE)).status for run in runs} == {"completed"}
            last_seen = firing('ALERTS{alertstate="firing"}') - POSSIBLE
            return last_seen == EXPECTED

        last_seen = set()
        # The comparison below says which alerts differ, and a timeout does not.
        with contextlib.suppress(AssertionError):
            await until_async(all_fire, 3 * PATIENCE)
        assert last_seen == EXPECTED
        ever = firing('last_over_time(ALERTS{alertstate="firing"}[1h])')
        assert [alert for alert in ever if alert[1] in PROCESSES[0].split()] == []

        def labels_of(query, label):
            return {
                names[each["metric"]["instance"]]: each["metric"][label] for each in ask("query", query=query)["result"]
            }

        # Over time, since on a busy machine the latest scrape may have failed.
        reasons = labels_of("topk by (instance) (1, count_over_time(sagabus_partition_stalled[1h]))", "reason")
        assert (reasons["starved"], reasons["diskless"]) == ("fetching", "restarting")
        holders = labels_of("topk by (instance) (1, last_over_time(sagabus_loop_held_seconds_total[1h]))", "holder")
        assert (holders["blocked"], holders["choppy"]) == ("blocked.do", "choppy.do")
