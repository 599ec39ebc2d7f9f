"""REPARTITION_RUNS sets the runs in flight during the move from 4 to 12 partitions."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from sagabus import App, Client, NotFound, Refused, Settings, Unavailable
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.admin import KafkaAdmin
from sagabus.repartition import repartition
from tests.repartition.services import Abort, Account, Count, Decline, Go, Note, Open, audit, bank, deal
from tests.support import kcat, until_async
from tests.support.processes import Processes

RUNS = int(os.environ.get("REPARTITION_RUNS", "400"))
PATIENCE = 120 + RUNS / 100
ACCOUNTS = [f"account-{number}" for number in range(10)]


class Interrupted(Exception): ...


@pytest.fixture
def settings(broker, namespace, tmp_path):
    return Settings(brokers=broker.address, namespace=namespace, state_dir=tmp_path / "state", session_timeout=3)


@pytest.fixture
async def admin(settings):
    with contextlib.closing(KafkaAdmin(settings)) as admin:
        yield admin


def app(settings, *services, partitions=None):
    return App(*services or (deal, bank, audit), settings=settings.model_copy(update={"partitions": partitions}))


@contextlib.asynccontextmanager
async def apart(settings):
    """In a process of their own, where working off a backlog cannot starve the test's client."""
    with Processes(settings.state_dir.parent, settings, SAGABUS_STATE_DIR=settings.state_dir) as processes:
        processes.start("tests.repartition.services")
        yield


def read(settings, topic):
    lines = kcat(settings.brokers, "-C", "-J", "-e", "-q", "-t", f"{settings.namespace}.{topic}").splitlines()
    records = [{"headers": []} | json.loads(line) for line in lines]
    return [each | {"headers": dict(zip(each["headers"][::2], each["headers"][1::2], strict=True))} for each in records]


async def counts(settings):
    log = KafkaLog(settings)
    found = await log.partition_counts()
    await log.close()
    return {n for name, n in found.items() if name.startswith(f"{settings.namespace}.") and not name.endswith(".meta")}


async def start(settings, numbers, rest=0.0):
    async with Client(settings) as bus:
        await bus.start_many({f"run-{n}": Open(account=ACCOUNTS[n % 10], rest=rest) for n in numbers})


async def notes(settings, numbers, **fields):
    async with Client(settings) as bus:
        for number in numbers:
            await asyncio.gather(*(bus.send(Note(account=each, number=number, **fields)) for each in ACCOUNTS))


async def states(settings, participant, model):
    async with Client(settings) as bus:
        return await asyncio.gather(*(bus.state(participant, each, model, PATIENCE) for each in ACCOUNTS))


async def until_total(settings, participant, model, field, total):
    async def reached():
        values = [getattr(state, field) for state in await states(settings, participant, model)]
        await asyncio.sleep(0.2)
        return sum(len(value) if isinstance(value, list) else value for value in values) >= total

    await until_async(reached, PATIENCE, f"{field} to reach {total}")


async def put_in_flight(settings, runs, partitions):
    """A quarter each: waiting and audited; asleep and not audited; with a command unread; with the start unread."""
    quarter = runs // 4
    async with app(settings, partitions=partitions):
        await start(settings, range(quarter))
        await until_total(settings, "audit", Count, "events", quarter)
    async with app(settings, deal, bank):
        await start(settings, range(quarter, 2 * quarter), rest=4)
        await notes(settings, range(3))
        await until_total(settings, "bank", Account, "balance", 2 * quarter)
    async with app(settings, deal), Client(settings) as bus:
        await start(settings, range(2 * quarter, 3 * quarter))

        async def started():
            return (await bus.counts("deal", PATIENCE))["running"] == 3 * quarter

        await until_async(started, PATIENCE)
    await start(settings, range(3 * quarter, runs))
    await notes(settings, range(3, 6))


async def finish(settings, runs):
    """Ends every run, a third by a rollback, and checks that each thing happened once and in order."""
    await notes(settings, range(6, 9))
    aborted = len(range(0, runs, 3))
    async with Client(settings) as bus:
        for first in range(0, runs, 5000):
            numbers = range(first, min(first + 5000, runs))
            await asyncio.gather(*(bus.signal("deal", f"run-{n}", Go() if n % 3 else Abort()) for n in numbers))
    async with apart(settings), Client(settings) as bus:

        async def ended():
            found = await bus.counts("deal", PATIENCE)
            await asyncio.sleep(0.2)
            return found["completed"] + found["compensated"] >= runs and found

        found = await until_async(ended, PATIENCE)
        assert (found["completed"], found["compensated"], found["running"]) == (runs - aborted, aborted, 0)
        await until_total(settings, "audit", Count, "events", runs)
        await until_total(settings, "bank", Account, "notes", 90)
        kept = Counter(ACCOUNTS[n % 10] for n in range(runs) if n % 3)
        expected = [Account(balance=kept[each], notes=list(range(9))) for each in ACCOUNTS]
        assert await states(settings, "bank", Account) == expected
        assert await states(settings, "audit", Count) == [Count(events=runs // 10)] * 10
    endings = [each["key"] for each in read(settings, "deal.events") if each["headers"]["ce_type"] != "sagabus.started"]
    assert sorted(endings) == sorted(f"run-{n}" for n in range(runs))


@pytest.mark.timeout(10 * PATIENCE)
@pytest.mark.long
async def test_4_to_12_partitions_loses_nothing_though_the_command_is_killed(settings):
    await put_in_flight(settings, RUNS, partitions=4)
    command = [sys.executable, "-m", "sagabus", "repartition", "12", "--json"]
    command += ["--brokers", settings.brokers, "--namespace", settings.namespace]
    for last_words in "Copied", "Every topic":
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert any(line.startswith(last_words) for line in process.stderr)
            process.kill()
    moved = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert moved["services"] == ["audit", "bank", "deal"]
    assert moved["rows"] > RUNS
    assert moved["records"] >= 3 * RUNS // 4
    assert await counts(settings) == {12}
    await finish(settings, RUNS)
    assert [read(settings, f"{service}.dead") for service in moved["services"]] == [[], [], []]
    assert (await repartition(settings, 12)).services == []


@pytest.mark.parametrize(("before", "after"), [pytest.param(2, 3, marks=pytest.mark.long), (3, 2)])
async def test_it_is_interrupted_after_every_step_and_workers_refuse_meanwhile(settings, admin, before, after):
    await put_in_flight(settings, 40, before)
    state = f"{settings.namespace}.bank.state"
    config = (await admin.layouts([state]))[state].config | {"segment.ms": "1234567"}
    await admin.configure({state: config})
    seen = set()

    def stop_at_news(line):
        if line not in seen:
            seen.add(line)
            raise Interrupted(line)

    while True:
        try:
            await repartition(settings, after, drop_history=True, report=stop_at_news)
            break
        except Interrupted as step:
            if str(step).startswith(("Workers are shut", "Deleted", "Wrote")):
                with pytest.raises(Refused, match="sagabus repartition"):
                    await app(settings, bank).run()
                with pytest.raises(Refused, match=f"`sagabus repartition {after}` first"):
                    await repartition(settings, 7)
    assert len(seen) == 9
    assert await counts(settings) == {after}
    assert (await admin.layouts([state]))[state].config == config
    await finish(settings, 40)


async def test_partitions_added_by_hand_keep_each_keys_order(settings, admin):
    await put_in_flight(settings, 40, partitions=2)
    await admin.grow([f"{settings.namespace}.bank.commands"], 3)
    topic = ["-P", "-K:", "-X", "partitioner=murmur2", "-t", f"{settings.namespace}.bank.commands"]
    lines = "".join(f'{each}:{{"account":"{each}","number":-1}}\n' for each in ACCOUNTS)
    kcat(settings.brokers, *topic, "-H", "ce_type=bank.note", stdin=lines)
    with pytest.raises(Refused, match="sagabus repartition"):
        await app(settings, bank).run()
    await repartition(settings, 3)
    await notes(settings, [6])
    async with app(settings, bank):
        await until_total(settings, "bank", Account, "notes", 80)
        assert [each.notes for each in await states(settings, "bank", Account)] == [[0, 1, 2, 3, 4, 5, -1, 6]] * 10


async def test_queued_delayed_and_suspect_commands_and_recorded_answers_are_carried(settings, tmp_path):
    with Processes(tmp_path, settings, SAGABUS_PARTITIONS=1, HOLD_SLOW_NOTES=1) as processes:
        processes.start("tests.repartition.services").wait_ready()
        async with Client(settings) as bus:
            await bus.call(Note(account=ACCOUNTS[0], number=0), "once", idempotency_key="once")
            await bus.send(Note(account=ACCOUNTS[0], number=1, slow=True))
            await bus.send(Note(account=ACCOUNTS[0], number=2))
            await bus.send(Note(account=ACCOUNTS[1], number=3), delay=8)
            await bus.call(Decline(), "before")  # its commit has passed the others
    async with Client(settings) as bus:
        await bus.send(Decline(), "unread")
        await bus.send(Note(account=ACCOUNTS[0], number=0), "once", idempotency_key="once")
    await repartition(settings, 2)
    async with app(settings, bank):
        await until_total(settings, "bank", Account, "notes", 4)
        assert [each.notes for each in await states(settings, "bank", Account)][:2] == [[0, 1, 2], [3]]
        await until_async(lambda: any(each["key"] == "unread" for each in read(settings, "bank.events")), PATIENCE)
    outcomes = {each["key"]: each["headers"]["ce_outcome"] for each in read(settings, "bank.events")}
    assert (outcomes["before"], outcomes["unread"]) == ("failure", "uncertain")


async def test_a_service_that_never_ran_keeps_its_input_and_where_each_record_came_from(settings):
    await notes(settings.model_copy(update={"partitions": 1}), range(3))
    kcat(settings.brokers, "-P", "-t", f"{settings.namespace}.bank.commands", stdin="nonsense\n")
    timestamp = read(settings, "bank.commands")[-1]["ts"]
    await repartition(settings, 2)
    await repartition(settings, 3)
    async with app(settings, bank):
        await until_total(settings, "bank", Account, "notes", 30)
        assert [each.notes for each in await states(settings, "bank", Account)] == [[0, 1, 2]] * 10
        (letter,) = await until_async(lambda: read(settings, "bank.dead"), PATIENCE)
    assert letter["headers"]["sagabus_origin"] == f"{settings.namespace}.bank.commands 0 30 {timestamp}"
    await repartition(settings, 1, drop_history=True)
    first_place = {"sagabus_letter": f"{letter['partition']}-{letter['offset']}-{letter['ts']}"}
    assert [(each["payload"], each["headers"]) for each in read(settings, "bank.dead")] == [
        ("nonsense", letter["headers"] | first_place)
    ]


async def test_it_refuses_what_is_unsafe_and_changes_nothing(settings):
    with pytest.raises(NotFound, match="no services"):
        await repartition(settings, 3)
    async with app(settings, bank, partitions=2):
        with pytest.raises(Refused, match="Workers of bank are running"):
            await repartition(settings, 3)
    with pytest.raises(Refused, match="--drop-history"):
        await repartition(settings, 1)
    async with app(settings, bank):
        assert await counts(settings) == {2}


async def test_a_client_is_refused_by_a_topic_that_is_about_to_be_deleted(settings):
    await notes(settings.model_copy(update={"partitions": 2}), [0])

    def stop_when_sealed(line):
        if line.startswith("Copied"):
            raise Interrupted

    with pytest.raises(Interrupted):
        await repartition(settings, 1, drop_history=True, report=stop_when_sealed)
    async with Client(settings) as bus:
        with pytest.raises(Unavailable):
            await bus.send(Note(account=ACCOUNTS[0], number=1))
