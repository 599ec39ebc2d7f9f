"""Real threads and connections, on real time."""

import asyncio
import contextlib
import os
import threading
import time

import psycopg
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import DatabaseError, connections, transaction

from sagabus import App, Client, Context, Fail, HandlerError, Participant, Retry, Saga, Settings
from sagabus.django import DjangoInbox, DjangoOutbox
from sagabus.log.memory import MemoryCluster, MemoryLog
from sagabus.worker.store import MemoryStores
from tests.sql.bank import Buy, Noted, Short, Take, Taken
from tests.sql.django_project.check_sandbox import spend
from tests.sql.django_project.shop.models import Account
from tests.support import until_async

pytestmark = pytest.mark.django_db(databases="__all__", transaction=True)
with_and_without_an_inbox = pytest.mark.parametrize("inbox", [lambda using: None, DjangoInbox], ids=["plain", "inbox"])


class Server:
    """The database as its operator sees it. Connections that are older than the test do not count."""

    def __init__(self, connection):
        self._connection, self._since = connection, connection.execute("SELECT now()").fetchone()

    def count(self, what="pid"):
        query = f"SELECT count({what}) FROM pg_stat_activity WHERE backend_start > %s AND datname LIKE 'test_test%%'"
        return self._connection.execute(query, self._since).fetchone()[0]

    def drop_connections(self):
        return self.count("pg_terminate_backend(pid, 60000)")


@pytest.fixture
def server(_django_db_helper):
    Account.objects.create(id="a", cents=100)
    connections["pooled"].close_pool()
    for each in connections.settings.values():
        each["CONN_HEALTH_CHECKS"] = False
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        yield Server(connection)
    connections["pooled"].close_pool()


@contextlib.asynccontextmanager
async def running(*definitions, threads=None):
    settings, cluster = Settings(partitions=2, threads=threads), MemoryCluster(time.time(), asyncio.get_running_loop())
    app = App(*definitions, settings=settings, log=MemoryLog(cluster), stores=MemoryStores())
    async with app, Client(settings, log=MemoryLog(cluster)) as bus:
        yield bus


def till_with(function, inbox):
    (till := Participant("till", inbox=inbox, retry=Retry.none())).handle(function)
    return till


def ways(using):
    """Of reaching the ORM from a handler."""
    aspend = sync_to_async(spend)

    def plain(command: Take):
        return spend(command.cents, using)

    async def awaiting(command: Take):
        return await aspend(command.cents, using)

    async def in_tasks(command: Take):
        return (await asyncio.gather(aspend(command.cents, using), Account.objects.using(using).aget()))[0]

    def on_its_own_loop(command: Take):
        return asyncio.run(aspend(command.cents, using))

    def on_a_loop_within_its_own(command: Take):
        return asyncio.run(sync_to_async(on_its_own_loop)(command))

    def through_asgiref(command: Take):
        return async_to_sync(aspend)(command.cents, using)

    async def with_a_plain_block(command: Take, ctx: Context):
        await ctx.run("count", Account.objects.using(using).count)
        return await aspend(command.cents, using)

    def with_an_async_block(command: Take, ctx: Context):
        ctx.run("count", Account.objects.using(using).acount)
        return spend(command.cents, using)

    return {name: each for name, each in locals().items() if name not in ("using", "aspend")}


@with_and_without_an_inbox
@pytest.mark.parametrize(("using", "way"), [*(("default", way) for way in ways("")), ("pooled", "plain")])
async def test_a_connection_that_was_dropped_between_calls_costs_no_retry(server, inbox, using, way):
    async with running(till_with(ways(using)[way], inbox(using)), threads=1) as bus:
        assert await bus.call(Take(cents=1)) == Taken(left=99)
        assert server.drop_connections()
        assert await bus.call(Take(cents=1)) == Taken(left=98)
        assert await bus.call(Take(cents=500)) == Short()
        left = await bus.call(Take(cents=0))
    assert left == (Taken(left=98) if inbox is DjangoInbox else Short())


async def test_a_local_step_and_the_relay_recover(server):
    saga, outbox = Saga("buy", version="1.0.0", start=Buy), DjangoOutbox("shop")

    def pay(order: Buy) -> None:
        outbox.publish(Noted(number=spend(order.cents).left))

    saga.local(pay, retry=Retry.none())
    async with running(saga, outbox, threads=1) as bus, bus.subscribe(Noted, from_start=True) as events:
        for left in 99, 98:
            assert (await (await bus.start(Buy(cents=1))).result()).status == "completed"
            assert (await anext(events)).event == Noted(number=left)
            assert server.drop_connections() == 2


@with_and_without_an_inbox
@pytest.mark.parametrize("give_up", ["return", "raise", "let it through"])
async def test_a_connection_that_is_dropped_under_a_handler_is_never_a_failure(server, inbox, give_up):
    def take(command: Take):
        try:
            with transaction.atomic():
                spend(command.cents)
                if command.account == "doomed":
                    server.drop_connections()
                return spend(0)
        except DatabaseError:
            if give_up == "return":
                return Short()
            raise Fail("No.") if give_up == "raise" else DatabaseError() from None

    async with running(till_with(take, inbox("default")), threads=1) as bus:
        with pytest.raises(HandlerError):
            await bus.call(Take(cents=30, account="doomed"))
        assert await bus.call(Take(cents=1)) == Taken(left=99)


@with_and_without_an_inbox
@pytest.mark.parametrize(("using", "most"), [("default", 3), ("brief", 3), ("pooled", 2)])
async def test_a_burst_opens_no_more_connections_than_there_are_threads(server, inbox, using, most):
    till, threads = Participant("till", inbox=inbox(using), retry=Retry.none()), set()

    def look():
        threads.add(threading.get_ident())
        with connections[using].cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid() FROM pg_sleep(0.01)")
            return cursor.fetchone()[0]

    @till.handle
    async def take(command: Take, ctx: Context):
        backends = await asyncio.gather(sync_to_async(look)(), ctx.run("one", look), ctx.run("other", look))
        assert len(set(backends)) == 1
        return Taken(left=backends[0])

    @till.on
    def note(event: Noted) -> None:
        look()

    async with running(till, threads=3) as bus:
        await asyncio.gather(*(bus.publish(Noted(), str(n)) for n in range(12)))
        answers = await asyncio.gather(*(bus.call(Take(cents=1, account=str(n))) for n in range(12)))
        assert len(threads) == 3
        if using == "brief":
            await until_async(lambda: server.count() == 0)
        else:
            assert len({each.left for each in answers}) == server.count() == most
