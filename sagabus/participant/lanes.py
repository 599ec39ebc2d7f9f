"""One lane for each routing key: its jobs run in order, and lanes run side by side."""

import asyncio
import contextlib
import logging
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Final

from sagabus.errors import Refused, SagabusError, Unavailable
from sagabus.participant.answering import Answering
from sagabus.participant.backlog import Backlog, Revive
from sagabus.participant.jobs import ANSWER, Job
from sagabus.participant.limiter import Caller, Permit
from sagabus.participant.quarantine import trial_seconds
from sagabus.participant.runtime import Runtime
from sagabus.participant.screening import Screening
from sagabus.plan.contexts import base_context
from sagabus.tally import Series
from sagabus.wire.builtin import describe
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.service import Processor

logger = logging.getLogger("sagabus")

_LEASE_POLL: Final = 0.05
# A backlog that is full for this long, while handlers are idle, is waiting on a few slow keys.
_SPILL_AFTER: Final = 0.25
# Handlers that block the loop begin for this long in one turn of it. Then commits and probes have theirs.
_TURN_MS: Final = 100
SLOW_MS: Final = 30_000
# For a cancelled handler to end. A thread cannot be made to.
_CANCEL_PATIENCE: Final = 1


class Lanes(Processor):
    """The half of a participant's processor that runs jobs."""

    def __init__(self, runtime: Runtime, batch: Batch, answering: Answering, revive: Revive) -> None:
        self._runtime, self._batch, self._answering = runtime, batch, answering
        self._concurrency, self._quarantine = runtime.concurrency, runtime.quarantine
        self._loop = asyncio.get_running_loop()
        # Each call starts from this, and not from that of the call before it, whose task starts the next.
        self._context = base_context()
        self._backlog = Backlog(batch, revive, self._schedule)
        self._ready: deque[Job] = deque()
        self._running: dict[Job, asyncio.Task[None]] = {}
        self._screening = Screening(batch, self._backlog, self._schedule, self._ready, self._running)
        self._held = self._screening.held
        self._backing_off: dict[Job, asyncio.TimerHandle] = {}
        self._limited: dict[Job, asyncio.TimerHandle | None] = {}
        """Those that wait for their handler's limit, each with the timer of its expiry."""
        self._limiters = {handler.limiter: None for handler, _ in runtime.routes.values() if handler.limiter}
        self._caller = Caller(self._has_slot, self._permitted)
        self._trial_ends: set[asyncio.Task[None]] = set()
        self._spill_timer: asyncio.TimerHandle | None = None
        self._slow_timer: asyncio.TimerHandle | None = None
        self._finished = self._turn_began = self._cleared_at = self._slow_seen_until = 0
        self._stopped = False
        self._error: Exception | None = None

    def _resume(self) -> None:
        queues, now = self._backlog.resume(), self._batch.now()
        suspects: list[tuple[int, Job]] = []
        for queue in queues:
            # Nothing runs in a queue whose head waits for a retry.
            is_due = queue[0].retry_at <= now
            for place, job in enumerate(queue):
                if is_due and self._batch.handover == "crashed":
                    job.note_crash(place == 0)
                elif job.standing != "killed":
                    job.standing = "free"
                if job.trials or job.suspicion:
                    self._backlog.changed(job)
                if is_due and job.suspicion and not job.trials:
                    suspects.append((place, job))
        self._screening.begin([job for _, job in sorted(suspects, key=itemgetter(0))])
        for queue in queues:
            self._schedule(queue[0])

    def has_room(self) -> bool:
        if has_room := self._backlog.has_room():
            if self._spill_timer:
                self._spill_timer.cancel()
                self._spill_timer = None
        elif self._spill_timer is None:
            self._spill_timer = self._loop.call_later(_SPILL_AFTER, self._spill)
        return has_room

    def is_busy(self) -> bool:
        return bool(self._running)

    def flush(self) -> None:
        if self._error:
            raise self._error

    def before_commit(self) -> None:
        self._backlog.save()

    def gauges(self) -> Iterator[tuple[Series, float]]:
        since = self._batch.now() - SLOW_MS
        slow = Counter(job.handler.name for job in self._running if 0 < job.began <= since)
        limited = Counter(job.handler.name for job in self._limited)
        for gauge, counts in ("handlers_slow", slow), ("limit_waiting", limited):
            for name, count in counts.items():
                yield (gauge, self._runtime.name, name), count

    def calls_ended(self) -> int:
        return self._finished

    def stop(self) -> None:
        self._stopped = True
        self._screening.stop()
        for timer in (*self._backing_off.values(), self._spill_timer, self._slow_timer):
            if timer:
                timer.cancel()
        for job in list(self._limited):
            self._leave_limit(job)

    async def abandon(self, patience: float) -> None:
        """A handler that went on while its partition restarted could run beside its own compensation."""
        self.stop()
        abandoned = self._runtime.abandoned
        for job, task in self._running.items():
            if abandoned.setdefault(job.lane, task) is task:
                task.add_done_callback(partial(abandoned.pop, job.lane))
        try:
            if self._running and patience > 0:
                await asyncio.wait(self._running.values(), timeout=patience)
        finally:
            self._cancel()
        if self._running:
            await asyncio.wait(self._running.values(), timeout=_CANCEL_PATIENCE)
        for job in [job for job, task in self._running.items() if not task.done()]:
            self._warn(job, "cannot be stopped, and is left behind. This process will not serve its key meanwhile")

    def _cancel(self) -> None:
        if count := len(self._running):
            logger.warning("Cancelling %d handlers of %s. They will be run again.", count, self._runtime.name)
            for job, task in self._running.items():
                task.cancel()
                if job.permit:  # a task that has not begun runs no `finally`
                    task.add_done_callback(partial(_give_permit_back, job))

    def _schedule(self, job: Job) -> None:
        if self._backing_off:
            self._backing_off.pop(job, None)
        if self._stopped or (self._held and job in self._held):
            return
        if job.retry_at and (backoff := job.retry_at - self._batch.now()) > 0:
            self._backing_off[job] = self._loop.call_later(backoff / 1000, self._schedule, job)
        elif (limiter := job.handler.limiter) and not 0 < job.expires <= self._batch.now():
            left = (job.expires - self._batch.now()) / 1000
            self._limited[job] = self._loop.call_later(left, self._expired, job) if job.expires else None
            limiter.wait(self._caller, job)
        elif self._ready or len(self._running) >= self._concurrency:
            self._ready.append(job)
        else:
            self._start(job)

    def _has_slot(self) -> bool:
        return len(self._running) < self._concurrency and not self._stopped

    def _permitted(self, job: Job, permit: Permit) -> None:
        self._leave_limit(job)
        job.permit = permit
        self._start(job)

    def _expired(self, job: Job) -> None:
        """It needs no permit to be refused, and makes way for its compensation."""
        self._leave_limit(job)
        self._schedule(job)

    def _start_ready(self) -> None:
        if self._ready and self._has_slot():
            self._start(self._ready.popleft())

    def _offer_slot(self, ended: Job) -> None:
        """Jobs with a limit and jobs without take turns at it."""
        if self._finished % 2:
            self._start_ready()
        _give_permit_back(ended)
        for limiter in self._limiters:
            limiter.dispatch()

    def _leave_limit(self, job: Job) -> None:
        if timer := self._limited.pop(job):
            timer.cancel()
        if job.handler.limiter:
            job.handler.limiter.withdraw(self._caller, job)

    def _start(self, job: Job) -> None:
        self._running[job] = self._loop.create_task(
            self._run(job), name=job.handler.task_name, context=self._context.copy()
        )

    async def _run(self, job: Job) -> None:
        done = False
        try:
            if job.must_save or job.undoes or self._runtime.abandoned:
                await self._await_key(job)
            if job.handler.needs_thread:
                # Taken first, so that expiry and ownership are checked when the thread really starts.
                async with self._runtime.thread_slots:
                    done = await self._attempt(job)
            else:
                done = await self._attempt(job)
        except Exception as error:
            self._fail(job, error)
        finally:
            self._quarantine.begun.discard(self._running.pop(job))
            self._batch.notify()
            if self._limiters:
                self._offer_slot(job)
        self._finished += 1
        self._start_ready()
        if not done:
            job.began = 0
            self._backlog.changed(job)
            return self._schedule(job)
        try:
            self._backlog.finish(job)
        except Exception as error:  # it may read the key's next jobs from the table
            self._fail(job, error)

    async def _await_key(self, job: Job) -> None:
        while job.must_save and not self._stopped:
            await self._batch.committed()
        # Otherwise a crash would have the original called again, after this has undone it.
        if job.undoes and self._batch.table.is_uncommitted(row_key(ANSWER, job.lane, job.undoes)) and not self._stopped:
            await self._batch.committed()
        if (abandoned := self._runtime.abandoned.get(job.lane)) and not self._stopped:
            self._time(job, self._batch.now())
            await asyncio.wait([abandoned])

    async def _attempt(self, job: Job) -> bool:
        """Returns whether the job is finished."""
        quarantine = self._quarantine
        if job.attempt > 1 and not job.trials:
            job.trials = self._answering.earlier_trials(job)
        if job.standing == "killed":
            return self._answering.killed(job)
        if job.trials:
            await self._begin_trial(job)
        else:
            if quarantine.trial:
                await quarantine.trial.wait()
            quarantine.begun.add(self._running[job])
        # Many handlers begin within one millisecond, and one look serves them all.
        if (now := self._batch.now()) != self._cleared_at:
            now = self._cleared_at = await self._await_turn()
        if self._stopped:
            return False
        self._time(job, now)
        return await self._answering.attempt(job, now)

    async def _await_turn(self) -> int:
        """Until a handler may begin: the loop has had its turn, and the partition is certain to be ours."""
        batch = self._batch
        while self._turn_began and batch.now() > self._turn_began + _TURN_MS:
            await asyncio.sleep(0)
        if not self._turn_began:
            self._turn_began = batch.now()
            self._loop.call_soon(setattr, self, "_turn_began", 0)
        while not self._stopped and not batch.alive():
            await asyncio.sleep(_LEASE_POLL)
        return batch.now()

    async def _begin_trial(self, job: Job) -> None:
        await self._quarantine.enter(seconds := trial_seconds(job.trials))
        ending = self._loop.create_task(self._end_trial(job, self._running[job], seconds))
        self._trial_ends.add(ending)
        ending.add_done_callback(self._trial_ends.discard)
        if not self._stopped:
            self._warn(job, "was at work at two crashes or more, perhaps by chance, so it now runs alone")
            job.standing = "on trial"
            self._backlog.changed(job)
            await self._batch.committed()

    async def _end_trial(self, job: Job, task: asyncio.Task[None], seconds: float) -> None:
        """No other handler begins until the table says that the trial is over, or its crash would be this job's."""
        try:
            await asyncio.wait([task], timeout=seconds)
            job.standing = "free"
            self._backlog.changed(job)
            with contextlib.suppress(Unavailable):
                await self._batch.committed()
        finally:
            self._quarantine.leave()

    def _spill(self) -> None:
        self._spill_timer = None
        # With every handler busy, to read on would only move the backlog from Kafka into the table.
        # Suspects stay in memory, or they would come back from the table unwatched.
        if not self._ready and not self._held and not self._runtime.thread_slots.locked():
            self._backlog.spill()
            self._batch.notify()

    def _time(self, job: Job, now: int) -> None:
        job.began = now
        if self._slow_timer is None:
            self._slow_timer = self._loop.call_later(SLOW_MS / 1000, self._report_slow)

    def _report_slow(self) -> None:
        seen, now = self._slow_seen_until, self._batch.now()
        self._slow_seen_until, self._slow_timer = now - SLOW_MS, None
        for job in self._running:
            if seen < job.began <= self._slow_seen_until:
                self._warn(job, f"has been at work for {(now - job.began) // 1000} s. Its key waits")
        if later := [job.began for job in self._running if job.began > self._slow_seen_until]:
            self._slow_timer = self._loop.call_later(max(1, (min(later) + SLOW_MS - now) / 1000), self._report_slow)

    def _warn(self, job: Job, what: str) -> None:
        fields = {"process_id": job.process_id, "transaction_id": job.id}
        logger.warning("%s.%s, for %r, %s.", self._runtime.name, job.handler.name, job.process_id, what, extra=fields)

    def _fail(self, job: Job, error: Exception) -> None:
        if not isinstance(error, SagabusError):
            logger.error("%s crashed on %s.", self._runtime.name, job.envelope.origin(), exc_info=error)
            error = Refused(f"sagabus crashed beside {job.handler.name}, which is a fault to report: {describe(error)}")
        self._error, self._stopped = error, True


def _give_permit_back(job: Job, _: object = None) -> None:
    permit, job.permit = job.permit, None
    if permit:
        permit.end()
