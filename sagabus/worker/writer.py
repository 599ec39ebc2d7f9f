"""One transaction for all the partitions of all the services in this process.

Kafka's cost is mostly per transaction, so with one for each partition throughput would fall as partitions are added.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition, Writer
from sagabus.tally import Tally
from sagabus.telemetry.metrics import Metrics

Records = Mapping[TopicPartition, list[Outgoing]]
Offsets = dict[TopicPartition, int]
Write = Callable[[Records], Awaitable[Offsets]]

COMMIT_TIMEOUT = 25
# Kafka forgets a transactional id that is idle, by default for 7 days. The writer would learn of that only from its
# next commit, whose handlers have run by then.
_LONGEST_IDLE = 300
# Work goes on for this many times as long as a commit takes: enough to repay it, and then the next service can begin.
_WORK_PER_COMMIT = 7
# The upper limit bounds a transaction, and how long heartbeats wait for the loop.
_LEAST_WORK_MS, _MOST_WORK_MS = 60, 500


async def write_in_time(writer: Writer, records: Records) -> Offsets:
    await writer.wait_for_quota()
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        # Second by second: while a handler blocks the loop the commit goes on, and that time must not count against it.
        nonlocal timer
        if left:
            timer = loop.call_later(1, tick, left - 1)
        else:
            timeout.reschedule(0)

    timer = loop.call_later(1, tick, COMMIT_TIMEOUT - 1)
    try:
        async with asyncio.timeout(None) as timeout:
            return await writer.write(records)
    except TimeoutError:
        raise Unavailable(f"A commit took more than {COMMIT_TIMEOUT} s.") from None
    finally:
        timer.cancel()


class _Transaction:
    def __init__(self) -> None:
        self.records: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        self.offsets: Offsets = {}
        self.preparing: set[object] = set()
        self.services: set[str] = set()
        self.begun, self.prepared, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()


class SharedWriter:
    """Partitions prepare together, commit together, and only then take more input. A failure restarts them all."""

    def __init__(self, name: str, writer: Writer, metrics: Metrics) -> None:
        self.name = name
        """The last segment of the writer's transactional id, which no other writer ever has."""
        self.failed: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.share_ms = self._work_ms = _LEAST_WORK_MS
        """How long each partition may work for the transaction that has begun."""
        self._writer, self._metrics = writer, metrics
        self._committed_at = time.monotonic()
        self._next: _Transaction | None = None
        self._task: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def next_transaction(self, service: str) -> AsyncIterator[Write]:
        """It commits once each partition that has joined it has written, or has left the block without writing."""
        transaction = self._next = self._next or _Transaction()
        self._task = self._task or asyncio.create_task(self._run())
        transaction.preparing.add(partition := object())

        def prepared() -> None:
            transaction.preparing.discard(partition)
            transaction.prepared.set()

        async def write(records: Records) -> Offsets:
            for target, each in records.items():
                transaction.records[target] += each
            transaction.services.add(service)
            prepared()
            await self._wait(transaction.ended)
            return transaction.offsets

        try:
            await self._wait(transaction.begun)
            yield write
        finally:
            prepared()

    def is_idle(self) -> bool:
        """Then a partition commits its checkpoint, though nothing has changed. Kafka goes by real time."""
        return time.monotonic() > self._committed_at + _LONGEST_IDLE

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._writer.close()

    async def _wait(self, event: asyncio.Event) -> None:
        await event.wait()
        if self.failed.done():
            raise self.failed.result().with_traceback(None)

    async def _run(self) -> None:
        while transaction := self._next:
            self._next, self.share_ms = None, self._work_ms // (len(transaction.preparing) or 1)
            transaction.begun.set()
            while transaction.preparing:
                transaction.prepared.clear()
                await transaction.prepared.wait()
            try:
                transaction.offsets = await self._write(transaction) if transaction.records else {}
            except Exception as error:
                self._writer.close()
                self.failed.set_result(error)
            transaction.ended.set()
            await asyncio.sleep(0)  # those who waited for this transaction are then in time for the next
        self._task = None

    async def _write(self, transaction: _Transaction) -> Offsets:
        clock, tally = asyncio.get_running_loop().time, Tally()
        began, offsets = clock(), await write_in_time(self._writer, transaction.records)
        seconds, self._committed_at = clock() - began, time.monotonic()
        for service in transaction.services:
            tally.seconds["commit_duration_seconds", service].append(seconds)
        self._metrics.add(tally)
        wanted = int(1000 * _WORK_PER_COMMIT * seconds)
        self._work_ms = max(_LEAST_WORK_MS, min((self._work_ms + wanted) // 2, _MOST_WORK_MS))
        return offsets
