"""One transaction for all the partitions of all the services in this process, and the one loop that drives them.

Kafka's cost is mostly per transaction, so with one for each partition throughput would fall as partitions are added.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final

from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition, Writer
from sagabus.tally import Tally
from sagabus.telemetry.metrics import Metrics
from sagabus.worker.timed_writer import TimedWriter

Records = dict[TopicPartition, list[Outgoing]]
Offsets = dict[TopicPartition, int]

# Kafka forgets a transactional id that is idle, by default for 7 days. The writer would learn of that only from its
# next commit, whose handlers have run by then.
_LONGEST_IDLE = 300
# Work goes on for this many times as long as a commit takes: enough to repay it, and then the next service can begin.
_WORK_PER_COMMIT: Final = 7
# The upper limit bounds a transaction, and how long heartbeats wait for the loop.
_LEAST_WORK_MS: Final = 60
_MOST_WORK_MS: Final = 500
_SETTLE_ROUNDS: Final = 2000
_SETTLE_SECONDS: Final = 0.05


class Sharer(ABC):
    """A partition's part in one transaction, in the order of these methods. None of them raises."""

    service: str

    @abstractmethod
    def work(self, milliseconds: int) -> bool:
        """Take input for that long. Returns whether handlers are then at work."""

    @abstractmethod
    def calls_ended(self) -> int:
        """How many handlers have ended so far; -1 once none is at work."""

    @abstractmethod
    def seal(self) -> Records | None:
        """What it has to commit, if anything."""

    @abstractmethod
    def finish(self, offsets: Offsets) -> None:
        """The transaction has committed, or had nothing in it."""

    @abstractmethod
    def fail(self, error: Exception) -> None:
        """In place of any of the above."""


class SharedWriter:
    """Partitions prepare together, commit together, and only then take more input. A failure restarts them all."""

    def __init__(self, name: str, writer: Writer, metrics: Metrics, failed: Callable[[], None]) -> None:
        self.name = name
        """The end of the writer's transactional id, which no other writer ever has."""
        self.error: Exception | None = None
        self._writer, self._timed, self._metrics = writer, TimedWriter(writer), metrics
        self._failed = failed
        self._loop = asyncio.get_running_loop()
        self._sharers: dict[Sharer, float] = {}
        """Each with the seconds for which it last worked."""
        self._ready: dict[Sharer, None] = {}
        self._retired = ""
        self._woken: asyncio.Future[None] | None = None
        self._work_ms, self._committed_at = _LEAST_WORK_MS, time.monotonic()
        self._task = self._loop.create_task(self._run())

    def join(self, sharer: Sharer) -> None:
        self._sharers[sharer] = 0.0
        self.notify(sharer)

    def leave(self, sharer: Sharer) -> None:
        self._sharers.pop(sharer, None)
        self._ready.pop(sharer, None)

    def notify(self, sharer: Sharer) -> None:
        """It takes part in the next transaction."""
        if sharer not in self._sharers:
            return
        if self.error:
            return sharer.fail(self.error)
        self._ready[sharer] = None
        self._wake()

    def is_idle(self) -> bool:
        """Then a partition commits its checkpoint, though nothing has changed. Kafka goes by real time."""
        return time.monotonic() > self._committed_at + _LONGEST_IDLE

    def retire(self, why: str) -> None:
        """Restart its partitions, once the commit that may be under way is through."""
        self._retired = why
        self._wake()

    def close(self) -> None:
        self._task.cancel()
        self._writer.close()

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    async def _run(self) -> None:
        try:
            while not self._retired:
                sharers, self._ready = list(self._ready), {}
                await self._transact(sharers)
                if self._ready or self._retired:
                    await asyncio.sleep(0)
                else:
                    self._woken = self._loop.create_future()
                    await self._woken
            self._fail(Unavailable(self._retired))
        except asyncio.CancelledError:
            self._fail(Unavailable("Its writer was closed."))
            raise
        except Exception as error:
            self._failed()
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.error = error
        self._writer.close()
        for sharer in list(self._sharers):
            sharer.fail(error)

    async def _transact(self, sharers: list[Sharer]) -> None:
        if busy := self._work(sharers):
            await self._settle(busy)
        records: Records = {}
        services: set[str] = set()
        for sharer in sharers:
            if sealed := sharer.seal():
                services.add(sharer.service)
                for target, each in sealed.items():
                    records.setdefault(target, []).extend(each)
        offsets = await self._write(records, services) if records else {}
        for sharer in sharers:
            sharer.finish(offsets)

    def _work(self, sharers: list[Sharer]) -> list[Sharer]:
        """Those with a backlog go last, and get the time that the others leave. Returns those with handlers at work."""
        took, now, busy = self._sharers, self._loop.time(), []
        until, even = now + self._work_ms / 1000, self._work_ms // (len(sharers) or 1)
        for done, sharer in enumerate(sorted(sharers, key=lambda each: took.get(each, 0.0))):
            if sharer.work(max(even, int(1000 * (until - now) / (len(sharers) - done)))):
                busy.append(sharer)
            began, now = now, self._loop.time()
            if sharer in took:
                took[sharer] = now - began
        return busy

    async def _settle(self, busy: list[Sharer]) -> None:
        """Handlers that need not wait finish now, and so have a part in this transaction."""
        until, ended = self._loop.time() + _SETTLE_SECONDS, [sharer.calls_ended() for sharer in busy]
        for _ in range(_SETTLE_ROUNDS):
            await asyncio.sleep(0)
            before, ended = ended, [sharer.calls_ended() for sharer in busy]
            if ended == before or max(ended) < 0 or self._loop.time() > until:
                break

    async def _write(self, records: Records, services: set[str]) -> Offsets:
        began, tally = self._loop.time(), Tally()
        offsets = await self._timed.write(records)
        seconds, self._committed_at = self._loop.time() - began, time.monotonic()
        for service in services:
            tally.seconds["commit_duration_seconds", service].append(seconds)
        self._metrics.add(tally)
        wanted = int(1000 * _WORK_PER_COMMIT * seconds)
        self._work_ms = max(_LEAST_WORK_MS, min((self._work_ms + wanted) // 2, _MOST_WORK_MS))
        return offsets
