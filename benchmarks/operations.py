"""What an operator waits for. Prints one line of JSON for each part.

monitor: how far one monitor is behind the order workload at a steady rate, and after a burst at full speed. A run's
         lag is from its end, by the tracker's clock, until a subscriber to /api/progress has it.
stored:  `show` and the first page of `list --status stuck` among many stored runs, each on a new client, so that
         connecting is counted and starting Python is not; then one `sagabus retry` for all the stuck runs.
"""

import argparse
import asyncio
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Sequence

import aiohttp
import uvloop

from benchmarks.common import HOST, Json, free_ports, make_order, positive
from benchmarks.operations_saga import MENDED, File
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import ROOT, Rig, Service, rig
from benchmarks.sagabus_order import MODULES
from sagabus import Client

PATIENCE = 600
TICK = 0.05
FILLED_AT_ONCE = 20_000
QUERIES = 30


def sagabus(stage: Rig, *arguments: str) -> subprocess.Popen[bytes]:
    settings = stage.settings.model_dump(include={"brokers", "namespace", "state_dir"})
    variables = os.environ | {f"SAGABUS_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "sagabus", *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL)


def spread(name: str, seconds: Sequence[float]) -> Json:
    ordered, shares = sorted(seconds), {"p50": 0.5, "p99": 0.99, "max": 1}
    return {f"{name}_{of}_ms": round(1000 * ordered[math.ceil(len(ordered) * at) - 1]) for of, at in shares.items()}


async def watch(stream: aiohttp.ClientResponse, runs: int) -> list[tuple[float, float]]:
    """When each of the next runs ended, and when the monitor said so."""
    seen = []
    async for line in stream.content:
        if line.startswith(b"data: ") and (ended := json.loads(line[6:])["ended"]):
            seen.append((ended / 1000, time.time()))
            if len(seen) == runs:
                return seen
    raise RuntimeError(f"The monitor reported {len(seen)} of {runs} runs.")


async def place(bus: Client, numbers: range) -> None:
    await bus.start_many({order["order_id"]: PlaceOrder(order=Order(**order)) for order in map(make_order, numbers)})


async def place_steadily(bus: Client, numbers: range, rate: int) -> None:
    began, sent = time.monotonic(), 0
    while sent < len(numbers):
        await asyncio.sleep(TICK)
        due = int((time.monotonic() - began) * rate)
        await place(bus, numbers[sent:due])
        sent = due


async def follow(stage: Rig, port: int, args: argparse.Namespace) -> Json:
    steady = range(args.rate, args.rate * (1 + args.seconds))
    async with (
        asyncio.timeout(PATIENCE),
        Client(stage.settings) as bus,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http,
        http.get(f"http://{HOST}:{port}/api/progress") as stream,
    ):
        await asyncio.gather(watch(stream, args.rate), place_steadily(bus, range(args.rate), args.rate))
        calm, _ = await asyncio.gather(watch(stream, len(steady)), place_steadily(bus, steady, args.rate))
        began = time.time()
        burst, _ = await asyncio.gather(
            watch(stream, args.burst), place(bus, range(steady.stop, steady.stop + args.burst))
        )
    last_end = max(burst)[0]
    return {
        "steady_runs_per_s": round(len(calm) / (max(calm)[0] - min(calm)[0])),
        **spread("steady_lag", [told - ended for ended, told in calm]),
        "burst_runs": args.burst,
        "burst_runs_per_s": round(args.burst / (last_end - began)),
        **spread("burst_lag", [told - ended for ended, told in burst]),
        "caught_up_after_ms": round(1000 * (burst[-1][1] - last_end)),
    }


def monitor(stage: Rig, args: argparse.Namespace) -> Json:
    stage.start_all(MODULES)
    (port,) = free_ports(1)
    stage.services.append(service := Service(sagabus(stage, "monitor", "order", "--port", str(port)), port))
    service.wait_ready()
    figures = uvloop.run(follow(stage, port, args))
    return figures | {"monitor_cpu_s": service.cpu_seconds(), "monitor_peak_mb": round(service.peak_megabytes())}


async def counted(bus: Client, condition: Callable[[dict[str, int]], bool]) -> dict[str, int]:
    async with asyncio.timeout(PATIENCE):
        while not condition(counts := await bus.counts("filing", PATIENCE)):
            await asyncio.sleep(TICK)
    return counts


async def fill(bus: Client, runs: int, stuck: int) -> None:
    broken = set(random.Random(1).sample(range(runs), stuck))
    starts = {flag: File(broken=flag) for flag in (False, True)}
    for first in range(0, runs, FILLED_AT_ONCE):
        numbers = range(first, min(runs, first + FILLED_AT_ONCE))
        await bus.start_many({f"file-{number:08}": starts[number in broken] for number in numbers})
    await counted(bus, lambda counts: (counts["completed"], counts["stuck"]) == (runs - stuck, stuck))


async def timed(stage: Rig, question: Callable[[Client], Awaitable[None]]) -> list[float]:
    seconds = []
    for _ in range(QUERIES):
        began = time.perf_counter()
        async with Client(stage.settings) as bus:
            await question(bus)
        seconds.append(time.perf_counter() - began)
    return seconds


async def operate(stage: Rig, mend: Callable[[], None], runs: int, stuck: int) -> Json:
    chance = random.Random(2)

    async def show(bus: Client) -> None:
        await bus.status("filing", f"file-{chance.randrange(runs):08}")

    async def first_page(bus: Client) -> None:
        if (found := len((await bus.page("filing", status="stuck")).runs)) != min(100, stuck):
            raise RuntimeError(f"The first page has {found} runs.")

    async with Client(stage.settings) as bus:
        await fill(bus, runs, stuck)
        figures = spread("show", await timed(stage, show)) | spread("list", await timed(stage, first_page))
        mend()
        began = time.perf_counter()
        retry = sagabus(stage, "retry", "filing", "--status", "stuck", "--why", "the shelf is there", "--yes")
        if await asyncio.to_thread(retry.wait):
            raise RuntimeError("sagabus retry failed.")
        await counted(bus, lambda counts: counts["completed"] == runs)
        return {"runs": runs, "stuck": stuck, **figures, "retry_all_s": round(time.perf_counter() - began, 1)}


def stored(stage: Rig, args: argparse.Namespace) -> Json:
    flag = stage.settings.state_dir.parent / "mended"
    stage.start_all(["benchmarks.operations_saga"], {MENDED: str(flag)})
    return uvloop.run(operate(stage, flag.touch, args.runs, args.stuck))


def main() -> None:
    parts = {"monitor": monitor, "stored": stored}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    for name, value in {"rate": 1000, "seconds": 30, "burst": 30_000, "runs": 1_000_000, "stuck": 10_000}.items():
        parser.add_argument(f"--{name}", type=positive, default=value, help=f"default {value}")
    args = parser.parse_args()
    if args.stuck > args.runs:
        parser.error("--stuck cannot be more than --runs")
    for name in [args.only] if args.only else parts:
        with rig(fsync=False) as stage:
            print(json.dumps({"part": name, **parts[name](stage, args)}), flush=True)


if __name__ == "__main__":
    main()
