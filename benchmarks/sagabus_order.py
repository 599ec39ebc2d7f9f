"""The order saga on sagabus: a broker, two trackers and this client, each a process of its own.

remote: each step is a command to one of three participants, which are processes too.
local:  each step is a function in the trackers.
"""

import argparse
import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.metadata import version

import uvloop

from benchmarks import common
from benchmarks.common import Json
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import OPTIMISING_JVM, Rig, Service, add_borrow_option, borrowed, rig
from sagabus import Client

MODULES = [f"benchmarks.order.{name}" for name in ("saga", "stock", "payments", "shipping")]
# A tracker has as much to do as everything else together, so there is one for each core.
PROCESSES = [MODULES[0], *MODULES]
CONCURRENCY = 8000
COMPENSATED = ["reserve", "charge", "refund", "release"]
# By handler, the type under which its calls are counted.
REMOTE_TYPES = {
    "reserve": "stock.reserve",
    "release": "stock.release",
    "charge": "payments.charge",
    "refund": "payments.refund",
    "ship": "shipping.ship",
    "cancel_shipment": "shipping.cancel",
}
LOCAL_TYPES = {
    name: f"order-local.1-0.{step}.{part}"
    for step, compensation in common.STEPS
    for name, part in ((step, "send"), (compensation, "compensate"))
}


async def run_saga(bus: Client, order: Json, start: PlaceOrder | None = None) -> Json:
    run = await bus.start(start or PlaceOrder(order=Order(**order)), process_id=order["order_id"])
    outcome = await run.result()
    if outcome.status == "completed":
        return {"status": outcome.status, "trail": outcome.result}
    # An outcome names its cause but not the compensations. Those are checked afterwards, by `check_handlers`.
    return {"status": outcome.status, "trail": COMPENSATED if outcome.cause and outcome.cause.step == "ship" else []}


async def check_handlers(
    bus: Client, services: list[Service], runs: int, types: Mapping[str, str] = REMOTE_TYPES
) -> None:
    """Each handler was called exactly as often as it should be, and a sample of rollbacks went in the right order."""
    failed = range(9, runs, 10)
    expected = Counter(reserve=runs, charge=runs, ship=runs, release=len(failed), refund=len(failed))
    lines = [line for each in services for line in each.get("/metrics").splitlines()]
    for handler, type_name in types.items():
        seen = sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith("sagabus_messages_handled_total") and f'"{type_name}"' in line
        )
        if seen != expected[handler]:
            raise RuntimeError(f"{type_name} was handled {seen:.0f} times, not {expected[handler]}")
    for status in await asyncio.gather(*(bus.status("order", common.make_order(n)["order_id"]) for n in failed[::20])):
        entries = [entry for entry in status.timeline if entry.step in dict(common.STEPS)]  # a variant may add steps
        trail = [f"{entry.step} {entry.kind}" for entry in entries if entry.kind in ("succeeded", "undone")]
        if trail != ["reserve succeeded", "charge succeeded", "charge undone", "reserve undone"]:
            raise RuntimeError(f"{status.process_id}: {trail}")


def warm_up(stage: Rig, scale: float = 1) -> None:
    """Show Java's optimising compiler enough transactions, both small and large. No worker is left from that."""

    async def exercise() -> None:
        few, all = common.scaled(4000, scale), common.scaled(12_000, scale)
        async with Client(stage.settings) as bus:
            await common.closed_loop(partial(run_saga, bus), range(few), 8)
            await common.closed_loop(partial(run_saga, bus), range(few, all), CONCURRENCY)

    stage.start_all(PROCESSES)
    uvloop.run(exercise())
    stage.stop_all()


@contextlib.contextmanager
def warm_rig(fsync: bool, partitions: int | None = None, scale: float = 1) -> Iterator[Rig]:
    """On a broker like one that has long been in service."""
    with rig(fsync, partitions, OPTIMISING_JVM) as stage:
        settings, stage.settings = stage.settings, stage.settings.model_copy(update={"namespace": "warm-up"})
        warm_up(stage, scale)
        stage.settings = settings
        yield stage


def run(args: argparse.Namespace) -> Json:
    if args.borrow:
        staged = borrowed(args.borrow, args.partitions)
    else:
        staged = rig(args.fsync, args.partitions) if args.new else warm_rig(args.fsync, args.partitions, args.scale)
    local = args.variant == "local"
    with staged as stage, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        services = stage.start_all(["benchmarks.order.local"] * 2 if local else PROCESSES)
        pids = [service.process.pid for service in services]
        processes = {"trackers": pids[:2], "participants": pids[2:], "broker": [stage.broker.pid]}
        bus = Client(stage.settings)
        result = common.measure_on_loop(version("sagabus"), args, processes, runner, partial(run_saga, bus))
        runner.run(check_handlers(bus, services, result["runs"], LOCAL_TYPES if local else REMOTE_TYPES))
        runner.run(bus.close())
        return result | {"peak_mb": round(max(service.peak_megabytes() for service in services))}


if __name__ == "__main__":
    parser = common.options(["remote", "local"], sagas=60_000, warmup=8000, concurrency=CONCURRENCY, partitions=4)
    parser.add_argument("--fsync", action="store_true", help="its own broker syncs every write to disk")
    parser.add_argument("--new", action="store_true", help="its own broker is a new `sagabus broker`, not a warm one")
    add_borrow_option(parser)
    common.main(run, parser)
