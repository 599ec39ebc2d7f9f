"""A row that was swept is never read as a command that never ran.

In each test the database commits and Kafka hears only of an error, so the inbox's row is the one record of the effect.
"""

import asyncio

import pytest

from sagabus import Event, Participant, Retry, Saga
from sagabus.testing import Sandbox
from tests.sql.bank import TAKE, Buy, GiveBack, Take, buying, give_back, take
from tests.sql.test_conformance import till

DAY = 86400


class Opened(Event, type="accounts.opened"): ...


def sweep(box, store):
    """Any later message does."""
    box.wait(box.client.call(Take(cents=0, account="other")))
    return store.scalar("SELECT count(*) FROM sagabus_inbox WHERE key = 'a' AND result IS NOT NULL")


@pytest.mark.parametrize(("days", "rows", "status", "cents"), [(0.5, 1, "compensated", 100), (2, 0, "stuck", 70)])
def test_a_compensation_that_comes_after_the_sweep_does_not_guess(store, monkeypatch, days, rows, status, cents):
    held_up = [True]

    def give_back_later(order: Buy) -> GiveBack:
        assert not held_up
        return give_back(order)

    saga = Saga("buy", version="1.0.0", start=Buy)
    saga.step(take, compensate=give_back_later, retry=Retry.none())
    with Sandbox(saga, till(store, retention=DAY)) as box:
        store.lose_reply_to_commit(monkeypatch)
        run = box.start(Buy(cents=30))
        box.advance(days * DAY)
        assert sweep(box, store) == rows
        held_up.clear()
        box.advance(3600)
        assert (box.status(run).status, store.scalar()) == (status, cents)
        assert status != "stuck" or "nobody knows whether that happened" in box.status(run).stuck


@pytest.mark.parametrize(("days", "status"), [(0.5, "completed"), (2, "stuck")])
def test_a_sagas_retry_that_comes_after_the_sweep_does_not_run(store, monkeypatch, days, status):
    with Sandbox(buying(Retry.constant(1, delay=days * DAY)), till(store, retention=DAY)) as box:
        store.lose_reply_to_commit(monkeypatch)
        run = box.start(Buy(cents=30))
        box.advance(days * DAY - 1)
        sweep(box, store)
        box.advance(5 * DAY if status == "stuck" else 3600)
        assert (box.status(run).status, store.scalar()) == (status, 70)


def test_a_participants_own_retry_that_comes_after_the_sweep_does_not_run(store, monkeypatch):
    with Sandbox(till(store, retention=DAY, retry=Retry.constant(1, delay=2 * DAY))) as box:
        store.lose_reply_to_commit(monkeypatch)
        box.wait(box.client.send(Take(cents=30)))
        box.advance(2 * DAY - 1)
        sweep(box, store)
        box.advance(3600)
        assert store.scalar() == 70


def taking_fees(store, retry):
    participant = till(store, retention=DAY)

    @participant.on(retry=retry)
    def charge_a_fee(event: Opened, db: store.Db) -> None:
        db.execute(TAKE, {"cents": 30})

    return participant


def test_an_old_event_that_was_never_begun_is_handled(store):
    with Sandbox(participant := taking_fees(store, Retry.none())) as box:
        box.deploy()
        box.publish(Opened(), "a")
        box.advance(2 * DAY)
        box.deploy(participant)
        assert (store.scalar(), box.dead_letters()) == (70, [])


def test_an_event_that_was_committed_before_a_crash_and_a_long_outage_is_not_handled_again(store):
    """The second sandbox is a Kafka that has heard nothing of the first one's work."""
    opened = b"a", b"{}", [("ce_type", b"accounts.opened"), ("ce_id", b"1"), ("ce_source", b"accounts")]
    with Sandbox(taking_fees(store, Retry.none())) as box:
        box.write("sagabus.accounts.events", *opened)
        box.advance()
    assert store.scalar() == 70

    stalled = Participant("till")

    @stalled.on
    async def never_answer(event: Opened) -> None:
        await asyncio.Event().wait()

    with Sandbox(stalled) as box:
        box.write("sagabus.accounts.events", *opened)
        box.advance(2 * DAY)
        box.crash()
        box.deploy(taking_fees(store, Retry.none()))
        box.advance(60)
        assert store.scalar() == 70
        assert "may have run already" in box.dead_letters()[0].reason


def test_an_events_retry_that_comes_after_the_sweep_does_not_run(store, monkeypatch):
    with Sandbox(taking_fees(store, Retry.constant(1, delay=2 * DAY))) as box:
        store.lose_reply_to_commit(monkeypatch)
        box.publish(Opened(), "a")
        box.advance(2 * DAY - 1)
        sweep(box, store)
        box.advance(3600)
        assert store.scalar() == 70
        assert "may have run already" in box.dead_letters()[0].reason
