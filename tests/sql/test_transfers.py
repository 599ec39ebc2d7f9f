"""Money under real signals. `SAGABUS_TEST_TRANSFERS=20000` is the full size."""

import asyncio
import os
import random
import signal
from collections import Counter

import pytest
from sqlalchemy import create_engine, text

from sagabus import Client, Settings
from tests.sql.bank import scalar
from tests.sql.ledger.transfer import ACCOUNTS, OPENING, Balance, Debit, Denied, Moved, Transfer
from tests.sql.test_django import django_variables, manage
from tests.support import until_async
from tests.support.processes import Processes

TRANSFERS = int(os.environ.get("SAGABUS_TEST_TRANSFERS", "600"))
KILLS = 2 + TRANSFERS // 2000
# The transfers that are under way together ask for most of the money, so that some are denied and most are not.
LARGEST = 3 * ACCOUNTS * OPENING * KILLS // TRANSFERS // 2
SAGA, KEYED, STORED, ON_DJANGO = (f"tests.sql.ledger.{name}" for name in ("transfer", "keyed", "stored", "on_django"))


@pytest.fixture
def settings(broker, namespace):
    return Settings(brokers=broker.address, namespace=namespace, partitions=2, session_timeout=3)


@pytest.fixture
def database(postgres):
    engine = create_engine(postgres.new_database().replace(":", "+psycopg:", 1))
    with engine.begin() as db:
        columns = f"id, {OPENING} AS cents, {OPENING} AS lowest"
        db.execute(text(f"CREATE TABLE balances AS SELECT {columns} FROM generate_series(0, {ACCOUNTS - 1}) id"))
        db.execute(text("ALTER TABLE balances ADD PRIMARY KEY (id)"))
    yield engine
    engine.dispose()


def url_of(engine):
    return str(engine.url.set(drivername="postgresql+asyncpg"))


async def transfer_under_kills(bus, tracker, ledgers, halfway=None):
    """Returns the balances that the outcomes call for. Each kill falls while a share of the transfers is under way."""
    chance, expected, statuses = random.Random(5), [OPENING] * ACCOUNTS, Counter()
    for round in range(KILLS):
        victim = tracker if round % 3 == 2 else chance.choice(ledgers)
        transfers = [
            Transfer(
                source=chance.randrange(ACCOUNTS), target=chance.randrange(ACCOUNTS), cents=chance.randint(1, LARGEST)
            )
            for _ in range(round, TRANSFERS, KILLS)
        ]
        await until_async(victim.ready, 120)
        before = victim.metric("sagabus_commit_duration_seconds_count")
        runs = await bus.start_many(transfers)
        ending = asyncio.gather(*(run.result(600) for run in runs))
        if halfway and round == KILLS // 2:
            await halfway(ending)
        while not ending.done() and victim.metric("sagabus_commit_duration_seconds_count") == before:
            await asyncio.sleep(0.01)
        await asyncio.sleep(chance.uniform(0, len(runs) / 10_000))
        statuses["kills in flight"] += not ending.done()
        victim.restart()
        for each, outcome in zip(transfers, await ending, strict=True):
            statuses[outcome.cause.step if outcome.cause else outcome.status] += 1
            assert outcome.status == "completed" or outcome.cause.failure == Denied()
            if outcome.status == "completed":
                expected[each.source] -= each.cents
                expected[each.target] += each.cents
    print(f"{TRANSFERS} transfers, {KILLS} kills: {dict(statuses)}")
    assert set(+statuses) == {"completed", "debit", "credit", "kills in flight"}
    return expected


def check(balances, expected):
    assert sum(each.cents for each in balances) == ACCOUNTS * OPENING
    assert [each.cents for each in balances] == expected
    assert min(each.lowest for each in balances) >= 0


@pytest.mark.timeout(300 + TRANSFERS // 10)
async def test_on_keyed_state(settings, tmp_path):
    with Processes(tmp_path, settings) as processes:
        async with Client(settings) as bus:
            tracker, *ledgers = map(processes.start, (SAGA, KEYED, KEYED))
            expected = await transfer_under_kills(bus, tracker, ledgers)
            check(await asyncio.gather(*(bus.state("ledger", str(n), Balance, 120) for n in range(ACCOUNTS))), expected)


@pytest.mark.timeout(300 + TRANSFERS // 10)
async def test_on_postgresql(settings, database, tmp_path):
    with Processes(tmp_path, settings, DATABASE_URL=url_of(database)) as processes:
        async with Client(settings) as bus:
            tracker, *ledgers = map(processes.start, (SAGA, STORED, STORED))
            expected = await transfer_under_kills(bus, tracker, ledgers)
    with database.connect() as db:
        check(db.execute(text("SELECT cents, lowest FROM balances ORDER BY id")).all(), expected)


@pytest.mark.timeout(300 + TRANSFERS // 10)
async def test_on_django_with_a_restart_of_postgresql(settings, postgres, database, tmp_path):
    async def restart(ending):
        recorded = "SELECT count(*) FROM sagabus_inbox"
        before = scalar(database, recorded)
        await until_async(lambda: scalar(database, recorded) > before, 120, "the ledgers to be at work")
        await asyncio.to_thread(postgres.crash)
        try:
            await until_async(lambda: any("OperationalError" in each.output for each in ledgers), 120)
            assert not ending.done()
        finally:
            await asyncio.to_thread(postgres.start)
        database.dispose()

    variables = django_variables(str(database.url))
    manage(variables, "migrate")
    with Processes(tmp_path, settings, **variables) as processes:
        async with Client(settings) as bus:
            tracker, *ledgers = map(processes.start, (SAGA, ON_DJANGO, ON_DJANGO))
            expected = await transfer_under_kills(bus, tracker, ledgers, restart)
    with database.connect() as db:
        check(db.execute(text("SELECT cents, lowest FROM balances ORDER BY id")).all(), expected)


async def test_an_owner_that_stalls_within_its_transaction(settings, database, tmp_path):
    gate, waiting = tmp_path / "gate", "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with Processes(tmp_path, settings, DATABASE_URL=url_of(database)) as processes:
        async with Client(settings) as bus:
            old = processes.start(STORED, GATE=gate).wait_ready()
            answer = asyncio.create_task(bus.call(Debit(account=1, cents=30), timeout=200))
            await until_async(gate.exists, 60)
            old.signal(signal.SIGSTOP)
            gate.unlink()
            processes.start(STORED)
            await until_async(lambda: scalar(database, waiting), 120, "the new owner to wait for the old one's lock")
            old.signal(signal.SIGCONT)
            assert await answer == Moved()
    assert scalar(database, "SELECT cents FROM balances WHERE id = 1") == OPENING - 30
