"""A failure or an error leaves no write behind, however it was made and whatever the engine's mode."""

import pytest
from sqlalchemy import Connection, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from sagabus import HandlerError, Participant, Retry
from sagabus.sql import SqlInbox
from tests.kafka.services import FOLDER
from tests.kafka.stage import Stage
from tests.sql.bank import TAKE, Account, Short, Take, Taken, async_twin, scalar
from tests.sql.test_conformance import call
from tests.sql.test_inbox import handling

WITH = text(
    "WITH chosen AS (SELECT 'a' AS id) UPDATE accounts SET cents = cents - :cents WHERE id IN (SELECT id FROM chosen)"
)
LEFT = text("SELECT cents FROM accounts")
ERRS = 13


def in_a_savepoint(db, cents):
    with db.begin_nested():
        db.execute(TAKE, {"cents": cents}).all()


def after_a_savepoint_was_rolled_back(db, cents):
    savepoint = db.begin_nested()
    db.execute(TAKE, {"cents": 1}).all()
    savepoint.rollback()
    db.execute(TAKE, {"cents": cents}).all()


def with_a_common_table(db, cents):
    db.execute(WITH, {"cents": cents})


def through_the_orm(db, cents):
    session = db if isinstance(db, Session) else Session(db, join_transaction_mode="create_savepoint")
    session.get(Account, "a").cents -= cents
    session.commit()


WRITES = [in_a_savepoint, after_a_savepoint_was_rolled_back, with_a_common_table, through_the_orm]


def spend(db, write, cents):
    write(db, cents)
    if cents == ERRS:
        raise OSError("down")
    return Short() if (left := db.scalar(LEFT)) < 0 else Taken(left=left)


def begins_by_itself(engine):
    """The recipe of SQLAlchemy's manual."""
    event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    event.listen(engine, "begin", lambda db: db.exec_driver_sql("BEGIN"))


def modes(engine, make):
    yield make()
    if engine.dialect.name == "sqlite":
        yield make(isolation_level="AUTOCOMMIT")
        yield make(connect_args={"isolation_level": None})
        listening = make()
        begins_by_itself(getattr(listening, "sync_engine", listening))
        yield listening


@pytest.mark.parametrize("kind", [Connection, Session])
@pytest.mark.parametrize("write", WRITES)
def test_on_a_plain_engine(engine, write, kind):
    def take(command: Take, db: kind) -> Taken | Short:
        return spend(db, write, command.cents)

    for number, each in enumerate(modes(engine, lambda **options: create_engine(engine.url, **options)), 1):
        with handling(each, take) as box:
            assert call(box, 500, f"fails-{number}") == Short()
            with pytest.raises(HandlerError, match="down"):
                call(box, ERRS, f"errs-{number}")
            assert call(box, 10, f"succeeds-{number}") == Taken(left=100 - 10 * number)
        assert scalar(engine) == 100 - 10 * number
        each.dispose()


@pytest.mark.parametrize("kind", [AsyncConnection, AsyncSession])
async def test_on_an_async_engine(engine, kind, broker, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))

    async def take(command: Take, db: kind) -> Taken | Short:
        return await db.run_sync(spend, WRITES[int(command.account)], command.cents)

    left = 100
    for number, each in enumerate(modes(engine, lambda **options: async_twin(engine, **options))):
        till = Participant("till", inbox=SqlInbox(each), retry=Retry.none())
        till.handle(take)
        async with Stage(broker.address, f"{namespace}-{number}", tmp_path, partitions=1) as stage:
            await stage.start(till, disk=str(number))
            bus = stage.bus
            for account in map(str, range(len(WRITES))):
                assert await bus.call(Take(cents=500, account=account)) == Short()
                with pytest.raises(HandlerError, match="down"):
                    await bus.call(Take(cents=ERRS, account=account))
                assert await bus.call(Take(cents=1, account=account)) == Taken(left=(left := left - 1))
        assert scalar(engine) == left
        await each.dispose()
