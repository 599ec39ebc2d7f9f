"""What locks, correlated waits, schedules and limits cost. Prints one line of JSON for each part.

cost:      the order workload with a step, a lock or a wait added, in alternating rounds. CPU is without Kafka's.
waiters:   10,000 and 100,000 runs queue for one key, which then passes through the first 1,000 of them.
schedules: 1,000,000 are set on one tracker, which is then left alone.
limit:     how much of it is used while a second process joins and the first leaves, by quick calls and by slow ones.
"""

import argparse
import asyncio
import gc
import json
import signal
import statistics
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from itertools import batched, islice, starmap

import uvloop

from benchmarks import common
from benchmarks.common import Json, scaled
from benchmarks.provider import Provider, demand, most_within
from benchmarks.rig import Rig
from benchmarks.sagabus_order import CONCURRENCY, check_handlers, run_saga, warm_rig
from benchmarks.sleeper import Sleep
from benchmarks.targets import idle_share, round_to
from benchmarks.variants import carrier
from benchmarks.variants.queuer import Leave, Queue, line
from sagabus import Client, Run
from sagabus.wire.builtin import Payload
from sagabus.wire.messages import spec_of
from sagabus.wire.schedules import SetSchedule

SAGAS, WAITERS, HANDOVERS, SCHEDULES, PHASE_SECONDS = 20_000, (10_000, 100_000), 1000, 1_000_000, 8
# What is added to the order saga, and the variant over which its cost is counted.
VARIANTS = {"": "", "step": "", "lock": "", "wait": "", "wait step": "wait", "correlated": "wait"}
PROCESSES = [
    *["benchmarks.variants.business_saga"] * 2,
    *("benchmarks.order.stock", "benchmarks.variants.business_payments", "benchmarks.order.shipping"),
]
PATIENCE, ZONE = 600, "Europe/Berlin"


async def until(condition: Callable[[], Awaitable[bool]]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not await condition():
            await asyncio.sleep(0.05)


async def run_orders(stage: Rig, runs: int, added: str) -> tuple[float, float]:
    """Runs a second, and microseconds of CPU for each."""

    async def all_are_free() -> bool:
        return "lock" not in added or not await bus.locks("orders", limit=1)

    async def place(numbers: range) -> None:
        await common.closed_loop(partial(run_saga, bus), numbers, CONCURRENCY)
        await until(all_are_free)  # a key is given back after its run has ended, and that is part of its cost

    warm = scaled(runs, 0.2)
    async with Client(stage.settings) as bus:
        await place(range(warm))
        cpu, began = stage.cpu_seconds(), time.perf_counter()
        await place(range(warm, warm + runs))
        seconds, cpu = time.perf_counter() - began, stage.cpu_seconds() - cpu
        await check_handlers(bus, stage.services[2:], warm + runs)
        timeline = (await bus.status("order", common.make_order(0)["order_id"])).timeline
    if {each.step for each in timeline if each.kind == "succeeded"} != {*dict(common.STEPS), *added.split()}:
        raise RuntimeError(f"The saga was not run with {added!r} added.")
    return runs / seconds, 1e6 * cpu / runs


def cost(stage: Rig, args: argparse.Namespace) -> Json:
    rates: dict[str, list[int]] = {added: [] for added in VARIANTS}
    cpus: dict[str, list[int]] = {added: [] for added in VARIANTS}
    for number in range(args.rounds):
        for added in list(VARIANTS)[:: -1 if number % 2 else 1]:
            stage.move_to(f"cost-{number}-{added.replace(' ', '-')}")
            stage.start_all(PROCESSES, {"ADDED": added})
            rate, cpu = uvloop.run(run_orders(stage, scaled(SAGAS, args.scale), added))
            rates[added].append(round(rate))
            cpus[added].append(round(cpu))
            stage.stop_all()
    return {
        added or "plain": {
            "per_s": rates[added],
            "cpu_us": cpus[added],
            "beside": base or "plain",
            "ratio": round_to(statistics.median(a / b for a, b in zip(rates[added], rates[base], strict=True))),
            "more_cpu_us": statistics.median(a - b for a, b in zip(cpus[added], cpus[base], strict=True)),
        }
        for added, base in VARIANTS.items()
    }


async def queue_and_drain(stage: Rig, count: int, handovers: int) -> Json:
    """A key changes hands once in two commits, so to drain the whole of a long queue would take too long."""
    (tracker,) = stage.services

    async def has_waiters(waiting: int) -> bool:
        return [each.waiting for each in await bus.locks(line, timeout=PATIENCE)] == [waiting]

    async def queue() -> None:
        # In turns, so that the run which stays, and thereby ends the drain, is sure of its place.
        for numbers in range(1, handovers), range(handovers, handovers + 1), range(handovers + 1, count + 1):
            runs.extend(await bus.start_many({f"run-{n}": Queue(stays=n == handovers) for n in numbers}))
            await until(partial(has_waiters, numbers.stop - 1))

    async def drain() -> None:
        await bus.signal("queuer", "run-0", Leave())
        # Not by asking the lock again and again, which would cost it more than the drain does.
        await asyncio.gather(*(run.result(PATIENCE) for run in runs[: handovers - 1]))
        await until(partial(has_waiters, count - handovers))

    figures: Json = {}
    runs: list[Run] = []
    async with Client(stage.settings) as bus:
        await bus.start(Queue(stays=True), "run-0")
        await until(partial(has_waiters, 0))
        for phase, size in (queue, count), (drain, handovers):
            cpu, began = tracker.cpu_seconds(), time.perf_counter()
            await phase()
            figures[f"{phase.__name__}_us"] = round(1e6 * (time.perf_counter() - began) / size)
            figures[f"{phase.__name__}_cpu_us"] = round(1e6 * (tracker.cpu_seconds() - cpu) / size)
    return figures | {"peak_mb": round(tracker.peak_megabytes())}


def waiters(stage: Rig, args: argparse.Namespace) -> Json:
    figures = {}
    for full in WAITERS:
        stage.move_to(f"waiters-{full}")
        stage.start_all(["benchmarks.variants.queuer"])
        count = scaled(full, args.scale)
        figures[str(count)] = uvloop.run(queue_and_drain(stage, count, scaled(HANDOVERS, args.scale)))
        stage.stop_all()
    return figures


async def set_schedules(stage: Rig, count: int) -> Json:
    """A hundredth through the client. The rest are the same requests unanswered, which takes a fraction of the time."""
    (tracker,), start, asked = stage.services, Sleep(until=0), scaled(count, 0.01)
    payload = Payload(type=spec_of(Sleep).type, text=start.model_dump_json())
    # Monthly, and half a month away, so that none comes during the benchmark.
    day = (datetime.now(UTC).day + 14) % 28 + 1
    lines = ((f"sub-{number:07}", f"{number % 60} {number // 60 % 24} {day} * *") for number in range(count))

    async def ask(name: str, cron: str) -> None:
        await bus.schedule(name, start, cron=cron, zone=ZONE, timeout=PATIENCE)

    async def tell(name: str, cron: str) -> None:
        request = SetSchedule(cron=cron, zone=ZONE, start=payload)
        await bus.connection.sender.send(bus.connection.request("sleeper", name, request, "commands"))

    async def all_are_set() -> bool:
        await asyncio.sleep(0.5)  # a scrape is not free
        return tracker.metric("sagabus_schedules{") == count

    async with Client(stage.settings) as bus:
        began = time.perf_counter()
        await asyncio.gather(*starmap(ask, islice(lines, asked)))
        rate = asked / (time.perf_counter() - began)
        for some in batched(lines, CONCURRENCY, strict=False):
            await asyncio.gather(*starmap(tell, some))
    await until(all_are_set)
    return {"schedules": count, "client_sets_per_s": round(rate), "all_set_s": round(time.perf_counter() - began)}


def schedules(stage: Rig, args: argparse.Namespace) -> Json:
    stage.move_to("schedules")
    (tracker,) = stage.start_all(["benchmarks.sleeper"])
    return uvloop.run(set_schedules(stage, scaled(SCHEDULES, args.scale))) | {
        "idle_percent_of_a_core": round_to(uvloop.run(idle_share(stage, seconds=max(1, 20 * args.scale)))),
        "resident_mb": round(tracker.resident_megabytes()),
        "peak_mb": round(tracker.peak_megabytes()),
    }


async def use_limit(stage: Rig, latency: float, seconds: float) -> Json:
    provider = Provider(latency)

    async def is_called() -> bool:
        return bool(provider.requests)

    async with provider.serving() as environment, Client(stage.settings) as bus, demand(bus):
        start = partial(asyncio.to_thread, stage.start_all, [carrier.__name__], environment)
        (old,) = await start()
        await until(is_called)
        for change in start, partial(asyncio.to_thread, old.stop):
            await asyncio.sleep(seconds)
            await change()
        await asyncio.sleep(seconds)
        # Calls come in a burst each second, so a last second that has only begun would flatter the figure.
        began = provider.requests[0].arrived
        whole = int(time.monotonic() - began)
    arrivals = [each.arrived for each in provider.requests]
    return {
        "used": round_to(sum(each < began + whole for each in arrivals) / whole / carrier.PER_SECOND),
        "most_at_once": provider.most_at_once,
        "most_in_a_second": most_within(1, arrivals),
        "processes": len({each.pid for each in provider.requests}),
    }


def limit(stage: Rig, args: argparse.Namespace) -> Json:
    figures = {}
    for milliseconds in 50, 200:
        stage.move_to(f"limit-{milliseconds}")
        seconds = max(2, PHASE_SECONDS * args.scale)
        figures[f"{milliseconds}_ms_calls"] = uvloop.run(use_limit(stage, milliseconds / 1000, seconds))
        stage.stop_all()
    return figures


def main() -> None:
    parts = {"cost": cost, "waiters": waiters, "schedules": schedules, "limit": limit}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=common.positive, default=3, help="of `cost`; default 3")
    parser.add_argument("--scale", type=common.above_zero, default=1, help="multiplies every size; default 1")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind as on Ctrl-C, so that servers stop
    gc.set_threshold(400_000, 10, 10)
    with warm_rig(fsync=False, scale=min(1, args.scale)) as stage:
        for name in args.only:
            print(json.dumps({"part": name, **parts[name](stage, args)}), flush=True)
            stage.stop_all()


if __name__ == "__main__":
    main()
