"""One lane for each routing key: its jobs run in order, and lanes run side by side.

Offsets are committed without waiting for slow handlers, so a job that a commit passes is put in the table until done.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from sagabus.participant.jobs import QUEUED, Job
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

logger = logging.getLogger("sagabus")

# No more is read while this much waits, so a backlog stays in Kafka. A key that is slow and hot can fill it.
_MOST_JOBS = 4000
_MOST_BYTES = 16 * 1024 * 1024
_SETTLE_ROUNDS, _SETTLE_MS = 2000, 50
_LEASE_POLL = 0.05


class Lanes:
    def __init__(
        self, batch: Batch, attempt: Callable[[Job], Awaitable[bool]], concurrency: int, threads: asyncio.Semaphore
    ) -> None:
        self._batch, self._attempt, self._concurrency, self._threads = batch, attempt, concurrency, threads
        self._loop = asyncio.get_running_loop()
        # Each call starts from this, and not from that of the call before it, whose task starts the next.
        self._context = contextvars.copy_context()
        self._lanes: dict[str, deque[Job]] = {}
        self._ready: deque[Job] = deque()
        self._running: dict[Job, asyncio.Task[None]] = {}
        self._resting: dict[Job, asyncio.TimerHandle] = {}
        self._unsaved: dict[Job, None] = {}
        self._jobs = self._bytes = self._finished = self._sequence = 0
        self._stopped = False
        self._error: Exception | None = None

    def add(self, job: Job) -> None:
        self._jobs += 1
        self._bytes += len(job.envelope.value or b"")
        if job.row:
            self._sequence = max(self._sequence, int(job.row[-16:], 16))
        else:
            self._unsaved[job] = None
        if lane := self._lanes.get(job.key):
            lane.append(job)
        else:
            self._lanes[job.key] = deque((job,))
            self._schedule(job)

    def has_room(self) -> bool:
        return self._jobs < _MOST_JOBS and self._bytes < _MOST_BYTES

    def is_busy(self) -> bool:
        return bool(self._running)

    def flush(self) -> None:
        if self._error:
            raise self._error

    def save(self) -> None:
        for job in self._unsaved:
            if not job.row:
                self._sequence += 1
                job.row = row_key(QUEUED, job.key, f"{self._sequence:016x}")
            self._batch.table.put(job.row, job.to_row())
        self._unsaved = {}

    async def settle(self) -> None:
        until = self._batch.now() + _SETTLE_MS
        for _ in range(_SETTLE_ROUNDS):
            before = self._finished
            await asyncio.sleep(0)
            if self._finished == before or not self._running or self._batch.now() > until:
                break

    def stop(self) -> None:
        self._stopped = True
        for timer in self._resting.values():
            timer.cancel()

    async def abandon(self, patience: float) -> None:
        """A handler that went on while its partition restarted could run beside its own compensation."""
        self.stop()
        if self._running and patience > 0:
            await asyncio.wait(self._running.values(), timeout=patience)
        if tasks := list(self._running.values()):
            logger.warning("Cancelling %d handlers of %s. They will be run again.", len(tasks), self._batch.service)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _schedule(self, job: Job) -> None:
        if self._resting:
            self._resting.pop(job, None)
        if self._stopped:
            return
        if job.rest_until and (rest := job.rest_until - self._batch.now()) > 0:
            self._resting[job] = self._loop.call_later(rest / 1000, self._schedule, job)
        elif len(self._running) < self._concurrency:
            self._running[job] = self._loop.create_task(self._run(job), context=self._context.copy())
        else:
            self._ready.append(job)

    async def _run(self, job: Job) -> None:
        done = False
        try:
            if job.must_save:
                self._unsaved[job], job.must_save = None, False
                await self._batch.committed()
            if not job.handler.needs_thread:
                done = await self._attempt_if_ours(job)
            else:
                # Taken first, so that expiry and ownership are checked when the thread really starts.
                async with self._threads:
                    done = await self._attempt_if_ours(job)
        except Exception as error:
            self._error, self._stopped = error, True
        finally:
            del self._running[job]
            self._batch.notify()
        self._finished += 1
        following = self._finish(job) if done else job
        if not done:
            self._unsaved[job] = None
        if self._ready:
            self._schedule(self._ready.popleft())
        if following:
            self._schedule(following)

    async def _attempt_if_ours(self, job: Job) -> bool:
        while not self._stopped and not self._batch.alive():
            await asyncio.sleep(_LEASE_POLL)
        return not self._stopped and await self._attempt(job)

    def _finish(self, job: Job) -> Job | None:
        self._jobs -= 1
        self._bytes -= len(job.envelope.value or b"")
        self._unsaved.pop(job, None)
        if job.row:
            self._batch.table.delete(job.row)
        lane = self._lanes[job.key]
        lane.popleft()
        if lane:
            return lane[0]
        del self._lanes[job.key]
        return None
