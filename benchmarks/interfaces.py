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
from benchmarks.meter import Meter
from benchmarks.order import payments, saga, shipping, stock
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import ROOT, Rig, Service
from benchmarks.sagabus_order import MODULES
from sagabus import BlockingClient, Client
from sagabus.testing import Sandbox, simulate

_TOKEN = "a-token-for-this-benchmark-only"
_SAGABUS = [sys.executable, "-m", "sagabus"]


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


async def by_http(port: int, name: str, count: int) -> None:
    waiting = iter(orders(name, count).items())
    headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}

    async def client(http: aiohttp.ClientSession) -> None:
        for id, start in waiting:
            async with http.post(f"http://{HOST}:{port}/api/runs/order/{id}", data=start.model_dump_json()) as response:
                if (response.status, (await response.json())["process_id"]) != (202, id):
                    raise RuntimeError(f"The start of {id} was answered with {await response.text()}")

    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
        await asyncio.gather(*(client(http) for _ in range(100)))


def in_sandbox(count: int) -> None:
    for number, (id, start) in enumerate(orders("kit", count).items()):
        with Sandbox(saga.order, stock.stock, payments.payments, shipping.shipping) as box:
            if box.result(box.start(start, id)).status != ("compensated" if number % 10 == 9 else "completed"):
                raise RuntimeError(f"{id} ended in the wrong way.")


def variables(stage: Rig) -> dict[str, str]:
    given = {"BROKERS": stage.settings.brokers, "NAMESPACE": stage.settings.namespace, "MONITOR_TOKEN": _TOKEN}
    return os.environ | {f"SAGABUS_{name}": value for name, value in given.items()}


def tens(count: int, scale: float) -> int:
    """A multiple of ten, so that just a tenth of the runs fail."""
    return 10 * common.scaled(count // 10, scale)


def over_http(stage: Rig, tracker: Service, scale: float) -> Json:
    """On 100 connections, each of which waits for one start's answer before it sends the next."""
    (port,) = common.free_ports(1)
    command = [*_SAGABUS, "monitor", "order", "--port", str(port)]
    with common.server(command, port, cwd=ROOT, env=variables(stage)) as monitor:
        Service(tracker.process, port).wait_ready()

        def run(name: str, count: int) -> int:
            return rate(tracker, count, lambda: uvloop.run(by_http(port, name, count)))

        run("http-warm-up", tens(500, scale))
        others = [service.process.pid for service in stage.services if service is not tracker]
        processes = {"trackers": [tracker.process.pid], "participants": others, "monitor": [monitor]}
        count, meter = tens(5000, scale), Meter(processes | {"broker": [stage.broker.pid]})
        return {"runs_per_s": run("http", count), "top": meter.for_each(count)}


def measure(stage: Rig, scale: float) -> Json:
    stage.settings = stage.settings.model_copy(update={"namespace": "interfaces"})
    tracker, count = stage.start_all(MODULES)[0], tens(6000, scale)

    def command_ms(*arguments: str) -> int:
        times = (
            timed(
                lambda: subprocess.run(
                    [*_SAGABUS, *arguments], cwd=ROOT, env=variables(stage), check=True, stdout=subprocess.DEVNULL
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
        "http_runs_per_s": over_http(stage, tracker, scale)["runs_per_s"],
    }
    stage.stop_all()
    results["sandbox_test_ms"] = round(1000 * timed(lambda: in_sandbox(50)) / 50)
    results["simulated_schedules_per_s"] = round(300 / timed(lambda: simulate(saga.order, schedules=300).check()))
    return results
