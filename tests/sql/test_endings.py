"""Whatever ends a handler's transaction, the inbox never records the opposite of what the database holds."""

import contextlib

import pytest
from sqlalchemy import Connection, create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from sagabus import DefinitionError, HandlerError
from sagabus.sql.database import Database
from tests.sql.bank import Short, Take, Taken, async_twin, scalar
from tests.sql.test_conformance import call
from tests.sql.test_inbox import handling
from tests.sql.test_rollback import modes

SPEND = "UPDATE accounts SET cents = cents - 30"
COMMITS = {
    "a statement": lambda db: db.execute(text("COMMIT")),
    "END after a comment": lambda db: db.exec_driver_sql("/* done */ end"),
    "the pool's connection": lambda db: db.connection.commit(),
    "the transaction": lambda db: db.get_transaction().commit(),
}
on_sqlite = pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
on_postgresql = pytest.mark.parametrize("engine", ["postgresql"], indirect=True)


def engines(engine):
    for number, each in enumerate(modes(engine, lambda **options: create_engine(engine.url, **options))):
        yield f"k{number}", each
        each.dispose()


@pytest.mark.parametrize("how", COMMITS)
def test_a_commit_is_prevented_also_after_the_inbox_has_made_one(engine, how):
    def take(command: Take, db: Connection) -> Taken | Short:
        if not command.cents:
            return Taken(left=0)
        db.execute(text(SPEND))
        with contextlib.suppress(Exception if command.cents == 2 else ()):
            COMMITS[how](db)
        return Short()

    for key, each in engines(engine):
        with handling(each, take) as box:
            call(box, 0, f"{key}-first")
            with pytest.raises(HandlerError, match="must not commit"):
                call(box, 1, f"{key}-raises")
            with contextlib.suppress(HandlerError):
                call(box, 2, f"{key}-caught")
            call(box, 0, f"{key}-last")
        assert scalar(engine) == 100


@pytest.mark.parametrize("roll_back", [lambda db: db.execute(text("ROLLBACK")), lambda db: db.connection.rollback()])
def test_success_after_a_rollback_is_an_error(engine, roll_back):
    def take(command: Take, db: Connection) -> Taken:
        db.execute(text(SPEND))
        roll_back(db)
        return Taken(left=70)

    with handling(engine, take) as box, pytest.raises(HandlerError, match=r"rolled back|ended the inbox's"):
        call(box, 30, "k")


def test_a_failure_may_follow_a_rollback(engine):
    def take(command: Take, db: Connection) -> Taken | Short:
        db.execute(text(SPEND))
        db.execute(text("ROLLBACK"))
        return Short()

    with handling(engine, take) as box:
        assert (call(box, 30, "k"), scalar(engine)) == (Short(), 100)


@on_sqlite
@pytest.mark.parametrize("insert", ["INSERT OR ROLLBACK INTO accounts VALUES ('a', 1)", "INSERT INTO shut VALUES (1)"])
def test_an_error_that_rolls_back_is_no_success_when_caught(engine, insert):
    with engine.begin() as db:
        db.execute(text("CREATE TABLE shut (id)"))
        db.execute(text("CREATE TRIGGER t BEFORE INSERT ON shut BEGIN SELECT RAISE(ROLLBACK, 'no'); END"))

    def take(command: Take, db: Connection) -> Taken | Short:
        db.execute(text(SPEND))
        with contextlib.suppress(DBAPIError):
            db.execute(text(insert))
        if command.cents == 2:
            db.connection.cursor().execute(f"{SPEND} - 1")
        return Taken(left=70) if command.cents else Short()

    for key, each in engines(engine):
        with handling(each, take) as box:
            for cents in 1, 2:
                with pytest.raises(HandlerError, match="rolled back under the handler"):
                    call(box, cents, f"{key}-{cents}")
            assert call(box, 0, key) == Short()
        assert scalar(engine) == 100


@on_sqlite
def test_a_script_cannot_commit_and_the_application_still_can(engine):
    def take(command: Take, db: Connection) -> Taken | Short:
        db.connection.executescript(SPEND)
        return Short()

    for key, each in engines(engine):
        with handling(each, take) as box, pytest.raises(HandlerError, match="`executescript` commits too"):
            call(box, 30, key)
        assert scalar(engine) == 100
        with each.begin() as db:
            db.connection.executescript("UPDATE accounts SET cents = 100")


@on_sqlite
@pytest.mark.parametrize("first", [lambda db: None, lambda db: db.exec_driver_sql("BEGIN IMMEDIATE")])
def test_a_handler_may_take_the_lock_itself_and_use_the_drivers_cursor(engine, first):
    def take(command: Take, db: Connection) -> Taken | Short:
        first(db)
        db.connection.cursor().execute(SPEND)
        return Taken(left=70) if command.cents else Short()

    with handling(engine, take) as box:
        assert (call(box, 0, "no"), call(box, 30, "yes"), scalar(engine)) == (Short(), Taken(left=70), 70)


@on_postgresql
@pytest.mark.parametrize(
    ("end", "said", "left"),
    [
        (lambda db: db.execute(text("SELECT 1 / 0")), "transaction is aborted", 100),
        (lambda db: db.execute(text("ROLLBACK AND CHAIN")), "rolled back", 100),
        (lambda db: db.connection.driver_connection.commit(), "may or may not be there", 70),
    ],
)
def test_what_postgresql_ends_is_an_error(engine, end, said, left):
    def take(command: Take, db: Connection) -> Taken | Short:
        db.execute(text(SPEND))
        with contextlib.suppress(DBAPIError):
            end(db)
        return Taken(left=70) if left == 100 else Short()

    with handling(engine, take) as box, pytest.raises(HandlerError, match=said):
        call(box, 30, "k")
    assert scalar(engine) == left


@on_postgresql
def test_only_a_statement_that_commits_is_refused(engine):
    def take(command: Take, db: Connection) -> Taken:
        db.exec_driver_sql("SELECT '; commit', $$; commit$$, CASE WHEN true THEN 1 END -- ; commit")
        db.exec_driver_sql("SAVEPOINT s; ROLLBACK TO s")
        with pytest.raises(DefinitionError):
            db.exec_driver_sql(f"{SPEND}; COMMIT")
        return Taken(left=100)

    with handling(engine, take) as box:
        assert (call(box, 30, "k"), scalar(engine)) == (Taken(left=100), 100)


@pytest.mark.parametrize("how", COMMITS)
async def test_on_an_async_engine(engine, how):
    database = Database(twin := async_twin(engine))
    with pytest.raises(DefinitionError, match="must not commit"):
        async with database.transaction(for_handler=True) as transaction:
            db: AsyncConnection = database.for_handler(transaction.connection)
            await db.execute(text(SPEND))
            await db.run_sync(COMMITS[how])
    async with database.transaction(for_handler=True) as transaction:
        await transaction.commit()
    await twin.dispose()
    assert scalar(engine) == 100
