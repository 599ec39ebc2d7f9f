"""One spell of owning one partition: take it over, then commit batch after batch until told to stop or an error.

    Phase          What it does                                              Next
    taking over    Fences the last owner, restores, and commits a claim      serving, aborting
    aborting       Told to stop, it gives the takeover one more second       draining, closed
    serving        Takes input, and commits                                  draining
    draining       Commits what its handlers finish                          letting go
    letting go     Makes its last commit, and waits until others can see it  closed

The shared writer drives it from `serving` on. An error ends any phase, and the worker then starts another session.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from sagabus.errors import Unavailable, is_interrupt
from sagabus.tally import Series
from sagabus.worker.alarm import Alarm
from sagabus.worker.commit import Commit
from sagabus.worker.intake import Intake, Poison
from sagabus.worker.site import Site
from sagabus.worker.state_store import FAR
from sagabus.worker.takeover import take_over
from sagabus.worker.timed_writer import COMMIT_TIMEOUT
from sagabus.worker.timers import Timers
from sagabus.worker.writer import Offsets, Records, SharedWriter, Sharer

# How long a stop waits for handlers. Past it they are cancelled, and the next owner runs them again.
DRAIN_MS = 25_000
# A stop waits this long for a takeover to finish, which leaves a clean checkpoint, but not for a long restore.
_TAKEOVER_GRACE = 1
# Offsets that passed only records of no interest are committed this late.
_IDLE_COMMIT_MS = 5000
_MARKER_POLL = 0.005

Phase = Literal["taking over", "aborting", "serving", "draining", "letting go", "closed"]


class Stall(NamedTuple):
    """Why a partition that is this process's makes no progress."""

    reason: Literal["starting", "restarting", "fetching", "mapping", "draining"]
    detail: str


class Session(Sharer):
    def __init__(self, site: Site, partition: int, poison: Poison) -> None:
        self.service = site.service.name
        self._phase: Phase = "taking over"
        self._site, self._log, self._partition, self._poison = site, site.topics.log, partition, poison
        self._term, self._alarm = site.membership.term, Alarm(self._log.now, self.notify)
        self._takeover_limit = asyncio.timeout(None)
        self._ended: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        # The writer's task is shared, and a saga's functions must see the variables of their own service.
        self._context = contextvars.copy_context()
        self._writer: SharedWriter | None = None
        self._commit: Commit | None = None
        self._took_input = False
        self.serving_since = self._commit_by = self._stop_by = FAR
        self._restore_remaining = 0
        self.abandoning: asyncio.Task[None] | None = None
        """Its handlers outlast it. The next session here waits for each, but no other process can."""

    def stop(self) -> None:
        if self._phase == "taking over":
            self._phase = "aborting"
            self._takeover_limit.reschedule(asyncio.get_running_loop().time() + _TAKEOVER_GRACE)
        elif self._phase == "serving":
            self._phase = "draining"
        self._stop_by = min(self._stop_by, self._log.now() + DRAIN_MS)
        self.notify()

    def notify(self) -> None:
        if self._writer:
            self._writer.notify(self)

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with self._takeover_limit:
                    writer = await self._take_over(stack)
                stack.push_async_callback(self._close)
                self._phase = "serving" if self._phase == "taking over" else "draining"
                self.serving_since = self._log.now()
                self._writer = writer
                writer.join(self)
                if error := await self._ended:
                    raise error
                await self._await_markers()
            except TimeoutError:
                if self._takeover_limit.expired():
                    raise Unavailable("It was told to stop before it had started.") from None
                raise
            finally:
                self._phase = "closed"

    def is_needlessly_apart(self) -> bool:
        """It has a writer of its service's own, could share again, and would interrupt no handler to do so."""
        is_idle = self._phase == "serving" and not self._processor.is_busy()
        return is_idle and self._writer is not None and self._site.writers.is_needlessly_apart(self._writer)

    def gauges(self) -> Iterator[tuple[Series, float]]:
        name = self._site.service.name
        yield ("restore_remaining", name), self._restore_remaining
        if self._phase in ("serving", "draining", "letting go"):
            yield ("partitions_owned", name), 1
            yield ("input_lag", name), self._reader.lag()
            yield from self._processor.gauges()

    def stall(self) -> Stall | None:
        if self._phase == "serving":
            if trouble := self._reader.trouble():
                return Stall("fetching", trouble)
            return Stall("mapping", trouble) if (trouble := self._processor.trouble()) else None
        if self._phase in ("draining", "letting go"):
            return Stall("draining", "It begins no handler, and waits for those at work to end.")
        return Stall("starting", "It is being taken over or restored.")

    def work(self, milliseconds: int) -> bool:
        self._took_input = False
        self._guarded(lambda: self._work(milliseconds))
        return self._took_input and self._processor.is_busy()

    def calls_ended(self) -> int:
        return self._processor.calls_ended() if self._processor.is_busy() else -1

    def seal(self) -> Records | None:
        self._guarded(self._seal)
        return self._commit.records if self._commit else None

    def finish(self, offsets: Offsets) -> None:
        self._guarded(lambda: self._finish(offsets))

    def fail(self, error: Exception) -> None:
        self._end(error.with_traceback(None) if isinstance(error, Unavailable) else error)  # every session raises it

    async def _take_over(self, stack: contextlib.AsyncExitStack) -> SharedWriter:
        site = self._site
        await site.check_topics()
        writer = await stack.enter_async_context(site.writers.shared(self.service, self._term))
        reader, self._batch, self._checkpoint = await take_over(
            site, self._partition, writer.name, self._is_ours, self.notify, self._note_restored, stack
        )
        self._processor = site.service.open(self._batch, site.meta)
        self._reader = self._processor.read_through(reader)
        self._committed = dict(self._reader.positions)
        self._timers = Timers(self._log, self._reader, self._batch.table.committed, self.notify)
        self._intake = Intake(self._reader, self._batch, self._processor, self._checkpoint, self._poison)
        return writer

    def _guarded(self, step: Callable[[], None]) -> None:
        """An error ends this session alone."""
        try:
            if not self._ended.done():
                self._context.run(step)
        except BaseException as error:  # whatever ended the writer's task would stall every partition
            if is_interrupt(error):
                raise
            self._end(error)

    def _work(self, milliseconds: int) -> None:
        processor = self._processor
        if self._phase == "draining":
            processor.stop()
            if not (processor.has_other_work() and processor.is_busy() and self._is_ours()):
                return
        self._check_term()
        if processor.has_room() and self._is_ours() and not self._intake.is_waiting():
            self._take_input(milliseconds)
            self._took_input = True

    def _take_input(self, milliseconds: int) -> None:
        intake, timers, now = self._intake, self._timers, self._log.now
        had_backlog, is_looped_back = intake.has_backlog(), intake.loopback()
        intake.records(stop_at=now() + milliseconds)
        if had_backlog or intake.has_backlog() or not is_looped_back:
            self.notify()
        if is_looped_back and not intake.has_backlog():
            if not self._checkpoint.carried:
                intake.timers(timers.due(), timers.read_until, stop_at=now() + milliseconds)
            elif self._phase == "serving" and min(self._reader.positions.values()) >= self._checkpoint.carried:
                self.stop()  # the next session reads every input

    def _seal(self) -> None:
        processor, checkpoint = self._processor, self._checkpoint
        if not self._intake.loopback():
            self.notify()
        self._intake.flush()
        if self._phase == "draining" and (not processor.is_busy() or self._log.now() >= self._stop_by):
            processor.stop()
            # One that the group has dropped may have fenced the real owner in the middle of its work.
            checkpoint.clean, checkpoint.writer = not processor.is_busy() and self._is_ours(), ""
            self._phase = "letting go"
        if self._phase == "letting go" or self._is_commit_due():
            processor.before_commit()
            self._commit = Commit(self._site, self._batch, checkpoint, self._intake.positions())

    def _finish(self, offsets: Offsets) -> None:
        commit, self._commit = self._commit, None
        if commit:
            commit.finish(offsets)
            self._site.writers.spare_time.note_work()
            self._committed, self._commit_by = commit.positions, FAR
        if self._phase == "letting go":
            self._end(None)
        else:
            may_fire_timers = self._took_input and not self._checkpoint.carried
            self._alarm.set(min(self._stop_by, self._commit_by, self._timers.next_time() if may_fire_timers else FAR))

    def _end(self, error: BaseException | None) -> None:
        if self._writer:
            self._writer.leave(self)
        if not self._ended.done():
            self._ended.set_result(error)

    async def _await_markers(self) -> None:
        """A successor that could not yet see the last commit would fence the writer, under the partitions that stay."""
        state = self._site.topics.name(self.service, "state"), self._partition
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(COMMIT_TIMEOUT):
                while await self._log.stable_end(state) <= self._batch.table.committed.offset:
                    await asyncio.sleep(_MARKER_POLL)

    def _is_commit_due(self) -> bool:
        batch, now = self._batch, self._log.now()
        if self._commit_by == FAR and self._reader.positions != self._committed:
            self._commit_by = now + _IDLE_COMMIT_MS
        has_changes = bool(batch.records or batch.table.changed or batch.after_commit)
        return has_changes or self._commit_by <= now or (self._writer is not None and self._writer.is_idle())

    async def _close(self) -> None:
        self._end(None)
        self._alarm.cancel()
        self._timers.close()
        self._intake.receipts.close()
        self._batch.lost.set_result(None)
        task = asyncio.current_task()
        patience = 0 if task and task.cancelling() else min(DRAIN_MS, self._stop_by - self._log.now())
        abandoning = self._processor.abandon(patience / 1000)
        if patience > 0 and self._processor.has_other_work() and self._processor.is_busy():
            self._processor.stop()
            self.abandoning = asyncio.create_task(abandoning)
        else:
            await abandoning

    def _is_ours(self) -> bool:
        membership = self._site.membership
        return self._phase != "closed" and membership.alive() and membership.term == self._term

    def _note_restored(self, remaining: int) -> None:
        self._restore_remaining = remaining
        self._check_term()

    def _check_term(self) -> None:
        if self._site.membership.term != self._term:
            raise Unavailable("The group dropped this process, which was silent for longer than the session timeout.")
