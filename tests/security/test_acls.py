"""The shop's checkout over TLS and SCRAM, each service and client with its own user and the documented ACLs."""

import asyncio
import contextlib
import shlex
import ssl
from decimal import Decimal

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import TopicAuthorizationFailedError

from consumers.checkout import checkout
from consumers.payments import payments
from consumers.shipping import shipping
from consumers.stock import stock
from sagabus import App, Client, Refused
from sagabus.cli.connect import read_meta
from sagabus.client import dead
from sagabus.contracts.access import Acl
from sagabus.log.kafka import KafkaLog
from sagabus.log.reading import read_all
from sagabus.log.topics import Topics
from sagabus.wire.marks import Signature
from schemas.checkout import PlaceOrder
from schemas.payments import CardCharged
from tests.security.conftest import json_lines, running, sagabus
from tests.security.secured import MODULES, NAMESPACE, documented_acls, password, token
from tests.support import until_async
from tests.support.outside import header


def order(country="DE"):
    return PlaceOrder(order_id="1", sku="mug", amount=Decimal("9.50"), country=country)


def producer(secured, user):
    """Not our client, which would not write these records."""
    return AIOKafkaProducer(
        bootstrap_servers=secured.broker.address,
        security_protocol="SASL_SSL",
        ssl_context=ssl.create_default_context(cafile=secured.folder / "ca.pem"),
        sasl_mechanism="SCRAM-SHA-512",
        sasl_plain_username=user,
        sasl_plain_password=password(user),
    )


async def dead_letters(settings):
    async with Client(settings) as bus:
        topic = f"{NAMESPACE}.checkout.dead"
        await bus.connection.topics.require([topic])
        return await read_all(bus.connection.log, [(topic, 0)])


async def dismiss_a_letter(secured, bus):
    with contextlib.closing(await (log := KafkaLog(secured.settings("checkout"))).writer()) as writer:
        await writer.write({(f"{NAMESPACE}.checkout.dead", 0): [(None, b"nonsense", [])]})
    await log.close()
    await (index := dead.Index(bus, "checkout")).refresh()
    await dead.dismiss(index, list(index.shelf), Signature())


async def open_step(run, step):
    async def found():
        return next((each for each in (await run.status(60)).pending if each.step == step), None)

    return await until_async(found, 60)


def test_the_command_prints_the_documented_acls():
    printed = json_lines(sagabus("topics", "--acls", "--json", "--namespace", NAMESPACE, *MODULES))
    assert {Acl(**acl | {"operations": tuple(acl["operations"])}) for acl in printed} == documented_acls()
    lines = sagabus("topics", "--acls", "consumers.payments").stdout.splitlines()
    assert shlex.split(lines[1]) == [
        *("--add", "--allow-principal", "User:payments", "--operation", "Read"),
        *("--group", "sagabus.payments", "--resource-pattern-type", "literal"),
    ]


async def test_the_listed_topics_are_those_created(secured):
    listed = json_lines(sagabus("topics", "--json", "--partitions=1", "--namespace", NAMESPACE, *MODULES))
    async with Client(secured.settings("admin")) as bus:
        created = await bus.connection.log.partition_counts()
    created = {name: count for name, count in created.items() if name.startswith("shop.") and ".monitor." not in name}
    assert created == {each["topic"]: each["partitions"] for each in listed}
    other = sagabus("topics", "--create", "--partitions=3", *MODULES, **secured.environment("admin"))
    assert other.returncode and "has 1 partitions where 3 are expected" in other.stderr


async def test_runs_complete_and_compensate(secured):
    async with running(secured, checkout, stock, payments, shipping):
        async with Client(secured.settings("checkout.starter")) as starter:
            runs = await starter.start_many({"shipped": order(), "unshippable": order("AQ")})
            shipped, unshippable = [await run.result(60) for run in runs]
        async with Client(secured.settings("checkout.operator")) as operator:
            timeline = (await operator.status("checkout", "unshippable", 60)).timeline
    assert (shipped.status, shipped.result, unshippable.status) == ("completed", "DE-1", "compensated")
    assert [entry.step for entry in timeline if entry.kind == "undone"] == ["charge", "reserve"]


async def test_a_starter_cannot_repair_and_an_operator_cannot_start(secured):
    as_operator = secured.settings("checkout.operator")
    async with (
        Client(secured.settings("checkout.starter")) as starter,
        Client(as_operator) as operator,
        running(secured, checkout),
    ):
        run = await starter.start(order(), "to-repair")
        await open_step(run, "reserve")
        with pytest.raises(Refused, match=r"shop\.checkout\.repairs"):
            await run.cancel()
        with pytest.raises(Refused, match=r"shop\.checkout\.commands"):
            await operator.start(order(), "by-operator")

        async with producer(secured, "checkout.starter") as raw:
            for channel in "commands", "queries":
                topic, headers = f"{NAMESPACE}.checkout.{channel}", [("ce_type", b"sagabus.repair")]
                await raw.send_and_wait(topic, b'{"action": "cancel"}', b"to-repair", headers=headers)

        async def both_are_dead():
            return [header(each, "ce_type") for each in await dead_letters(as_operator)] == ["sagabus.repair"] * 2

        await until_async(both_are_dead, 60)
        assert (await run.status(60)).status == "running"
        await operator.cancel("checkout", "to-repair", timeout=60)
        async with running(secured, stock):
            assert (await run.result(60)).cause.kind == "cancelled"


async def test_a_participant_cannot_speak_for_another(secured):
    async with running(secured, checkout, stock), Client(secured.settings("checkout.starter")) as starter:
        run = await starter.start(order("AQ"), "spoken-for")
        id = (await open_step(run, "charge")).transaction_id
        async with Client(secured.settings("stock")) as as_stock:
            with pytest.raises(Refused, match=r"shop\.payments\.events"):
                await as_stock.publish(CardCharged(charge_id="by-stock"), "spoken-for")

        async with producer(secured, "stock") as raw:

            async def answer(service, type, outcome):
                headers = [("ce_type", type), ("ce_transactionid", id.encode()), ("ce_outcome", outcome)]
                topic = f"{NAMESPACE}.{service}.events"
                await raw.send_and_wait(topic, b'{"charge_id": "by-stock"}', b"spoken-for", headers=headers)

            # stock may read this topic, so it is the write itself that Kafka denies.
            with pytest.raises(TopicAuthorizationFailedError):
                await answer("payments", b"payments.charged", b"success")
            for type in b"payments.charged", b"sagabus.done", b"sagabus.failed", b"sagabus.error", b"stock.other":
                await answer("stock", type, b"success")

        async def has_read_the_last():
            status = await run.status(60)
            return status if status.stuck or any(entry.type == "stock.other" for entry in status.timeline) else None

        status = await until_async(has_read_the_last, 60)
        assert status.status == "running"
        assert [(each.transaction_id, each.attempt) for each in status.pending] == [(id, 1)]
        async with running(secured, payments, shipping):
            assert (await run.result(60)).cause.step == "ship"


async def test_a_missing_topic_names_the_remedy(secured):
    log = KafkaLog(secured.settings("stock"))
    with pytest.raises(Refused, match=r"shop\.stock\.repairs does not exist.*sagabus topics --create"):
        await Topics(log, NAMESPACE).require([f"{NAMESPACE}.stock.repairs"])
    await log.close()


def single_grants(user):
    acls = sorted(acl for acl in documented_acls() if acl.user == user)
    return [acl._replace(operations=(operation,)) for acl in acls for operation in acl.operations]


async def act_as(role, settings, secured, id):
    """All that the role is there for."""
    if role == "checkout":
        async with Client(secured.settings("checkout.starter")) as starter:
            await starter.start(order(), id)
        return await App(checkout, settings=settings).run()
    async with Client(settings) as bus:
        await read_meta(bus, "checkout")
        if role == "checkout.starter":
            await bus.start(order(), id)
        else:
            await dismiss_a_letter(secured, bus)
        # No tracker runs, so one that is allowed everything waits here.
        asked = [bus.status("checkout", id, 60)]
        if role == "checkout.operator":
            asked.append(bus.pause("checkout", id, timeout=60))
        await asyncio.gather(*asked)


# The rows for payments and shipping repeat those for stock.
NEEDED = [
    grant
    for role in ("checkout", "checkout.starter", "checkout.operator")
    for grant in single_grants(role)
    if grant.name.split(".")[1] in ("checkout", "stock")
]


@pytest.mark.parametrize("missing", NEEDED, ids=lambda acl: "-".join([*acl[:2], acl.name, *acl.operations]))
async def test_every_documented_acl_is_needed_and_its_lack_is_named(secured, missing):
    user = f"lacking-{NEEDED.index(missing)}"
    # With Describe in its place, the denial comes from the operation itself and not from a look at the metadata.
    grants = [
        each._replace(operations=("Describe",)) if each == missing else each for each in single_grants(missing.user)
    ]
    await secured.grant([each._replace(user=user) for each in grants])
    with pytest.raises(Refused, match=r"docs/security\.md") as refused:
        async with asyncio.timeout(60):
            await act_as(missing.user, secured.with_token(lambda: token(user)), secured, user)
    assert missing.name in str(refused.value)
