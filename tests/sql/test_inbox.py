"""Real databases under a sandbox. A second sandbox on the same database is an owner that Kafka has told nothing."""

from datetime import timedelta

import pytest
from pydantic import BaseModel
from sqlalchemy import Connection, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from sagabus import Context, DefinitionError, Fail, HandlerError, Participant, Retry
from sagabus.sql import SqlInbox
from sagabus.testing import Sandbox
from tests.sql.bank import TAKE, Account, Buy, GiveBack, Noted, Short, Take, Taken, buying, scalar


class Tally(BaseModel):
    taken: int = 0


def till(engine, state=None, **options):
    made = Participant("till", inbox=SqlInbox(engine), state=state, **{"retry": Retry.none(), **options})

    @made.handle(atomic=True)
    def take(command: Take, db: Connection, ctx: Context) -> Taken | Short:
        left = db.scalar(TAKE, {"cents": command.cents})
        if state:
            ctx.state.taken += command.cents
        if left < 0:
            return Short()
        ctx.emit(Noted(number=left))
        return Taken(left=left)

    @made.handle
    def give_back(command: GiveBack, taken: Taken, db: Connection, ctx: Context) -> None:
        db.execute(TAKE, {"cents": -command.cents})
        if state:
            ctx.state.taken -= command.cents

    return made


def handling(engine, function):
    made = Participant("till", inbox=SqlInbox(engine), retry=Retry.none())
    made.handle(function)
    return Sandbox(made)


def call(box, cents, key):
    return box.wait(box.client.call(Take(cents=cents), idempotency_key=key))


def write(box, type_name, id, **headers):
    named = {"type": type_name, "transactionid": id, "processid": "p", **headers}
    box.write("sagabus.till.commands", b"a", b'{"cents": 30}', [(f"ce_{n}", v.encode()) for n, v in named.items()])
    box.advance()


def lose_reply_to_commit(engine, monkeypatch):
    """That of the first transaction which changes an account."""
    real, changed = engine.dialect.do_commit, []
    event.listen(engine, "after_execute", lambda db, statement, *_: statement is TAKE and changed.append(True))

    def commit(connection):
        real(connection)
        if changed:
            monkeypatch.undo()
            raise ConnectionResetError("the reply was lost")

    monkeypatch.setattr(engine.dialect, "do_commit", commit)


def test_a_second_owner_gets_the_stored_answer_events_and_state(engine):
    for _ in range(2):
        with Sandbox(till(engine, Tally)) as box:
            assert call(box, 30, "k") == Taken(left=70)
            assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
            assert box.wait(box.client.state("till", "a", Tally)).taken == 30
    assert scalar(engine) == 70


def test_a_second_owner_that_runs_the_handler_cannot_commit_it(engine):
    for _ in range(2):
        with Sandbox(till(engine)) as box:
            assert call(box, 30, "k") == Taken(left=70)
            assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
    assert scalar(engine) == 70


def test_a_failure_is_rolled_back_and_recorded(engine):
    with Sandbox(till(engine, Tally)) as box:
        assert call(box, 130, "k") == Short()
        assert box.wait(box.client.state("till", "a", Tally)).taken == 0
    assert scalar(engine) == 100
    with Sandbox(till(engine)) as box:
        assert call(box, -100, "deposit") == Taken(left=200)
        assert call(box, 130, "k") == Short()


def test_an_error_is_rolled_back_and_not_recorded(engine):
    def take(command: Take, db: Connection):
        db.execute(TAKE, {"cents": 1})
        raise ValueError("oops")

    with handling(engine, take) as box, pytest.raises(HandlerError, match="oops"):
        call(box, 30, "k")
    with Sandbox(till(engine)) as box:
        assert call(box, 30, "k") == Taken(left=70)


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


def test_a_lost_reply_to_a_commit_does_not_repeat_the_effect(engine, monkeypatch):
    lose_reply_to_commit(engine, monkeypatch)
    with Sandbox(buying(Retry.constant(1)), till(engine)) as box:
        assert box.result(box.start(Buy(cents=30))).status == "completed"
        assert len(box.sent(Take)) == 2
    assert scalar(engine) == 70


def test_a_compensation_undoes_what_only_the_database_knows(engine, monkeypatch):
    lose_reply_to_commit(engine, monkeypatch)
    with Sandbox(buying(), till(engine, Tally)) as box:
        assert box.result(box.start(Buy(cents=30))).status == "compensated"
        assert box.wait(box.client.state("till", "a", Tally)).taken == 0
        assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
    assert scalar(engine) == 100


def test_a_result_that_is_replayed_late_does_not_overwrite_newer_state(engine, monkeypatch):
    lose_reply_to_commit(engine, monkeypatch)
    with Sandbox(buying(Retry.constant(1, 60)), till(engine, Tally)) as box:
        run = box.start(Buy(cents=30))
        assert call(box, 5, "between") == Taken(left=65)
        assert box.result(run).status == "completed"
        assert box.wait(box.client.state("till", "a", Tally)).taken == 35


def test_a_compensation_stops_an_original_that_comes_late_to_an_old_owner(engine):
    with Sandbox(till(engine)) as new:
        write(new, "till.give-back", "saga:u", undoes="saga:t")
    with Sandbox(till(engine)) as old:
        write(old, "till.take", "saga:t")
        assert not old.sent(Taken)
        write(old, "till.take", "saga:other")
        assert [each.message for each in old.sent(Taken)] == [Taken(left=70)]


def test_state_from_before_there_was_an_inbox_is_carried_over(engine):
    before = Participant("till", state=Tally)

    @before.handle
    def take(command: Take, ctx: Context):
        ctx.state.taken += command.cents
        return Taken(left=0)

    with Sandbox(before) as box:
        call(box, 5, "before")
        box.deploy(till(engine, Tally))
        call(box, 500, "short")
        call(box, 30, "after")
        assert box.wait(box.client.state("till", "a", Tally)).taken == 35


def test_rows_expire(engine):
    with Sandbox(till(engine, retention=timedelta(hours=1))) as box:
        for key in "abc":
            call(box, 1, key)
            box.advance(timedelta(minutes=40))
    assert scalar(engine, "SELECT count(*) FROM sagabus_inbox") == 2


def test_a_row_of_another_format_is_not_guessed_at(engine):
    with Sandbox(till(engine)) as box:
        call(box, 30, "k")
    with engine.begin() as db:
        db.execute(text("UPDATE sagabus_inbox SET format = 2"))
    with Sandbox(till(engine)) as box, pytest.raises(HandlerError, match="format 2"):
        call(box, 30, "k")


def test_a_database_that_is_down_means_retries(postgres):
    engine = create_engine(postgres.new_database().replace(":", "+psycopg:", 1))
    with engine.begin() as db:
        db.execute(text("CREATE TABLE accounts AS SELECT 'a' AS id, 100 AS cents"))
    postgres.crash()
    with Sandbox(buying(Retry.constant(100)), till(engine)) as box:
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
    with Sandbox(till(engine)) as box, pytest.raises(HandlerError, match="AUTOCOMMIT"):
        call(box, 30, "k")
    engine.dispose()


def test_the_wrong_kind_of_transaction_is_refused_at_start_up():
    async def take(command: Take, db: AsyncSession): ...

    with pytest.raises(DefinitionError, match="Ask for Connection or Session"):
        handling(create_engine("sqlite://"), take)
