"""A process that freezes within the inbox's transaction does not keep its locks for ever."""

import threading

import pytest
from sqlalchemy import Connection, create_engine, text

from sagabus import App, Client, Command, Event, HandlerError, Participant, Retry, Settings
from sagabus.sql import SqlInbox
from sagabus.transactional import endings as limits
from tests.sql.bank import TAKE, Take, Taken, scalar

on_postgresql = pytest.mark.parametrize("engine", ["postgresql"], indirect=True)
SHOW = text("SHOW idle_in_transaction_session_timeout")


class Shown(Event, type="till.shown"):
    limit: str


class Show(Command[Shown], type="till.show"): ...


@on_postgresql
@pytest.mark.parametrize(("options", "inside", "outside"), [("", "1min", "0"), ("=5min", "5min", "5min")])
def test_the_limit_is_the_inboxs_alone_and_yields_to_the_operators(sandbox, engine, options, inside, outside):
    given = {"options": f"-c idle_in_transaction_session_timeout{options}"} if options else {}
    used = create_engine(engine.url, connect_args=given, pool_size=1)
    till = Participant("till", inbox=SqlInbox(used))

    @till.handle
    def show(command: Show, db: Connection) -> Shown:
        return Shown(limit=db.scalar(SHOW))

    box = sandbox(till)
    assert [box.wait(box.client.call(Show())).limit for _ in range(2)] == [inside] * 2
    with used.connect() as db:
        assert db.scalar(SHOW) == outside
    used.dispose()


@on_postgresql
async def test_another_writer_gets_the_row_of_a_frozen_handler(engine, broker, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_LIMIT", "300ms")
    till = Participant("till", inbox=SqlInbox(engine), retry=Retry.none())

    def write():
        with engine.begin() as db:
            db.execute(TAKE, {"cents": 1})

    @till.handle
    def take(command: Take, db: Connection) -> Taken:
        left = db.scalar(TAKE, {"cents": command.cents})
        other = threading.Thread(target=write, daemon=True)
        other.start()
        other.join(60)
        return Taken(left=left)

    settings = Settings(brokers=broker.address, namespace=namespace, partitions=1, state_dir=tmp_path)
    async with App(till, settings=settings), Client(settings) as bus:
        with pytest.raises(HandlerError, match="idle-in-transaction"):
            await bus.call(Take(cents=30))
    assert scalar(engine) == 99
