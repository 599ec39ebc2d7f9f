"""The order workload under other conditions, each beside the plain one on the same broker, which syncs to disk."""

import argparse
import asyncio
import gc
import itertools
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

import uvloop

from benchmarks import common
from benchmarks.common import Json
from benchmarks.rig import Rig
from benchmarks.sagabus_order import CONCURRENCY, PROCESSES, run_saga, warm_rig
from sagabus import Client

WAITING = [*PROCESSES[:2], *(f"{module} benchmarks.order.waiting" for module in PROCESSES[2:])]
COLD = [f"{module} benchmarks.variants.without_standbys" for module in PROCESSES]
SETUPS = {"plain": PROCESSES, "no standbys": COLD, "50 ms handlers": WAITING}


async def throughput(bus: Client, numbers: Iterator[int], runs: int) -> float:
    first = next(numbers) * 10**6
    await common.closed_loop(lambda order: run_saga(bus, order), range(first, first + 1000), CONCURRENCY)
    began = time.perf_counter()
    await common.closed_loop(lambda order: run_saga(bus, order), range(first + 1000, first + 1000 + runs), CONCURRENCY)
    return runs / (time.perf_counter() - began)


async def p99_ms(bus: Client, numbers: Iterator[int], rate: float, seconds: float) -> float:
    first, times = next(numbers) * 10**6, common.arrivals(rate, int(rate * seconds), seed=1)
    samples = await common.open_loop(lambda order: run_saga(bus, order), range(first, first + len(times)), times)
    return float(common.percentiles(samples)["p99_ms"])


async def idle_share(stage: Rig, seconds: float) -> float:
    """The busiest process's use of a core, in percent."""
    await asyncio.sleep(6)  # until the last offsets are committed
    before = [service.cpu_seconds() for service in stage.services]
    await asyncio.sleep(seconds)
    return max(
        100 * (service.cpu_seconds() - used) / seconds for service, used in zip(stage.services, before, strict=True)
    )


async def measure(stage: Rig, rounds: int, runs: int) -> Json:
    figures: dict[str, list[float]] = defaultdict(list)
    numbers = itertools.count(1)
    for round, (name, modules) in itertools.product(range(rounds), SETUPS.items()):
        services = stage.start_all(modules)
        if any(service.metric("sagabus_standby{") for service in services) == (modules is COLD):
            raise RuntimeError(f'The setup "{name}" is not what its name says.')
        async with Client(stage.settings) as bus:
            before = stage.cpu_seconds()
            figures[name].append(await throughput(bus, numbers, runs))
            figures[f"{name}, CPU"].append(stage.cpu_seconds() - before)
            if name == "plain":
                figures["p99"].append(await p99_ms(bus, numbers, figures[name][-1] / 2, seconds=6))
                if round == 0:
                    figures["idle"].append(await idle_share(stage, seconds=10))
        stage.stop_all()
    median = {name: statistics.median(values) for name, values in figures.items()}
    return {
        "runs_per_s": round_to(median["plain"]),
        "ratio_50_ms_handlers": round_to(median["50 ms handlers"] / median["plain"]),
        "ratio_to_no_standbys": round_to(median["plain"] / median["no standbys"]),
        "cpu_ratio_to_no_standbys": round_to(median["plain, CPU"] / median["no standbys, CPU"]),
        "p99_ms_at_half_load": round_to(median["p99"]),
        "idle_percent_of_a_core": round_to(median["idle"]),
    }


def round_to(figure: float) -> float:
    return float(f"{figure:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=common.positive, default=3)
    parser.add_argument("--runs", type=common.positive, default=24_000)
    parser.add_argument("--default-flush", action="store_true", help="Kafka does not sync")
    args = parser.parse_args()
    gc.set_threshold(400_000, 10, 10)
    with warm_rig(fsync=not args.default_flush) as stage:
        print(json.dumps(uvloop.run(measure(stage, args.rounds, args.runs))))


if __name__ == "__main__":
    main()
