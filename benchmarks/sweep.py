"""Workloads of many shapes, and every interface that users call. Each outcome is checked. Kafka syncs to disk."""

import argparse
import asyncio
import base64
import gc
import json
import random
import sys
import time
from dataclasses import asdict, replace

import uvloop

from benchmarks import interfaces
from benchmarks.common import Json, scaled
from benchmarks.rig import Rig
from benchmarks.sagabus_order import warm_rig
from benchmarks.wide.shapes import Asked, Shape, start_of
from sagabus import Client

MODULES = ["benchmarks.wide.sagas", "benchmarks.wide.work"]
SHAPES = {
    "3 steps": Shape(20_000),
    "1 step": Shape(10_000, steps=1),
    "3 steps, 400 in flight": Shape(6000, in_flight=400),
    "200 steps": Shape(2000, steps=200),
    "10 KB payloads": Shape(4000, in_flight=1000, payload=10_000),
    "500 KB payloads": Shape(100, in_flight=20, payload=500_000),
    "a tenth compensate": Shape(20_000, failing=0.1),
    "half compensate": Shape(6000, failing=0.5),
    "all compensate": Shape(6000, failing=1),
    "choreography": Shape(20_000, choreography=True, failing=0.1),
    "half on one key": Shape(6000, skewed=True),
    "ten sagas, one participant": Shape(20_000, sagas=10),
    "expiry running": Shape(15_000, retention=4),
    "fan-out of 1,000": Shape(1, fan_out=1000),
    "fan-out of 10,000": Shape(1, fan_out=10_000),
    "fan-out of 1,000, last fails": Shape(1, fan_out=1000, failing=1),
    "fan-out of 10,000, last fails": Shape(1, fan_out=10_000, failing=1),
}


async def drive(bus: Client, shape: Shape, numbers: range) -> None:
    # Random text, so that compression flatters nothing.
    noise = base64.b64encode(random.Random(1).randbytes(2 * shape.payload + 100_000)).decode()
    waiting = iter(numbers)

    async def client() -> None:
        for number in waiting:
            cls = Asked if shape.choreography else start_of(number % shape.sagas)
            text = noise[(offset := number * 7919 % (shape.payload + 100_000)) : offset + shape.payload]
            outcome = await (
                await bus.start(cls(number=number, fails=shape.fails(number), text=text), str(number))
            ).result()
            if outcome.status != ("compensated" if shape.fails(number) else "completed"):
                raise RuntimeError(f"Run {number} of {shape} ended {outcome.status}.")

    await asyncio.gather(*(client() for _ in range(shape.in_flight)))


async def measure(stage: Rig, shape: Shape, scale: float) -> Json:
    shape = replace(shape, runs=scaled(shape.runs, scale))
    _, work = stage.start_all(MODULES, {"SHAPE": json.dumps(asdict(shape))})
    warm = max(1, shape.runs // 20 if shape.steps < 10 else 1)
    async with Client(stage.settings) as bus:
        await drive(bus, shape, range(warm))
        before, began = work.metric("sagabus_messages_handled_total"), time.perf_counter()
        await drive(bus, shape, range(warm, warm + shape.runs))
        seconds = time.perf_counter() - began
    calls, width = work.metric("sagabus_messages_handled_total") - before, shape.fan_out or shape.steps
    expected = sum(width + (width - 1) * shape.fails(number) for number in range(warm, warm + shape.runs))
    if calls != expected:
        raise RuntimeError(f"{shape}: handlers were called {calls:.0f} times, not {expected}.")
    peak = max(service.peak_megabytes() for service in stage.services)
    stage.stop_all()
    return {
        "seconds": round(seconds, 2),
        "runs_per_s": round(shape.runs / seconds, 1),
        "calls_per_s": round(calls / seconds),
        "peak_mb": round(peak),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="those whose name holds this")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    args, results = parser.parse_args(), {}
    gc.set_threshold(400_000, 10, 10)
    with warm_rig(fsync=True, scale=args.scale) as stage:
        chosen = [(name, shape) for name, shape in SHAPES.items() if args.only in name]
        for number, (name, shape) in enumerate(chosen):
            stage.settings = stage.settings.model_copy(update={"namespace": f"shape{number}"})
            results[name] = uvloop.run(measure(stage, shape, args.scale))
            print(name, results[name], file=sys.stderr)
        if args.only in "interfaces":
            results["interfaces"] = interfaces.measure(stage, args.scale)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
