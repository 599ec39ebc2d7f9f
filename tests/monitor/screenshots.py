"""Screenshots of every page, wide and on a phone: empty, full, and while things are down.

python -m tests.monitor.screenshots FOLDER [--runs 100000] [--brokers HOST:PORT]
"""

import argparse
import asyncio
import contextlib
import math
import random
import signal
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sagabus import Client, Payload
from sagabus.broker import Broker
from tests.monitor.browser import chromium, tab
from tests.monitor.depot.ticket import Escalated, Open
from tests.monitor.shop import Apply, PlaceOrder, Verified
from tests.monitor.stage import MARKUP, SHOP, TOKEN, Stage
from tests.support import until

FATES = {"shipped": 900, "lost": 98, "refund fails": 2}
LOOKS = {
    "wide": {"viewport": {"width": 1360, "height": 940}},
    "phone": {"viewport": {"width": 400, "height": 800}},
    "dark": {"color_scheme": "dark"},
}
# Each page's address, something that shows once it has its data, and what to click before that.
EMPTY = {
    "overview": ("", ".tile.completed:has-text('0')"),
    "saga": ("saga?saga=checkout", ".chart"),
    "search": ("search?q=nobody", "text=Nothing matched"),
    "runs": ("runs", "text=No run matches"),
    "run": ("run?saga=checkout&id=order-1", "[role=alert]"),
    "dead": ("dead", "text=No dead letters"),
}
FULL = {
    "saga": ("saga?saga=checkout&seconds=60", ".tile.completed:not(.zero)"),
    "overview": ("", ".tile.completed:not(.zero)"),
    "saga-parallel": ("saga?saga=loan", ".chart"),
    "runs": ("runs", "table"),
    "runs-stuck": ("runs?saga=checkout&status=stuck", "table"),
    "run-completed": ("run?saga=checkout&id=order-fine", ".timeline"),
    "run-stuck": ("run?saga=checkout&id=order-refund", ".timeline"),
    "search": ("search?q=order-fine", "table"),
    "services": ("services", "table"),
    "dead": ("dead", "table"),
    "letter": ("dead", "pre", "tbody a"),
    "dialog-run": ("run?saga=checkout&id=order-refund", "dialog", "button:text-is('Resolve')"),
    "dialog-runs": ("runs?saga=checkout&status=stuck", "dialog", "button:text-is('Retry all')"),
}
SILENT = {
    "overview": ("", "text=checkout is not answering"),
    "services": ("services", "table"),
    "saga": ("saga?saga=ticket", ".mark.overdue"),
}
WITHOUT_KAFKA = {"overview": ("", ".gap"), "saga": ("saga?saga=checkout&seconds=60", ".gap")}


async def orders(bus, chance, numbers):
    fates = chance.choices(list(FATES), list(FATES.values()), k=len(numbers))
    starts = {f"order-{number:06}": PlaceOrder(fate=fate) for number, fate in zip(numbers, fates, strict=True)}
    await bus.start_many(starts)


async def fill(settings, runs):
    chance = random.Random(1)
    async with Client(settings) as bus:
        await bus.start(PlaceOrder(), "order-fine")
        await bus.start(PlaceOrder(fate="refund fails", serial=2**70), "order-refund")
        await bus.start(PlaceOrder(fate="refund fails", note=MARKUP), MARKUP)
        await bus.start(Payload(type="checkout.place", text='{"amount": "a lot"}'), "order-unreadable")
        await bus.start_many({f"loan-{number}": Apply() for number in range(runs // 50)})
        for number in range(0, runs // 50, 20):
            await bus.signal("loan", f"loan-{number}", Verified())
        for first in range(0, runs, 1000):
            await orders(bus, chance, range(first, min(runs, first + 1000)))
            while (await bus.counts("checkout", 120))["running"] > 1000:
                await asyncio.sleep(0.2)


async def trickle(settings, first, stop):
    """Keeps the charts moving."""
    chance = random.Random(2)
    async with Client(settings) as bus:
        for tick in range(6000):
            if stop.is_set():
                return
            count = round(8 + 2 * math.sin(tick / 60) + chance.random())
            await orders(bus, chance, range(first, first := first + count))
            await asyncio.sleep(0.1)


def shoot(browser, monitor, folder, prefix, pages, looks=("wide", "phone")):
    for look in looks:
        with tab(browser, **LOOKS[look]) as page:
            page.goto(f"{monitor.url}#token={TOKEN}")
            for name, (address, sign, *clicks) in pages.items():
                page.goto("about:blank")
                page.goto(f"{monitor.url}#/{address}")
                for click in clicks:
                    page.click(click)
                page.wait_for_selector(sign)
                whole = sign != "dialog" and not name.startswith("runs")
                page.screenshot(path=folder / f"{prefix}-{name}-{look}.png", full_page=whole)


def shoot_frozen(browser, monitor, folder):
    with tab(browser, **LOOKS["wide"]) as wide, tab(browser, **LOOKS["phone"]) as phone:
        for page in wide, phone:
            page.goto(monitor.url)
            page.wait_for_selector(".chart")
        monitor.signal(signal.SIGSTOP)
        for look, page in ("wide", wide), ("phone", phone):
            page.wait_for_selector("#health .bad")
            page.screenshot(path=folder / f"frozen-overview-{look}.png")
        monitor.signal(signal.SIGCONT)


async def escalate(settings):
    async with Client(settings) as bus:
        await bus.start(Open(), "ticket-1")
        await bus.signal("ticket", "ticket-1", Escalated())
        await bus.pause("loan", "loan-1", "waiting for the customer to call")


def take(stage, folder, runs, kafka):
    shop = stage.start(SHOP)
    stage.start("tests.monitor.depot.ticket")
    monitor, with_tickets = stage.monitor("checkout", "loan"), stage.monitor("checkout", "loan", "ticket", "--name=t")
    stage.wait_ready()
    monitor.wait_deployed()
    stop = threading.Event()
    with chromium() as browser, ThreadPoolExecutor() as threads:
        shoot(browser, monitor, folder, "empty", EMPTY)
        threads.submit(asyncio.run, fill(stage.settings, runs)).result()
        threads.submit(asyncio.run, trickle(stage.settings, runs, stop))
        try:
            minute = "/api/sagas/checkout?seconds=60"
            since = monitor.read("/api/status")["now"] + 4000
            until(lambda: stop.wait(1) or monitor.read(minute)["throughput"]["points"][0]["at"] > since, 120)
            shoot(browser, monitor, folder, "full", FULL)
            shoot(browser, monitor, folder, "full", {"saga": FULL["saga"]}, ["dark"])
            threads.submit(asyncio.run, escalate(stage.settings)).result()
            shop.stop()
            shoot(browser, with_tickets, folder, "silent", SILENT)
        finally:
            stop.set()
        shoot_frozen(browser, with_tickets, folder)
        if kafka:
            kafka.kill()
            shoot(browser, monitor, folder, "no-kafka", WITHOUT_KAFKA)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--brokers", help="default: one that is started for the purpose, and then stopped")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka = None if args.brokers else stack.enter_context(Broker(scratch / "kafka"))
        stage = stack.enter_context(Stage(scratch, args.brokers or kafka.address, f"shop-{uuid.uuid4().hex[:6]}"))
        take(stage, args.folder, args.runs, kafka)


if __name__ == "__main__":
    main()
