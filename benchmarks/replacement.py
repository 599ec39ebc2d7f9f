"""Replacing the processes of a tracker while runs are started, and timing every one of those runs."""

import asyncio
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import common
from benchmarks.common import Json
from benchmarks.rig import Rig, Service
from benchmarks.sleeper import MODULE, Sleep
from sagabus import Client

# Load goes on for this long after a change, for what follows from it.
_AFTERWARDS, _PATIENCE = 3, 900


class Fleet:
    """Each process starts on an empty folder of its own."""

    def __init__(self, stage: Rig) -> None:
        self._stage = stage
        self._running: list[tuple[Service, Path]] = []
        self.seconds_to_ready: list[float] = []

    def add(self) -> None:
        folder, began = Path(tempfile.mkdtemp(dir=self._stage.settings.state_dir)), time.monotonic()
        (service,) = self._stage.start_all([MODULE], {"SAGABUS_STATE_DIR": str(folder)})
        self._running.append((service, folder))
        self.seconds_to_ready.append(round(time.monotonic() - began, 1))

    def remove_oldest(self, kill: bool = False) -> None:
        service, folder = self._running.pop(0)
        service.process.kill() if kill else service.process.terminate()
        service.process.wait()
        shutil.rmtree(folder)

    def old_before_new(self) -> None:
        for _ in list(self._running):
            self.remove_oldest()
            self.add()

    def new_before_old(self) -> None:
        for _ in list(self._running):
            self.add()
            self.remove_oldest()

    def crash(self) -> None:
        # The last process that a deploy stops leaves the others with new standbys to warm.
        deadline = time.monotonic() + _PATIENCE
        while not self._is_warm() and time.monotonic() < deadline:
            time.sleep(0.5)
        self.remove_oldest(kill=True)

    def _is_warm(self) -> bool:
        lines = [line for service, _ in self._running for line in service.get("/metrics").splitlines()]
        return sum('state="warm"' in line for line in lines) == self._stage.settings.partitions


async def replace(stage: Rig, rate: float) -> Json:
    fleet, result = Fleet(stage), {"starts_per_s": rate, "session_timeout_s": stage.settings.session_timeout}
    changes = {"at_rest": lambda: time.sleep(5), "scale_out": fleet.add}
    changes |= {each.__name__: each for each in (fleet.old_before_new, fleet.new_before_old, fleet.crash)}
    fleet.add()
    async with Client(stage.settings) as bus:
        await (await bus.start(Sleep(until=0))).result(_PATIENCE)
        for name, change in changes.items():
            samples = await under_load(bus, rate, change)
            longest = round(max(seconds for _, seconds in samples), 2)
            result[name] = {"runs": len(samples), **common.percentiles(samples), "longest_s": longest}
    return result | {"seconds_to_ready": fleet.seconds_to_ready}


async def under_load(bus: Client, rate: float, change: Callable[[], None]) -> list[common.Sample]:
    """For each run, the seconds from when it was due until it had ended."""

    async def one(due: float) -> common.Sample:
        outcome = await (await bus.start(Sleep(until=0))).result(_PATIENCE)
        if outcome.status != "completed":
            raise RuntimeError(f"A run ended as {outcome.status}.")
        return outcome.status, time.perf_counter() - due

    async def operate() -> None:
        await asyncio.sleep(1)
        await asyncio.to_thread(change)
        await asyncio.sleep(_AFTERWARDS)

    operator, runs, began = asyncio.create_task(operate()), [], time.perf_counter()
    for offset in itertools.takewhile(lambda _: not operator.done(), common.arrivals(rate, int(rate * _PATIENCE), 1)):
        await asyncio.sleep(began + offset - time.perf_counter())
        runs.append(asyncio.create_task(one(began + offset)))
    await operator
    return await asyncio.gather(*runs)
