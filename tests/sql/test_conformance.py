"""What every inbox guarantees. `django_project` runs these tests, and those of the sweep, on Django's.

Real databases under a sandbox. A second sandbox on the same database is an owner that Kafka has told nothing.
"""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from sagabus import Context, HandlerError, Participant, Retry
from sagabus.testing import Sandbox
from tests.sql.bank import TAKE, Buy, GiveBack, Noted, Short, Take, Taken, buying


class Tally(BaseModel):
    taken: int = 0


def till(store, state=None, **options):
    made = store.participant(state=state, **{"retry": Retry.none(), **options})

    @made.handle(atomic=True)
    def take(command: Take, db: store.Db, ctx: Context) -> Taken | Short:
        left = db.scalar(TAKE, {"cents": command.cents})
        if state:
            ctx.state.taken += command.cents
        if left < 0:
            return Short()
        ctx.emit(Noted(number=left))
        return Taken(left=left)

    @made.handle
    def give_back(command: GiveBack, taken: Taken, db: store.Db, ctx: Context) -> None:
        db.execute(TAKE, {"cents": -command.cents})
        if state:
            ctx.state.taken -= command.cents

    return made


def call(box, cents, key):
    return box.wait(box.client.call(Take(cents=cents), idempotency_key=key))


def write(box, type_name, id, **headers):
    named = {"type": type_name, "transactionid": id, "processid": "p", **headers}
    box.write("sagabus.till.commands", b"a", b'{"cents": 30}', [(f"ce_{n}", v.encode()) for n, v in named.items()])
    box.advance()


def test_a_second_owner_gets_the_stored_answer_events_and_state(store):
    for _ in range(2):
        with Sandbox(till(store, Tally)) as box:
            assert call(box, 30, "k") == Taken(left=70)
            assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
            assert box.wait(box.client.state("till", "a", Tally)).taken == 30
    assert store.scalar() == 70


def test_a_second_owner_that_runs_the_handler_cannot_commit_it(store):
    for _ in range(2):
        with Sandbox(till(store)) as box:
            assert call(box, 30, "k") == Taken(left=70)
            assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
    assert store.scalar() == 70


def test_a_failure_is_rolled_back_and_recorded(store):
    with Sandbox(till(store, Tally)) as box:
        assert call(box, 130, "k") == Short()
        assert box.wait(box.client.state("till", "a", Tally)).taken == 0
    assert store.scalar() == 100
    with Sandbox(till(store)) as box:
        assert call(box, -100, "deposit") == Taken(left=200)
        assert call(box, 130, "k") == Short()


def test_an_error_is_rolled_back_and_not_recorded(store):
    def take(command: Take, db: store.Db):
        db.execute(TAKE, {"cents": 1})
        raise ValueError("oops")

    (participant := store.participant(retry=Retry.none())).handle(take)
    with Sandbox(participant) as box, pytest.raises(HandlerError, match="oops"):
        call(box, 30, "k")
    with Sandbox(till(store)) as box:
        assert call(box, 30, "k") == Taken(left=70)


def test_a_lost_reply_to_a_commit_does_not_repeat_the_effect(store, monkeypatch):
    store.lose_reply_to_commit(monkeypatch)
    with Sandbox(buying(Retry.constant(1)), till(store)) as box:
        assert box.result(box.start(Buy(cents=30))).status == "completed"
        assert len(box.sent(Take)) == 2
    assert store.scalar() == 70


def test_a_compensation_undoes_what_only_the_database_knows(store, monkeypatch):
    store.lose_reply_to_commit(monkeypatch)
    with Sandbox(buying(), till(store, Tally)) as box:
        assert box.result(box.start(Buy(cents=30))).status == "compensated"
        assert box.wait(box.client.state("till", "a", Tally)).taken == 0
        assert [each.message for each in box.sent(Noted)] == [Noted(number=70)]
    assert store.scalar() == 100


def test_a_result_that_is_replayed_late_does_not_overwrite_newer_state(store, monkeypatch):
    store.lose_reply_to_commit(monkeypatch)
    with Sandbox(buying(Retry.constant(1, 60)), till(store, Tally)) as box:
        run = box.start(Buy(cents=30))
        assert call(box, 5, "between") == Taken(left=65)
        assert box.result(run).status == "completed"
        assert box.wait(box.client.state("till", "a", Tally)).taken == 35


def test_a_compensation_stops_an_original_that_comes_late_to_an_old_owner(store):
    with Sandbox(till(store)) as new:
        write(new, "till.give-back", "saga:u", undoes="saga:t")
    with Sandbox(till(store)) as old:
        write(old, "till.take", "saga:t")
        assert not old.sent(Taken)
        write(old, "till.take", "saga:other")
        assert [each.message for each in old.sent(Taken)] == [Taken(left=70)]


def test_state_from_before_there_was_an_inbox_is_carried_over(store):
    before = Participant("till", state=Tally)

    @before.handle
    def take(command: Take, ctx: Context):
        ctx.state.taken += command.cents
        return Taken(left=0)

    with Sandbox(before) as box:
        call(box, 5, "before")
        box.deploy(till(store, Tally))
        call(box, 500, "short")
        call(box, 30, "after")
        assert box.wait(box.client.state("till", "a", Tally)).taken == 35


def test_rows_expire(store):
    with Sandbox(till(store, retention=timedelta(hours=1))) as box:
        for key in "abc":
            call(box, 1, key)
            box.advance(timedelta(minutes=40))
    assert store.scalar("SELECT count(*) FROM sagabus_inbox") == 2


def test_a_row_of_another_format_is_not_guessed_at(store):
    with Sandbox(till(store)) as box:
        call(box, 30, "k")
    store.scalar("UPDATE sagabus_inbox SET format = 2 RETURNING format")
    with Sandbox(till(store)) as box, pytest.raises(HandlerError, match="format 2"):
        call(box, 30, "k")
