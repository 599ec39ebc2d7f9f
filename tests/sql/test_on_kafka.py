"""Async engines, bursts and the outbox, on a real broker."""

import asyncio
import random

import pytest
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from sagabus import App, BadInput, Client, Participant, Retry, Settings
from sagabus.log.reading import read_all
from sagabus.sql import SqlInbox, SqlOutbox, metadata
from sagabus.worker.store import MemoryStores
from tests.sql.bank import TAKE, Account, Buy, Noted, Short, Take, Taken, async_twin, buying, scalar
from tests.support import until_async
from tests.support.processes import Processes


@pytest.fixture
def settings(broker, namespace, tmp_path):
    return Settings(brokers=broker.address, namespace=namespace, partitions=1, state_dir=tmp_path)


async def on_connection(command: Take, db: AsyncConnection):
    left = await db.scalar(TAKE, {"cents": command.cents})
    return Short() if left < 0 else Taken(left=left)


async def on_session(command: Take, db: AsyncSession):
    account = await db.get(Account, "a", with_for_update=True)
    account.cents -= command.cents
    return Short() if account.cents < 0 else Taken(left=account.cents)


def in_thread(command: Take, db: Connection):
    left = db.scalar(TAKE, {"cents": command.cents})
    return Short() if left < 0 else Taken(left=left)


@pytest.mark.parametrize("handler", [on_connection, on_session, in_thread])
async def test_a_burst_waits_for_a_small_pool_without_timing_out(engine, settings, handler):
    pool = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 2}
    used = create_engine(engine.url, **pool) if handler is in_thread else async_twin(engine, **pool)
    till = Participant("till", inbox=SqlInbox(used), retry=Retry.none())
    till.handle(handler)
    async with App(till, settings=settings), Client(settings) as bus:
        answers = await asyncio.gather(*(bus.call(Take(cents=1, account=str(n))) for n in range(120)))
    assert sorted(each.left for each in answers if each != Short()) == list(range(100))
    assert scalar(engine) == 0
    used.dispose() if handler is in_thread else await used.dispose()


async def test_a_run_starts_only_if_its_transaction_commits(engine, settings):
    twin = async_twin(engine)
    outbox, till = SqlOutbox("shop", twin), Participant("till", inbox=SqlInbox(twin))
    till.handle(on_connection)
    metadata.create_all(engine)
    with Session(engine) as db:
        db.execute(outbox.start(Buy(cents=1), "rolled-back"))
        db.rollback()
        db.execute(outbox.start(Buy(cents=10), "plain"))
        db.commit()
    async with twin.begin() as db:
        await db.execute(outbox.start(Buy(cents=20), "async"))
    async with App(outbox, till, buying(), settings=settings), Client(settings) as bus:

        async def completed():
            return (await bus.counts("buy", 60))["completed"] == 2

        await until_async(completed, 60)
        assert [run.process_id async for run in bus.runs("buy")] == ["async", "plain"]
        await until_async(lambda: scalar(engine, "SELECT count(*) FROM sagabus_outbox") == 0)
    assert scalar(engine) == 70
    await twin.dispose()


async def test_relays_that_come_and_go_write_each_row_once_and_in_order(engine, settings):
    metadata.create_all(engine)
    outbox, chance, count = SqlOutbox("shop", engine), random.Random(5), 900
    with engine.begin() as db:
        for number in range(count):
            db.execute(outbox.publish(Noted(number=number), f"key-{chance.randrange(5)}"))
    refused = []

    def cannot_delete(db, cursor, statement, *_):
        if statement.startswith("DELETE"):
            refused.append(statement)
            raise ConnectionResetError

    def relay():
        return App(SqlOutbox("shop", engine), settings=settings, stores=MemoryStores())

    event.listen(engine, "before_cursor_execute", cannot_delete)
    async with relay():
        await until_async(lambda: refused)
    event.remove(engine, "before_cursor_execute", cannot_delete)
    async with relay(), relay(), Client(settings) as bus:
        await until_async(lambda: scalar(engine, "SELECT count(*) FROM sagabus_outbox") == 0, 60)
        records = await read_all(bus.connection.log, [(f"{settings.namespace}.till.events", 0)])
    assert [Noted.model_validate_json(record.value).number for record in records] == list(range(count))


def test_bad_input_is_refused_before_it_is_stored():
    outbox = SqlOutbox("shop", create_engine("sqlite://"))
    with pytest.raises(BadInput, match="is an event"):
        outbox.send(Noted())
    with pytest.raises(BadInput, match="over the limit"):
        outbox.start(Buy(cents=1), "x" * 600)


async def test_sagabus_run_finds_an_outbox(settings, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    metadata.create_all(engine)
    with engine.begin() as db:
        db.execute(SqlOutbox("shop", engine).publish(Noted(number=7), "p"))
    engine.dispose()
    (tmp_path / "shop.py").write_text(
        "import sqlalchemy, sagabus.sql\n"
        "outbox = sagabus.sql.SqlOutbox('shop', sqlalchemy.create_engine('sqlite:///shop.db'))\n"
    )
    with Processes(tmp_path, settings.model_copy(update={"partitions": 3})) as processes:
        process = processes.start("shop", cwd=tmp_path).wait_ready()
        async with Client(settings, partitions=3) as bus, bus.subscribe(Noted, from_start=True) as events:
            assert (await anext(events)).event == Noted(number=7)
        assert process.stop() == 0
