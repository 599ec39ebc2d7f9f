"""The shop's checkout on real Kafka, with its payments replaced by a participant in Java."""

import asyncio
import contextlib
import json
import re
from collections import Counter
from decimal import Decimal

from consumers.checkout import checkout
from consumers.shipping import shipping
from consumers.stock import stock
from sagabus import App, Client, Settings
from sagabus.broker import java_command
from sagabus.broker.child import Child
from schemas.checkout import PlaceOrder
from tests.contracts import ROOT
from tests.support import kcat, require, until_async
from tests.support.outside import Outside, header

ORDERS = {
    "plain": {},
    "naïve ☃": {},
    "flaky": {},
    "declined": {"amount": Decimal("1000.01")},
    "unshippable ☃": {"country": "AQ"},
    "down": {},
}


@contextlib.contextmanager
def java_payments(settings, group, journal):
    source = str(ROOT / "tests/contracts/Payments.java")
    command = java_command(source, settings.brokers, settings.namespace, group, str(journal))
    child = Child(command, cwd=journal.parent, log=journal.with_name("java.log"))

    async def alive():
        await until_async(lambda: not child.running, 280)
        raise AssertionError(journal.with_name("java.log").read_text())

    async def meanwhile(work):
        """The result of `work`, unless Java ends first."""
        tasks = [asyncio.ensure_future(work), asyncio.create_task(alive())]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return done.pop().result()

    try:
        yield meanwhile
    finally:
        child.kill()


def order(name):
    return PlaceOrder(**{"order_id": name, "sku": "mug", "amount": Decimal("19.99"), "country": "DE", **ORDERS[name]})


def start_as_the_page_says(settings):
    page = (ROOT / "docs/wire.md").read_text()
    line, arguments = re.search(r"echo '(.*)' \|\s+kcat -b \S+ (.*)", page).groups()
    kcat(settings.brokers, *arguments.replace("sagabus.", f"{settings.namespace}.").split(), stdin=line + "\n")


async def test_checkout_with_java_payments(broker, namespace, java, tmp_path, monkeypatch):
    require("javac")
    monkeypatch.setenv("SHOP_LEDGERS", str(tmp_path))
    settings = Settings(brokers=broker.address, namespace=namespace, partitions=2, state_dir=tmp_path)
    outside, events, journal = Outside(broker.address), f"{namespace}.payments.events", tmp_path / "journal"
    journal.touch()

    async with App(checkout, stock, shipping, settings=settings), Client(settings) as bus:
        with java_payments(settings, f"{namespace}-java", journal) as meanwhile:
            # The charge has a timeout, which must not run while Java compiles and joins its group.
            ping = ["-P", "-K:", "-H", "ce_type=payments.ping", "-H", "ce_transactionid=ping"]
            kcat(broker.address, *ping, "-t", f"{namespace}.payments.commands", stdin="ping:{}\n")
            await meanwhile(until_async(journal.read_text, 200))
            start_as_the_page_says(settings)
            await bus.start_many({name: order(name) for name in ORDERS})
            ended = await meanwhile(asyncio.gather(*(bus.result("checkout", id, 120) for id in [*ORDERS, "order-17"])))

    outcomes = dict(zip([*ORDERS, "order-17"], ended, strict=True))
    assert {name: (o.status, o.cause and (o.cause.kind, o.cause.step)) for name, o in outcomes.items()} == {
        "plain": ("completed", None),
        "naïve ☃": ("completed", None),
        "flaky": ("completed", None),
        "order-17": ("completed", None),
        "declined": ("compensated", ("failure", "charge")),
        "unshippable ☃": ("compensated", ("failure", "ship")),
        "down": ("compensated", ("error", "charge")),
    }
    assert outcomes["declined"].cause.failure.reason == "Java says no."

    entries = [json.loads(line, parse_float=Decimal) for line in journal.read_text().splitlines()]
    balances = Counter()
    for entry in entries:
        balances[entry["run"]] += entry["moved"]
    charged = dict.fromkeys(["plain", "naïve ☃", "flaky"], Decimal("19.99")) | {"order-17": Decimal("9.50")}
    assert {run: amount for run, amount in balances.items() if amount} == charged
    assert [(e["attempt"], e["type"]) for e in entries if e["run"] == "flaky"] == [
        (1, "sagabus.error"),
        (2, "payments.charged"),
    ]
    refunds = {e["run"]: e["answer"]["original"] for e in entries if e["type"] == "payments.refunded"}
    assert refunds == {"unshippable ☃": {"charge_id": "java-unshippable ☃"}, "down": None}

    # A new group reads every command again, as after a crash before any offset was committed.
    written, answered = journal.read_text(), await outside.read(events)
    commands = await outside.read(f"{namespace}.payments.commands")

    async def all_answered_again():
        again = await outside.read(events)
        return len(again) >= len(answered) + len(commands) and again

    with java_payments(settings, f"{namespace}-again", journal) as meanwhile:
        again = await meanwhile(until_async(all_answered_again, 200))
    assert journal.read_text() == written
    successes = [{header(r, "ce_id") for r in each if header(r, "ce_outcome")} for each in (answered, again)]
    assert successes[0] == successes[1]
