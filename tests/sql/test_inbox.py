"""What is particular to the inbox on SQLAlchemy."""

import pytest
from sqlalchemy import Connection, create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from sagabus import DefinitionError, Fail, HandlerError, Participant, Retry
from sagabus.sql import SqlInbox
from sagabus.testing import Sandbox
from tests.sql.bank import TAKE, Account, Buy, Short, Take, Taken, buying, scalar
from tests.sql.stores import SqlStore
from tests.sql.test_conformance import call, till


def handling(engine, function):
    made = Participant("till", inbox=SqlInbox(engine), retry=Retry.none())
    made.handle(function)
    return Sandbox(made)


def test_a_failure_may_follow_a_violated_constraint(engine):
    def take(command: Take, db: Session):
        db.add(Account(id="a", cents=1))
        try:
            db.flush()
        except Exception:
            raise Fail("It exists.") from None

    with handling(engine, take) as box, pytest.raises(Fail, match="exists"):
        call(box, 1, "k")


@pytest.mark.parametrize(("cents", "left"), [(30, 70), (130, 100)])
@pytest.mark.parametrize("commits", [False, True])
def test_a_session_commits_only_with_the_answer(engine, commits, cents, left):
    def take(command: Take, db: Session):
        account = db.get(Account, "a")
        account.cents -= command.cents
        if commits:
            db.commit()
        return Short() if account.cents < 0 else Taken(left=account.cents)

    with handling(engine, take) as box:
        call(box, cents, "k")
    assert scalar(engine) == left


@pytest.mark.parametrize(("method", "said"), [("commit", "must not commit"), ("rollback", "rolled back")])
def test_a_handler_cannot_end_the_transaction(engine, method, said):
    def take(command: Take, db: Connection):
        db.execute(TAKE, {"cents": 1})
        getattr(db, method)()
        db.execute(TAKE, {"cents": 1})
        return Taken(left=0)

    with handling(engine, take) as box, pytest.raises(HandlerError, match=said):
        call(box, 1, "k")
    assert scalar(engine) == 100


def test_a_database_that_is_down_means_retries(postgres):
    engine = create_engine(postgres.new_database().replace(":", "+psycopg:", 1))
    with engine.begin() as db:
        db.execute(text("CREATE TABLE accounts AS SELECT 'a' AS id, 100 AS cents"))
    postgres.crash()
    with Sandbox(buying(Retry.constant(100)), till(SqlStore(engine))) as box:
        try:
            run = box.start(Buy(cents=30))
            box.advance(3.5)
            assert box.status(run).status == "running" and len(box.sent(Take)) > 2 and not box.sent(Short)
        finally:
            postgres.start()
        assert box.result(run).status == "completed"
    assert scalar(engine) == 70
    engine.dispose()


def test_autocommit_is_refused(postgres):
    engine = create_engine(postgres.new_database().replace(":", "+psycopg:", 1), isolation_level="AUTOCOMMIT")
    with Sandbox(till(SqlStore(engine))) as box, pytest.raises(HandlerError, match="AUTOCOMMIT"):
        call(box, 30, "k")
    engine.dispose()


def test_the_wrong_kind_of_transaction_is_refused_at_start_up():
    async def take(command: Take, db: AsyncSession): ...

    with pytest.raises(DefinitionError, match="Ask for Connection or Session"):
        handling(create_engine("sqlite://"), take)


def test_a_failure_does_not_count_if_the_connection_was_lost(postgres):
    def take(command: Take, db: Connection):
        try:
            db.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
        except Exception:
            return Short()

    engine = create_engine(postgres.new_database().replace(":", "+psycopg:", 1))
    with handling(engine, take) as box, pytest.raises(HandlerError, match="was lost under the handler"):
        call(box, 30, "k")
    engine.dispose()
