"""One trial: load and faults in step with each other, then calm, then the check."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from chaos import history
from chaos.checker import Verdict, check
from chaos.faults import FAULTS, LANES, Lane, inflict
from chaos.load import Load
from chaos.rig import NAMESPACE, Rig, until
from sagabus import Client

# The runs are cut into a share for each fault, and a share is spread over at least this long.
_SHARE_SECONDS = 4
# The load and the faults may be this part of the trial apart, so that neither idles while the other is slow.
_SLACK = 0.15
_TICK = 0.2
_RUNS_FOR_A_SCHEDULE, _MOST_SCHEDULES = 100, 400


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
        self._lanes = {lane: asyncio.Lock() for lane in LANES}
        self._result = Result()

    async def run(self) -> Result:
        result = self._result
        async with Rig.running(self._folder) as self._rig:
            self._began = time.monotonic()
            async with Client(self._rig.proxied) as bus, asyncio.TaskGroup() as tasks:
                load = self._load = self._rig.load = Load(bus, self._seed, self._folder)
                helpers = tasks.create_task(load.follow()), tasks.create_task(load.sign_late())
                async with load.scheduling(min(_MOST_SCHEDULES, math.ceil(self._runs / _RUNS_FOR_A_SCHEDULE))):
                    await asyncio.wait([tasks.create_task(each) for each in (self._send(), *map(self._inflict, LANES))])
                    self._say("the faults have stopped")
                    await load.drain()
                await load.take_stock()
                for helper in helpers:
                    helper.cancel()
            result.seconds = time.monotonic() - self._began
            await self._rig.stop_workers()
            await until(self._rig.is_in_sync, 60)
            self._say("reading the topics")
            await asyncio.to_thread(history.record, self._rig.cluster.address, NAMESPACE, self._folder)
        result.verdict = check(self._folder, pauses=self._rig.pauses)
        for death in self._rig.deaths:
            result.verdict.violate("worker gave up", death)
        return result

    def _has_time(self) -> bool:
        return time.monotonic() < self._began + self._seconds

    def _slack(self) -> float:
        """In shares. It shrinks to nothing at either end, so that every fault has at least half a share."""
        return min(_SLACK * len(self._faults), self._begun / 2, (len(self._faults) - self._begun) / 2)

    async def _send(self) -> None:
        load, last = self._load, time.monotonic()
        while load.sent < self._runs and (self._has_time() or load.has_orders):
            await asyncio.sleep(_TICK)
            elapsed, last = min(time.monotonic() - last, _SHARE_SECONDS), time.monotonic()
            # The last quarter of a share is kept for a fault that is about to begin.
            shares = self._begun + 1 + self._slack()
            if self._begun < len(self._faults) and not self._turn.locked():
                shares -= 0.25
            allowed = min(self._runs, math.ceil(shares * self._share))
            await load.send(min(allowed - load.sent, math.ceil(self._share * elapsed / _SHARE_SECONDS)))

    async def _inflict(self, lane: Lane) -> None:
        for number, kind in enumerate(self._faults):
            if FAULTS[kind].lanes[0] != lane:
                continue
            async with contextlib.AsyncExitStack() as held:
                for each in FAULTS[kind].lanes:
                    await held.enter_async_context(self._lanes[each])
                if not await self._await_turn():
                    return
                began = time.monotonic()
                hit = await inflict(kind, self._rig, Random(f"{self._seed} {number}"))
            self._result.faults[kind] += hit is not None
            self._say(f"{kind} ({time.monotonic() - began:.0f} s): {hit or 'hit nothing, and is not counted'}")

    async def _await_turn(self) -> bool:
        """A fault comes just after runs were sent, so that it always meets runs in flight."""
        async with self._turn:
            fresh = min(self._runs, self._load.sent + int(self._share / 8))
            due = max(fresh, int((self._begun + 0.5 - self._slack()) * self._share))
            while self._load.sent < due and self._has_time():
                await asyncio.sleep(_TICK)
            self._begun += 1
        return self._has_time()

    def _say(self, what: str) -> None:
        load = self._load
        print(
            f"{time.monotonic() - self._began:6.0f} s {load.sent:>9,} sent {load.ended:>9,} ended  {what}", flush=True
        )
