"""One transaction for all of a service's partitions in this process.

Kafka's cost is mostly per transaction, so with one for each partition throughput would fall as partitions are added.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping

from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition, Writer

Records = Mapping[TopicPartition, list[Outgoing]]
Offsets = dict[TopicPartition, int]

COMMIT_TIMEOUT = 25
# Work goes on for this many times as long as a commit takes: enough to repay it, and then the next service can begin.
_WORK_PER_COMMIT = 7
# The upper limit bounds a transaction, and how long heartbeats wait for the loop.
_LEAST_WORK_MS, _MOST_WORK_MS = 60, 500


async def commit(writer: Writer, records: Records) -> Offsets:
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


class _Round:
    def __init__(self) -> None:
        self.records: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        self.offsets: Offsets = {}
        self.preparing = 0
        self.begun, self.prepared, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()


class Rounds:
    """Partitions prepare together, commit together, and only then take more input. A failure ends all their rounds."""

    def __init__(self, name: str, writer: Writer, timed: Callable[[float], None]) -> None:
        self.name = name
        """The last segment of the writer's transactional id, which no other writer ever has."""
        self.failed: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._writer, self._timed = writer, timed
        self._work_ms = self._share_ms = _LEAST_WORK_MS
        self._next: _Round | None = None
        self._task: asyncio.Task[None] | None = None

    async def take_part(self, prepare: Callable[[int], Awaitable[Records]]) -> Offsets:
        """Call `prepare` in the next round, with the milliseconds that it may take. Returns once that commits."""
        round = self._next = self._next or _Round()
        self._task = self._task or asyncio.create_task(self._lead())
        round.preparing += 1
        try:
            await round.begun.wait()
            self._check()
            records = await prepare(self._share_ms)
        finally:
            round.preparing -= 1
            round.prepared.set()
        if not records:
            return {}
        for partition, each in records.items():
            round.records[partition] += each
        await round.ended.wait()
        self._check()
        return round.offsets

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._writer.close()

    def _check(self) -> None:
        if self.failed.done():
            raise self.failed.result().with_traceback(None)

    async def _commit(self, records: Records) -> Offsets:
        clock = asyncio.get_running_loop().time
        began, offsets = clock(), await commit(self._writer, records)
        self._timed(seconds := clock() - began)
        wanted = int(1000 * _WORK_PER_COMMIT * seconds)
        self._work_ms = max(_LEAST_WORK_MS, min((self._work_ms + wanted) // 2, _MOST_WORK_MS))
        return offsets

    async def _lead(self) -> None:
        while round := self._next:
            self._next = None
            self._share_ms = self._work_ms // (round.preparing or 1)
            round.begun.set()
            while round.preparing:
                round.prepared.clear()
                await round.prepared.wait()
            try:
                round.offsets = await self._commit(round.records) if round.records else {}
            except Exception as error:
                self._writer.close()
                self.failed.set_result(error)
            round.ended.set()
            await asyncio.sleep(0)  # those who waited for this round are then in time for the next
        self._task = None
