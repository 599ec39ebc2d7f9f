"""The order saga on sagabus: a broker, two trackers, three participants and this client, each a process of its own.

fsync:         Kafka syncs every write to disk, as the peers do.
default-flush: Kafka leaves that to the operating system, as it does unless told otherwise.
dev-broker:    The same on a new `sagabus broker`. The other two use a broker like one that has long been in service.
"""

import argparse
import asyncio
import contextlib
import gc
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

import uvloop

from benchmarks import common
from benchmarks.common import Json
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import Rig, Service, rig
from sagabus import Client

MODULES = [f"benchmarks.order.{name}" for name in ("saga", "stock", "payments", "shipping")]
# A tracker has as much to do as everything else together, so there is one for each core.
PROCESSES = [MODULES[0], *MODULES]
CONCURRENCY = 8000
COMPENSATED = ["reserve", "charge", "refund", "release"]


async def run_saga(bus: Client, order: Json) -> Json:
    run = await bus.start(PlaceOrder(order=Order(**order)), process_id=order["order_id"])
    outcome = await run.result()
    if outcome.status == "completed":
        return {"status": outcome.status, "trail": outcome.result}
    # An outcome names its cause but not the compensations. Those are checked afterwards, by `check_handlers`.
    return {"status": outcome.status, "trail": COMPENSATED if outcome.cause and outcome.cause.step == "ship" else []}


async def check_handlers(bus: Client, participants: list[Service], runs: int) -> None:
    """Each handler was called exactly as often as it should be, and a sample of rollbacks went in the right order."""
    failed = range(9, runs, 10)
    expected = Counter({"stock.reserve": runs, "payments.charge": runs, "shipping.ship": runs, "shipping.cancel": 0})
    expected.update({"stock.release": len(failed), "payments.refund": len(failed)})
    for type_name, calls in expected.items():
        lines = (line for each in participants for line in each.get("/metrics").splitlines())
        seen = sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith("sagabus_messages_handled_total") and f'"{type_name}"' in line
        )
        if seen != calls:
            raise RuntimeError(f"{type_name} was handled {seen:.0f} times, not {calls}")
    for status in await asyncio.gather(*(bus.status("order", common.make_order(n)["order_id"]) for n in failed[::20])):
        trail = [entry.type for entry in status.timeline if entry.kind in ("succeeded", "undone")]
        if trail != ["stock.reserved", "payments.charged", "payments.refunded", "stock.released"]:
            raise RuntimeError(f"{status.process_id}: {trail}")


@contextlib.contextmanager
def warm_rig(fsync: bool, partitions: int | None = None) -> Iterator[Rig]:
    """Java's optimising compiler is on, and has seen enough transactions. No worker is left from that."""

    async def warm_up(stage: Rig) -> None:
        async with Client(stage.settings) as bus:
            await common.closed_loop(lambda order: run_saga(bus, order), range(4000), 8)
            await common.closed_loop(lambda order: run_saga(bus, order), range(4000, 12_000), CONCURRENCY)

    with rig(fsync, partitions, jvm_options=["-XX:TieredStopAtLevel=4"]) as stage:
        settings, stage.settings = stage.settings, stage.settings.model_copy(update={"namespace": "warm-up"})
        stage.start_all(PROCESSES)
        uvloop.run(warm_up(stage))
        stage.stop_all()
        stage.settings = settings
        yield stage


def run(args: argparse.Namespace) -> Json:
    gc.set_threshold(400_000, 10, 10)
    with (
        (rig if args.variant == "dev-broker" else warm_rig)(args.variant == "fsync", args.partitions) as stage,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        services = stage.start_all(PROCESSES)
        bus = Client(stage.settings)

        def run_batch(numbers: range, concurrency: int) -> list[common.Sample]:
            return runner.run(common.closed_loop(lambda order: run_saga(bus, order), numbers, concurrency))

        result = common.measure("sagabus", version("sagabus"), args, run_batch)
        runner.run(check_handlers(bus, services[2:], args.warmup + args.latency_sagas + args.sagas))
        runner.run(bus.close())
        return result | {"peak_mb": round(max(service.peak_megabytes() for service in services))}


if __name__ == "__main__":
    common.main(
        run, ["fsync", "default-flush", "dev-broker"], sagas=60_000, warmup=8000, concurrency=CONCURRENCY, partitions=4
    )
