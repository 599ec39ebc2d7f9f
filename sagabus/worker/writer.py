"""One transaction for all the partitions of all the services in this process, and the one loop that drives them.

Kafka's cost is mostly per transaction, so with one for each partition throughput would fall as partitions are added.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from typing import Final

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


class Member(ABC):
    """A partition's part in one transaction, in the order of these methods. None of them raises."""

    service: str

    @abstractmethod
    def work(self, milliseconds: int) -> bool:
        """Take input for that long. Returns whether to `settle`."""

    @abstractmethod
    async def settle(self) -> None: ...

    @abstractmethod
    def seal(self, milliseconds: int) -> Records | None:
        """What it has to commit, if anything."""

    @abstractmethod
    def finish(self, offsets: Offsets) -> None:
        """The transaction has committed, or had nothing in it."""

    @abstractmethod
    def fail(self, error: Exception) -> None:
        """In place of any of the above."""


class SharedWriter:
    """Partitions prepare together, commit together, and only then take more input. A failure restarts them all."""

    def __init__(self, name: str, writer: Writer, metrics: Metrics) -> None:
        self.name = name
        """The end of the writer's transactional id, which no other writer ever has."""
        self.error: Exception | None = None
        self._writer, self._timed, self._metrics = writer, TimedWriter(writer), metrics
        self._loop = asyncio.get_running_loop()
        self._members: dict[Member, None] = {}
        self._ready: dict[Member, None] = {}
        self._woken: asyncio.Future[None] | None = None
        self._work_ms, self._committed_at = _LEAST_WORK_MS, time.monotonic()
        self._task = self._loop.create_task(self._run())

    def join(self, member: Member) -> None:
        self._members[member] = None
        self.notify(member)

    def leave(self, member: Member) -> None:
        self._members.pop(member, None)
        self._ready.pop(member, None)

    def notify(self, member: Member) -> None:
        """It takes part in the next transaction."""
        if member not in self._members:
            return
        if self.error:
            return member.fail(self.error)
        self._ready[member] = None
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def is_idle(self) -> bool:
        """Then a partition commits its checkpoint, though nothing has changed. Kafka goes by real time."""
        return time.monotonic() > self._committed_at + _LONGEST_IDLE

    def close(self) -> None:
        self._task.cancel()
        self._writer.close()

    async def _run(self) -> None:
        try:
            while True:
                if self._ready:
                    await asyncio.sleep(0)
                else:
                    self._woken = self._loop.create_future()
                    await self._woken
                members, self._ready = list(self._ready), {}
                await self._transact(members)
        except Exception as error:
            self.error = error
            self._writer.close()
            for member in list(self._members):
                member.fail(error)

    async def _transact(self, members: list[Member]) -> None:
        share = self._work_ms // (len(members) or 1)
        for member in [member for member in members if member.work(share)]:
            await member.settle()
        records: Records = {}
        services: set[str] = set()
        for member in members:
            if sealed := member.seal(share):
                services.add(member.service)
                for target, each in sealed.items():
                    records.setdefault(target, []).extend(each)
        offsets = await self._write(records, services) if records else {}
        for member in members:
            member.finish(offsets)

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
