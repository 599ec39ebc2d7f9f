"""Screenshots of every page, empty and then full, for a person to look at.

python -m tests.monitor.screenshots FOLDER [--runs 100000] [--brokers HOST:PORT]
"""

import argparse
import asyncio
import contextlib
import math
import random
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sagabus import Client, Payload
from sagabus.broker import Broker
from tests.monitor.browser import chromium, tab
from tests.monitor.shop import Apply, PlaceOrder, Verified
from tests.monitor.stage import MARKUP, SHOP, TOKEN, Stage
from tests.support import until

FATES = {"shipped": 900, "lost": 98, "refund fails": 2}
# Each page's address, and something that shows once it has its data.
EMPTY = {
    "overview": ("", ".chart"),
    "saga": ("saga?saga=checkout", ".chart"),
    "runs": ("runs", "text=No run matches"),
    "run": ("run?saga=checkout&id=order-1", "[role=alert]"),
    "dead": ("dead", "text=No dead letters"),
}
FULL = {
    "saga": ("saga?saga=checkout&seconds=60", ".tile.completed:not(.zero)"),
    "overview": ("", ".chart"),
    "saga-parallel": ("saga?saga=loan", ".chart"),
    "runs": ("runs", "table"),
    "runs-stuck": ("runs?saga=checkout&status=stuck", "table"),
    "run-completed": ("run?saga=checkout&id=order-fine", ".timeline"),
    "run-stuck": ("run?saga=checkout&id=order-refund", ".timeline"),
    "dead": ("dead", "table"),
}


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


def shoot(page, monitor, folder, prefix, pages):
    for name, (address, sign) in pages.items():
        page.goto("about:blank")
        page.goto(f"{monitor.url}#/{address}")
        page.wait_for_selector(sign)
        page.screenshot(path=folder / f"{prefix}-{name}.png", full_page=name.startswith("run-"))


def shoot_full(browser, monitor, folder):
    with tab(browser, viewport={"width": 1360, "height": 940}) as page:
        page.goto(f"{monitor.url}#token={TOKEN}")
        shoot(page, monitor, folder, "full", FULL)
        page.click("tbody a")
        page.wait_for_selector("pre")
        page.screenshot(path=folder / "full-letter.png")
        for name, button in ("run-stuck", "Resolve"), ("runs-stuck", "Retry all"):
            page.goto(f"{monitor.url}#/{FULL[name][0]}")
            page.get_by_role("button", name=button, exact=True).click()
            page.wait_for_selector("dialog")
            page.screenshot(path=folder / f"dialog-{name}.png")
    with tab(browser, color_scheme="dark") as page:
        shoot(page, monitor, folder, "dark", {"saga": FULL["saga"]})
    with tab(browser, viewport={"width": 400, "height": 800}) as page:
        shoot(page, monitor, folder, "phone", {name: FULL[name] for name in ("overview", "run-stuck")})


def take(stage, folder, runs):
    stage.start(SHOP)
    monitor = stage.monitor("checkout", "loan")
    stage.wait_ready()
    monitor.wait_deployed()
    stop = threading.Event()
    with chromium() as browser, ThreadPoolExecutor() as threads:
        with tab(browser) as page:
            shoot(page, monitor, folder, "empty", EMPTY)
        threads.submit(asyncio.run, fill(stage.settings, runs)).result()
        threads.submit(asyncio.run, trickle(stage.settings, runs, stop))
        try:
            minute = "/api/sagas/checkout?seconds=60"
            since = monitor.read("/api/status")["now"] + 4000
            until(lambda: stop.wait(1) or monitor.read(minute)["throughput"]["points"][0]["at"] > since, 120)
            shoot_full(browser, monitor, folder)
        finally:
            stop.set()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--brokers", help="default: one that is started for the purpose")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        brokers = args.brokers or stack.enter_context(Broker(scratch / "kafka")).address
        take(stack.enter_context(Stage(scratch, brokers, f"shop-{uuid.uuid4().hex[:6]}")), args.folder, args.runs)


if __name__ == "__main__":
    main()
