"""Django's own ways, in a sandbox."""

import asyncio
import contextlib
import logging

import pytest
from asgiref.sync import sync_to_async
from django.core.management import call_command
from django.db import IntegrityError, connections, transaction
from django.db.models import F
from django.test import TestCase

from sagabus import Context, DefinitionError, HandlerError, Participant, Retry, Saga
from sagabus.django import DjangoInbox, DjangoOutbox
from sagabus.testing import Sandbox
from tests.sql.bank import Buy, Noted, Short, Take, Taken, buying
from tests.sql.django_project.shop.models import Account
from tests.sql.django_project.shop.views import outbox
from tests.sql.django_project.stores import DjangoStore, on
from tests.sql.test_conformance import call

committing = pytest.mark.parametrize("store", [on("default", True), on("sqlite", True)], indirect=True)


@pytest.fixture(params=[on("default", transaction=False), on("sqlite", transaction=False)])
def store(request, _django_db_helper):
    logging.getLogger("sagabus").disabled = False  # by LOGGING, which is there for the test of `sagabus run`
    return DjangoStore(request.param)


def spend(cents, using="default"):
    Account.objects.using(using).filter(id="a").update(cents=F("cents") - cents)
    left = Account.objects.using(using).get(id="a").cents
    return Short() if left < 0 else Taken(left=left)


def handling(store, function, *others):
    (till := store.participant(retry=Retry.none())).handle(function)
    return Sandbox(till, *others)


def test_an_async_handler_writes_in_the_transaction(store):
    async def take(command: Take):
        await Account.objects.using(store.using).aupdate(cents=F("cents") - command.cents)
        await asyncio.sleep(command.cents)
        left = (await Account.objects.using(store.using).aget()).cents
        return Short() if left < 0 else Taken(left=left)

    async def both():
        calls = [box.client.call(Take(cents=n, account=str(n)), timeout=1000) for n in (130, 30)]
        return await asyncio.gather(*calls)

    with handling(store, take) as box:
        assert box.wait(both()) == [Short(), Taken(left=70)]
    assert store.scalar() == 70


def test_handlers_steps_and_blocks_without_an_inbox_use_the_tests_connection(store, sandbox):
    till, saga = Participant("till"), Saga("buy", version="1.0.0", start=Buy)

    @till.handle
    async def take(command: Take, ctx: Context):
        await ctx.run("plain", lambda: spend(1, store.using))
        return await sync_to_async(spend)(2, store.using)

    def pay(order: Buy, ctx: Context) -> None:
        spend(4, store.using)
        ctx.run("async", lambda: Account.objects.using(store.using).aupdate(cents=F("cents") - 8))

    saga.local(pay)
    box = sandbox(till, saga)
    assert box.result(box.start(Buy(cents=1))).status == "completed"
    assert call(box, 0, "k") == Taken(left=85)


def test_a_nested_atomic_is_a_savepoint(store):
    def take(command: Take):
        with contextlib.suppress(IntegrityError), transaction.atomic(store.using):
            spend(1, store.using)
            Account.objects.using(store.using).create(id="a", cents=0)
        with transaction.atomic(store.using):
            return spend(command.cents, store.using)

    with handling(store, take) as box:
        assert (call(box, 130, "no"), call(box, 30, "yes"), store.scalar()) == (Short(), Taken(left=70), 70)


def violate(using):
    with contextlib.suppress(IntegrityError):
        Account.objects.using(using).create(id="a", cents=0)


@pytest.mark.parametrize("doom", [violate, lambda using: transaction.set_rollback(True, using)])
def test_a_doomed_transaction_may_fail_and_may_not_succeed(store, doom):
    def take(command: Take):
        answer = spend(command.cents, store.using)
        doom(store.using)
        return answer

    with handling(store, take) as box:
        assert call(box, 130, "no") == Short()
        with pytest.raises(HandlerError, match="must be rolled back"):
            call(box, 30, "yes")
    assert store.scalar() == 100


@pytest.mark.parametrize(
    ("end", "said"),
    [
        (lambda db: db.commit(), "forbidden"),
        (lambda db: db.cursor().execute("/* done */ COMMIT"), "must not commit"),
        (lambda db: db.cursor().execute("ROLLBACK"), "must not roll back"),
        (lambda db: transaction.atomic(db.alias).__enter__(), "left an `atomic` block open"),
    ],
)
def test_a_handler_cannot_end_the_transaction(store, end, said):
    def take(command: Take):
        answer = spend(command.cents, store.using)
        end(connections[store.using])
        return answer

    with handling(store, take) as box, pytest.raises(HandlerError, match=said):
        call(box, 30, "k")
    assert store.scalar() == 100


@committing
def test_a_commit_through_the_driver_is_never_recorded_as_a_failure(store):
    def take(command: Take):
        spend(30, store.using)
        connections[store.using].connection.commit()
        return Short()

    said, left = ("must not commit", 100) if store.using == "sqlite" else ("may or may not be there", 70)
    with handling(store, take) as box, pytest.raises(HandlerError, match=said):
        call(box, 30, "k")
    assert store.scalar() == left


def test_a_block_may_read_in_the_transaction_and_may_not_write(store):
    def take(command: Take, ctx: Context):
        assert ctx.run("read", Account.objects.using(store.using).count) == 1
        return ctx.run("write", lambda: spend(command.cents, store.using))

    with handling(store, take) as box, pytest.raises(HandlerError, match='Block "write" writes'):
        call(box, 30, "k")


@committing
def test_on_commit_follows_only_a_commit_and_cannot_undo_it(store, caplog):
    seen = []

    def take(command: Take):
        transaction.on_commit(lambda: seen.append(store.scalar()), store.using)
        transaction.on_commit(lambda: 1 / 0, store.using)
        return spend(command.cents, store.using)

    for _ in range(2):
        with handling(store, take) as box:
            assert (call(box, 130, "no"), call(box, 30, "yes")) == (Short(), Taken(left=70))
    assert seen == [70] and "ZeroDivisionError" in caplog.text


def test_the_relay_sends_nothing_of_a_transaction_that_is_still_open(store):
    own = store.outbox("shop")

    async def take(command: Take):
        await sync_to_async(own.publish)(Noted(number=command.cents))
        await asyncio.sleep(1)
        return await sync_to_async(spend)(command.cents, store.using)

    with handling(store, take, own) as box:
        call(box, 130, "no")
        call(box, 30, "yes")
        assert [each.message for each in box.sent(Noted)] == [Noted(number=30)]


class InDjangosTestCase(TestCase):
    def test_a_request_starts_a_run_only_if_it_commits(self):
        Account.objects.create(id="a", cents=100)
        till, notified = Participant("till", inbox=DjangoInbox()), []

        @till.handle
        async def take(command: Take):
            await sync_to_async(transaction.on_commit)(lambda: notified.append(command.cents))
            return await sync_to_async(spend)(command.cents)

        with Sandbox(outbox, till, buying()) as box, self.captureOnCommitCallbacks(execute=True):
            with pytest.raises(ValueError, match="nothing"):
                self.client.post("/buy/bad/0")
            self.client.post("/buy/good/30")
            assert box.result(box.client.run("buy", "good")).status == "completed"
            assert [each.process_id for each in box.sent(Buy)] == ["good"]
            assert self.client.get("/ping").status_code == 200
        assert (Account.objects.get().cents, notified) == (70, [30])

    async def test_an_async_test_shares_its_transaction_with_handlers_of_both_kinds(self):
        def plain(command: Take):
            return spend(command.cents)

        async def awaiting(command: Take):
            return await sync_to_async(spend)(command.cents)

        await Account.objects.acreate(id="a", cents=100)
        for handler in plain, awaiting:
            till = Participant("till", inbox=DjangoInbox())
            till.handle(handler)
            with Sandbox(till) as box:
                await box.client.call(Take(cents=10), idempotency_key=f"{handler.__name__}-1")
                box.wait(box.client.call(Take(cents=10), idempotency_key=f"{handler.__name__}-2"))
        assert (await Account.objects.aget()).cents == 60


@pytest.mark.django_db(databases="__all__")
def test_the_migrations_are_current():
    call_command("makemigrations", "sagabus", "--check", "--dry-run")
    call_command("check")


@pytest.mark.parametrize("make", [DjangoInbox, lambda using: DjangoOutbox("shop", using)])
def test_a_wrong_setting_is_refused_at_once(make, settings, monkeypatch):
    with pytest.raises(DefinitionError, match="no database 'other'"):
        make("other")
    monkeypatch.setitem(connections.settings["brief"], "AUTOCOMMIT", False)
    with pytest.raises(DefinitionError, match="AUTOCOMMIT"):
        make("brief")
    settings.INSTALLED_APPS = []
    with pytest.raises(DefinitionError, match="INSTALLED_APPS"):
        make("default")
