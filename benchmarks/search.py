"""What search costs, and how quick it is. Prints one line of JSON for each part.

cost:  the order workload with two indexed fields and kept payloads, and with neither, in alternating rounds.
query: searches for a customer's five runs among many that are stored, one after another on one client; then how long
       a deploy takes to add a third field to them all.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import uvloop

from benchmarks import common
from benchmarks.common import Json, positive
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import Rig
from benchmarks.sagabus_order import CONCURRENCY, MODULES, check_handlers, run_saga, warm_rig
from sagabus import Client, Unavailable

FIELDS = "order.customer order.address"
RUNS_EACH, QUERIES, AT_ONCE, PATIENCE = 5, 1000, 20_000, 900


def customer(number: int) -> str:
    return f"customer-{number:07}"


def order_of(number: int, customers: int) -> Json:
    return common.make_order(number) | {"customer": customer(number % customers)}


async def throughput(stage: Rig, runs: int, index: str) -> float:
    async def place(order: Json) -> Json:
        return await run_saga(bus, order_of(int(order["order_id"][-8:]), runs // RUNS_EACH))

    warm = runs // 5
    async with Client(stage.settings) as bus:
        await common.closed_loop(place, range(warm), CONCURRENCY)
        began = time.perf_counter()
        await common.closed_loop(place, range(warm, warm + runs), CONCURRENCY)
        seconds = time.perf_counter() - began
        await check_handlers(bus, stage.services[2:], warm + runs)
        status = await bus.status("order", common.make_order(0)["order_id"])
    if (list(status.indexed), bool(status.timeline[1].payload)) != (index.split(), bool(index)):
        raise RuntimeError(f"The saga was not run with the index {index!r}.")
    return runs / seconds


def cost(stage: Rig, args: argparse.Namespace) -> Json:
    rates: dict[str, list[int]] = {"": [], FIELDS: []}
    for number in range(args.rounds):
        for index in sorted(rates, reverse=number % 2 == 1):
            stage.move_to(f"cost-{number}-{len(index)}")
            stage.start_all([*["benchmarks.variants.searchable"] * 2, *MODULES[1:]], {"INDEX": index})
            rates[index].append(round(uvloop.run(throughput(stage, args.sagas, index))))
            stage.stop_all()
    ratios = [both / neither for neither, both in zip(*rates.values(), strict=True)]
    return {"neither_per_s": rates[""], "both_per_s": rates[FIELDS], "ratio": round(statistics.median(ratios), 3)}


async def fill(stage: Rig, runs: int) -> None:
    async with Client(stage.settings) as bus, asyncio.timeout(PATIENCE):
        for first in range(0, runs, AT_ONCE):
            orders = (order_of(number, runs // RUNS_EACH) for number in range(first, min(runs, first + AT_ONCE)))
            await bus.start_many({order["order_id"]: PlaceOrder(order=Order(**order)) for order in orders})
        while (await bus.counts("order", PATIENCE))["completed"] < runs:
            await asyncio.sleep(0.5)


async def latencies(stage: Rig, runs: int, filters: Callable[[str], dict[str, Any]]) -> Json:
    chance, seconds = random.Random(1), []
    async with Client(stage.settings) as bus:
        await bus.counts("order")  # connects
        for _ in range(min(QUERIES, runs)):
            wanted, began = customer(chance.randrange(runs // RUNS_EACH)), time.perf_counter()
            page = await bus.page("order", **filters(wanted))
            seconds.append(time.perf_counter() - began)
            if [run.indexed["order.customer"] for run in page.runs] != [wanted] * RUNS_EACH:
                raise RuntimeError(f"{wanted} has {len(page.runs)} runs.")
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50_ms": round(1000 * cuts[49], 1), "p99_ms": round(1000 * cuts[98], 1)}


async def await_field(stage: Rig) -> None:
    async with Client(stage.settings) as bus, asyncio.timeout(PATIENCE):
        while True:
            with contextlib.suppress(Unavailable):
                if len((await bus.page("order", where={"order.amount_cents": 4999}, limit=1)).runs) != 1:
                    raise RuntimeError("The field that was added finds no run.")
                return


def query(stage: Rig, args: argparse.Namespace) -> Json:
    deploy = partial(stage.start_all, ["benchmarks.variants.stored_orders"] * 2)
    address, runs = common.make_order(0)["address"], args.runs // RUNS_EACH * RUNS_EACH
    ways: dict[str, Callable[[str], dict[str, Any]]] = {
        "where": lambda name: {"where": {"order.customer": name}},
        "where_and_a_value_that_all_have": lambda name: {"where": {"order.address": address, "order.customer": name}},
        "search": lambda name: {"search": name},
    }
    stage.move_to("query")
    deploy({"INDEX": FIELDS})
    uvloop.run(fill(stage, runs))
    figures = {name: uvloop.run(latencies(stage, runs, filters)) for name, filters in ways.items()}
    stage.stop_all()
    began = time.perf_counter()
    deploy({"INDEX": f"{FIELDS} order.amount_cents"})
    uvloop.run(await_field(stage))
    return {"runs": runs, **figures, "field_added_s": round(time.perf_counter() - began, 1)}


def main() -> None:
    parts = {"cost": cost, "query": query}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    for name, value in {"sagas": 40_000, "rounds": 5, "runs": 1_000_000}.items():
        parser.add_argument(f"--{name}", type=positive, default=value, help=f"default {value}")
    args = parser.parse_args()
    gc.set_threshold(400_000, 10, 10)
    with warm_rig(fsync=False, scale=min(1, args.sagas / 40_000)) as stage:
        for name in [args.only] if args.only else parts:
            print(json.dumps({"part": name, **parts[name](stage, args)}), flush=True)


if __name__ == "__main__":
    main()
