"""`python -m chaos.soak`: a steady load with short retention, to see that memory and disk level off."""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from pathlib import Path

import uvloop

from chaos.load import is_signed_late, orders, set_schedules, sign, start
from chaos.messages import Order, Rental
from chaos.rig import NAMESPACE, SERVICES
from chaos.workers import MODULES, Worker
from sagabus import Client, Run, Settings
from sagabus.broker import Broker
from sagabus.log.kafka.admin import KafkaAdmin

_MIB = 1024 * 1024
# Each with the growth that passes for noise. Most of a worker's memory is its code, and a disk's peaks are uneven.
_SERIES = {"tracker memory": 0.02, "participant memory": 0.02, "state folders": 0.1, "broker disk": 0.1}
_SAMPLES, _LINES = 240, 20
_BROKER = {
    "log.retention.check.interval.ms": 2000,
    "log.initial.task.delay.ms": 2000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 2000,
    "transaction.state.log.segment.bytes": _MIB,
    "offsets.topic.segment.bytes": _MIB,
}


def peaks(series: Sequence[int]) -> tuple[int, int]:
    """Of the second third and the last. The first fills caches and retention; compaction makes the rest a sawtooth."""
    third = len(series) // 3
    return max(series[third : 2 * third]), max(series[2 * third :])


def is_flat(series: Sequence[int], noise: float) -> bool:
    middle, last = peaks(series)
    return last <= (1 + noise) * middle + _MIB


class Soak:
    def __init__(self, folder: Path, seconds: float, rate: int, retention: float) -> None:
        self._folder, self._seconds, self._rate, self._retention = folder, seconds, rate, retention
        self.sent = self.ended = 0
        self.samples: list[tuple[int, ...]] = []

    async def run(self) -> None:
        async with self._services() as settings, Client(settings) as bus, asyncio.TaskGroup() as tasks:
            # Two runs in a hundred, since each schedule starts one a minute.
            await set_schedules(bus, round(0.02 * 60 * self._rate))
            self._began, mix = time.monotonic(), orders(1)
            tasks.create_task(self._sample())
            while (elapsed := time.monotonic() - self._began) < self._seconds:
                batch = list(islice(mix, int(elapsed * self._rate) - self.sent))
                self.sent += len(batch)
                tasks.create_task(self._await_ends(bus, batch, await start(bus, batch)))
                await asyncio.sleep(0.25)

    async def _await_ends(self, bus: Client, batch: list[Order], runs: list[Run]) -> None:
        async with asyncio.timeout(180):
            await asyncio.sleep(0.5)  # so that most rentals have made their claim
            await sign(bus, (each.run for each in batch if isinstance(each, Rental) and is_signed_late(each.run)))
            for run in runs:
                await run.result()
                self.ended += 1

    @contextlib.asynccontextmanager
    async def _services(self) -> AsyncIterator[Settings]:
        with contextlib.ExitStack() as stack:
            broker = stack.enter_context(Broker(self._folder / "broker", properties=_BROKER))
            stack.callback(broker.kill)
            environment = {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": NAMESPACE}
            environment |= {"CHAOS_LEDGER": os.devnull, "CHAOS_RETENTION": str(self._retention)}
            self._workers = [
                stack.enter_context(contextlib.closing(Worker(each, self._folder / each, environment)))
                for each in MODULES
            ]
            for worker in self._workers:
                worker.start()
            for worker in self._workers:
                await worker.require_ready()
            settings = Settings.model_construct(brokers=broker.address, namespace=NAMESPACE)
            await self._shorten_retention(settings)
            yield settings

    async def _shorten_retention(self, settings: Settings) -> None:
        keep, roll = str(int(1000 * self._retention)), str(int(250 * self._retention))
        short = {"segment.ms": roll, "retention.ms": keep, "delete.retention.ms": roll}
        short["min.cleanable.dirty.ratio"] = "0.1"
        channels = "commands", "events", "forwarded", "replies", "state"
        with contextlib.closing(KafkaAdmin(settings)) as admin:
            layouts = await admin.layouts(
                [f"{NAMESPACE}.{each}.{channel}" for each in (*SERVICES, "notary") for channel in channels]
            )
            await admin.configure({name: layout.config | short for name, layout in layouts.items()})

    async def _sample(self) -> None:
        print(f"{'seconds':>8}{'runs ended':>12}", *(f"{name + ' MiB':>23}" for name in _SERIES), sep="")
        for number in range(1, _SAMPLES + 1):
            await asyncio.sleep(self._began + number * self._seconds / _SAMPLES - time.monotonic())
            folders = sum(_disk(worker.state_dir) for worker in self._workers)
            sample = *(_memory(worker.pid) for worker in self._workers), folders, _disk(self._folder / "broker/data")
            self.samples.append(sample)
            if number % (_SAMPLES // _LINES) == 0:
                sizes = "".join(f"{size / _MIB:23.1f}" for size in sample)
                print(f"{time.monotonic() - self._began:8.0f}{self.ended:12,}{sizes}", flush=True)


def _memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _disk(folder: Path) -> int:
    """Blocks in use, since Kafka's indexes are sparse."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += 512 * os.stat(os.path.join(parent, name)).st_blocks
    return total


def main() -> int:
    parser = argparse.ArgumentParser("python -m chaos.soak", description="See that memory and disk level off.")
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=300, help="runs a second (default: %(default)s)")
    parser.add_argument(
        "--retention", type=float, default=60, help="of receipts, answers and topics, in seconds (default: %(default)s)"
    )
    options = parser.parse_args()
    if min(options.minutes, options.rate, options.retention) <= 0:
        parser.error("every option must be positive")
    with tempfile.TemporaryDirectory(prefix="sagabus-soak-") as folder:
        soak = Soak(Path(folder), 60 * options.minutes, options.rate, options.retention)
        uvloop.run(soak.run())
    print(f"{soak.ended:,} of {soak.sent:,} runs ended. Peaks in the second third and in the last:")
    flat = []
    for (name, noise), series in zip(_SERIES.items(), zip(*soak.samples, strict=True), strict=True):
        middle, last = peaks(series)
        flat.append(is_flat(series, noise))
        print(f"  {name}: {middle / _MIB:.1f} and {last / _MIB:.1f} MiB, {'flat' if flat[-1] else 'GROWING'}")
    return not all(flat)


if __name__ == "__main__":
    sys.exit(main())
