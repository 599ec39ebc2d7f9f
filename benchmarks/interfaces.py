"""The same three-step saga through each way in: both clients, raw records, HTTP, the command line and the test kit."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import uvloop

from benchmarks import common
from benchmarks.common import HOST, Json
from benchmarks.order import payments, saga, shipping, stock
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import ROOT, Rig, Service
from benchmarks.sagabus_order import MODULES
from sagabus import BlockingClient, Client
from sagabus.testing import Sandbox, simulate

_TOKEN = "a-token-for-this-benchmark-only"


def orders(name: str, count: int) -> dict[str, PlaceOrder]:
    return {f"{name}-{n}": PlaceOrder(order=Order(**common.make_order(n))) for n in range(count)}


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def rate(tracker: Service, count: int, start: Callable[[], object]) -> int:
    """Runs a second, from the first start until the tracker has ended the last, each in the right way."""
    series = [f'sagabus_runs_ended_total{{saga="order",status="{status}"}}' for status in ("completed", "compensated")]
    expected = [tracker.metric(series[0]) + count - count // 10, tracker.metric(series[1]) + count // 10]
    began = time.perf_counter()
    start()
    while (ended := [tracker.metric(each) for each in series]) != expected:
        if time.perf_counter() > began + 200:
            raise RuntimeError(f"{ended} runs have completed and been compensated, not {expected}.")
        time.sleep(0.1)
    return round(count / (time.perf_counter() - began))


async def by_start_many(stage: Rig, count: int) -> None:
    async with Client(stage.settings) as bus:
        await bus.start_many(orders("many", count))


def by_threads(stage: Rig, count: int) -> None:
    with BlockingClient(stage.settings) as bus, ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda pair: bus.start(pair[1], pair[0]), orders("blocking", count).items()))


def by_kcat(stage: Rig, count: int) -> None:
    lines = "".join(f"{id}:{start.model_dump_json()}\n" for id, start in orders("raw", count).items())
    topic = f"{stage.settings.namespace}.order.commands"
    subprocess.run(
        ["kcat", "-b", stage.settings.brokers, "-P", "-K:", "-H", "ce_type=order.place", "-t", topic],
        input=lines.encode(),
        check=True,
    )


async def by_http(port: int, count: int) -> None:
    waiting, headers = (
        iter(orders("http", count).items()),
        {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"},
    )

    async def client(http: aiohttp.ClientSession) -> None:
        for id, start in waiting:
            async with http.post(f"http://{HOST}:{port}/api/runs/order/{id}", data=start.model_dump_json()) as response:
                await response.read()

    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
        await asyncio.gather(*(client(http) for _ in range(100)))


def in_sandbox(count: int) -> None:
    for number, (id, start) in enumerate(orders("kit", count).items()):
        with Sandbox(saga.order, stock.stock, payments.payments, shipping.shipping) as box:
            if box.result(box.start(start, id)).status != ("compensated" if number % 10 == 9 else "completed"):
                raise RuntimeError(f"{id} ended in the wrong way.")


def measure(stage: Rig, scale: float) -> Json:
    stage.settings = stage.settings.model_copy(update={"namespace": "interfaces"})
    tracker, count = stage.start_all(MODULES)[0], 10 * max(1, int(600 * scale))
    variables = os.environ | {
        "SAGABUS_BROKERS": stage.settings.brokers,
        "SAGABUS_NAMESPACE": "interfaces",
        "SAGABUS_MONITOR_TOKEN": _TOKEN,
    }
    sagabus = [sys.executable, "-m", "sagabus"]

    def command_ms(*arguments: str) -> int:
        times = (
            timed(
                lambda: subprocess.run(
                    [*sagabus, *arguments], cwd=ROOT, env=variables, check=True, stdout=subprocess.DEVNULL
                )
            )
            for _ in range(3)
        )
        return round(1000 * statistics.median(times))

    results = {
        "start_many_runs_per_s": rate(tracker, count, lambda: uvloop.run(by_start_many(stage, count))),
        "blocking_runs_per_s": rate(tracker, count, lambda: by_threads(stage, count)),
        "kcat_runs_per_s": rate(tracker, count, lambda: by_kcat(stage, count)),
        "help_ms": command_ms("--help"),
        "show_ms": command_ms("show", "order", "many-9"),
        "check_ms": command_ms("check", *MODULES),
    }
    (port,) = common.free_ports(1)
    with common.server([*sagabus, "monitor", "order", "--port", str(port)], port, env=variables):
        Service(tracker.process, port).wait_ready()
        results["http_runs_per_s"] = rate(tracker, count, lambda: uvloop.run(by_http(port, count)))
    stage.stop_all()
    results["sandbox_test_ms"] = round(1000 * timed(lambda: in_sandbox(50)) / 50)
    results["simulated_schedules_per_s"] = round(300 / timed(lambda: simulate(saga.order, schedules=300).check()))
    return results
