"""One trial: load and faults in step with each other, then calm, then the check."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from chaos import history
from chaos.checker import Verdict, check
from chaos.faults import FAULTS, inflict
from chaos.load import Load
from chaos.rig import NAMESPACE, Rig, until
from sagabus import Client

# The runs are cut into a share for each fault, and a share is spread over at least this long.
_SHARE_SECONDS = 4
_TICK = 0.2


@dataclass
class Result:
    verdict: Verdict = field(default_factory=Verdict)
    faults: Counter[str] = field(default_factory=Counter)
    """Only those that hit something."""
    seconds: float = 0


class Trial:
    _rig: Rig
    _load: Load

    def __init__(self, folder: Path, seed: int, runs: int, faults: list[str], seconds: float) -> None:
        self._folder, self._seed, self._runs, self._faults, self._seconds = folder, seed, runs, faults, seconds
        self._share = runs / (len(faults) + 1)
        self._begun = 0
        self._turn = asyncio.Lock()
        self._result = Result()

    async def run(self) -> Result:
        result = self._result
        async with Rig.running(self._folder) as self._rig:
            self._began = time.monotonic()
            async with Client(self._rig.proxied) as bus, asyncio.TaskGroup() as tasks:
                self._load = self._rig.load = Load(bus, self._seed, self._folder / "starts.ledger")
                follower = tasks.create_task(self._load.follow())
                work = self._send(), self._inflict(on_brokers=True), self._inflict(on_brokers=False)
                await asyncio.wait([tasks.create_task(each) for each in work])
                self._say("the faults have stopped")
                await self._load.drain()
                follower.cancel()
            result.seconds = time.monotonic() - self._began
            await self._rig.stop_workers()
            await until(self._rig.is_in_sync, 60)
            self._say("reading the topics")
            await asyncio.to_thread(history.record, self._rig.cluster.address, NAMESPACE, self._folder)
        result.verdict = check(self._folder, pauses=result.faults["pause-worker"])
        for death in self._rig.deaths:
            result.verdict.violate("worker gave up", death)
        return result

    def _has_time(self) -> bool:
        return time.monotonic() < self._began + self._seconds

    async def _send(self) -> None:
        load, last = self._load, time.monotonic()
        while load.sent < self._runs and self._has_time():
            await asyncio.sleep(_TICK)
            elapsed, last = min(time.monotonic() - last, _SHARE_SECONDS), time.monotonic()
            allowed = min(self._runs, math.ceil((self._begun + 1) * self._share))
            await load.send(min(allowed - load.sent, math.ceil(self._share * elapsed / _SHARE_SECONDS)))

    async def _inflict(self, on_brokers: bool) -> None:
        for number, kind in enumerate(self._faults):
            if FAULTS[kind].on_brokers == on_brokers and await self._await_turn():
                hit = await inflict(kind, self._rig, Random(f"{self._seed} {number}"))
                self._result.faults[kind] += hit is not None
                self._say(f"{kind}: {hit or 'hit nothing, and is not counted'}")

    async def _await_turn(self) -> bool:
        """A fault comes in the middle of a share, so that it always meets runs in flight."""
        async with self._turn:
            while self._load.sent < int((self._begun + 0.5) * self._share) and self._has_time():
                await asyncio.sleep(_TICK)
            self._begun += 1
        return self._has_time()

    def _say(self, what: str) -> None:
        load = self._load
        print(
            f"{time.monotonic() - self._began:6.0f} s {load.sent:>9,} sent {load.ended:>9,} ended  {what}", flush=True
        )
