"""One spell of owning one partition: take it over, then commit batch after batch until told to stop or an error.

    Phase          What it does                                              Next
    taking over    Fences the last owner, restores, and commits a claim      serving, aborting
    aborting       Told to stop, it gives the takeover one more second       draining, closed
    serving        Takes input, and commits                                  draining
    draining       Commits what its handlers finish, and then lets go        closed

An error ends any phase. The worker then starts another session.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from sagabus.errors import Unavailable
from sagabus.tally import Series
from sagabus.worker.alarm import Alarm
from sagabus.worker.commit import commit
from sagabus.worker.intake import Intake, Poison
from sagabus.worker.site import Site
from sagabus.worker.state_store import FAR
from sagabus.worker.takeover import take_over
from sagabus.worker.timers import Timers
from sagabus.worker.writer import COMMIT_TIMEOUT

# How long a stop waits for handlers. Past it they are cancelled, and the next owner runs them again.
DRAIN_MS = 25_000
# A stop waits this long for a takeover to finish, which leaves a clean checkpoint, but not for a long restore.
_TAKEOVER_GRACE = 1
# Offsets that passed only records of no interest are committed this late.
_IDLE_COMMIT_MS = 5000
_MARKER_POLL = 0.005


class Stall(NamedTuple):
    """Why a partition that is this process's makes no progress."""

    reason: Literal["starting", "restarting", "fetching", "draining"]
    detail: str


class Session:
    def __init__(self, site: Site, partition: int, poison: Poison) -> None:
        self._phase: Literal["taking over", "aborting", "serving", "draining", "closed"] = "taking over"
        self._site, self._log, self._partition, self._poison = site, site.topics.log, partition, poison
        self._term, self._alarm = site.membership.term, Alarm(self._log.now)
        self._takeover_limit = asyncio.timeout(None)
        self.serving_since = self._commit_by = self._stop_by = FAR
        self._restore_remaining = 0

    def stop(self) -> None:
        if self._phase == "taking over":
            self._phase = "aborting"
            self._takeover_limit.reschedule(asyncio.get_running_loop().time() + _TAKEOVER_GRACE)
        elif self._phase == "serving":
            self._phase = "draining"
        self._stop_by = min(self._stop_by, self._log.now() + DRAIN_MS)
        self.notify()

    def notify(self, *_: object) -> None:
        self._alarm.notified.set()

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with self._takeover_limit:
                    await self._take_over(stack)
                stack.push_async_callback(self._close)
                self._phase = "serving" if self._phase == "taking over" else "draining"
                self.serving_since = self._log.now()
                await self._serve()
                await self._drain()
            except TimeoutError:
                if self._takeover_limit.expired():
                    raise Unavailable("It was told to stop before it had started.") from None
                raise
            finally:
                self._phase = "closed"

    def gauges(self) -> Iterator[tuple[Series, float]]:
        name = self._site.service.name
        yield ("restore_remaining", name), self._restore_remaining
        if self._phase in ("serving", "draining"):
            yield ("partitions_owned", name), 1
            yield ("input_lag", name), self._reader.lag()
            yield from self._processor.gauges()

    def stall(self) -> Stall | None:
        if self._phase == "serving":
            return Stall("fetching", trouble) if (trouble := self._reader.trouble()) else None
        if self._phase == "draining":
            return Stall("draining", "It reads nothing more, and waits for its handlers to end.")
        return Stall("starting", "It is being taken over or restored.")

    async def _take_over(self, stack: contextlib.AsyncExitStack) -> None:
        site = self._site
        await site.check_topics()
        self._writer = await stack.enter_async_context(site.writers.shared(site.service.name, self._term))
        self._writer.failed.add_done_callback(self.notify)
        stack.callback(self._writer.failed.remove_done_callback, self.notify)
        self._reader, self._batch, self._checkpoint = await take_over(
            site,
            self._partition,
            self._writer.name,
            self._is_ours,
            self._alarm.notified.set,
            self._note_restored,
            stack,
        )
        self._committed = dict(self._reader.positions)
        self._timers = Timers(self._log, self._reader, self._batch.table.committed)
        self._processor = site.service.open(self._batch, site.meta)
        self._intake = Intake(self._reader, self._batch, self._processor, self._checkpoint, self._poison)

    async def _serve(self) -> None:
        while self._phase == "serving":
            await self._timers.sample()
            may_fire_timers = await self._process_batch() and not self._checkpoint.carried
            if self._phase == "serving":
                await self._alarm.wait(min(self._commit_by, self._timers.next_time() if may_fire_timers else FAR))

    async def _drain(self) -> None:
        self._processor.stop()
        while self._processor.is_busy() and self._log.now() < self._stop_by:
            await self._process_batch()
            if self._processor.is_busy():
                await self._alarm.wait(self._stop_by)
        await self._process_batch(is_last=True)
        # A successor that could not yet see that commit would fence the writer, under the partitions that stay.
        state = self._site.topics.name(self._batch.service, "state"), self._partition
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(COMMIT_TIMEOUT):
                while await self._log.stable_end(state) <= self._batch.table.committed.offset:
                    await asyncio.sleep(_MARKER_POLL)

    async def _process_batch(self, is_last: bool = False) -> bool:
        """Returns whether it could take input."""
        processor, checkpoint = self._processor, self._checkpoint
        async with self._writer.next_transaction(self._site.service.name) as write:
            self._alarm.notified.clear()
            if self._phase == "serving":
                self._check_term()
            if takes_input := self._phase == "serving" and processor.has_room() and self._is_ours():
                self._take_input()
                if processor.is_busy():
                    await processor.settle()
            if not self._intake.own_records(stop_at=self._log.now() + self._writer.share_ms):
                self.notify()
            self._intake.flush()
            if is_last:
                # One that the group has dropped may have fenced the real owner in the middle of its work.
                checkpoint.clean, checkpoint.writer = not processor.is_busy() and self._is_ours(), ""
            if is_last or self._is_commit_due():
                processor.before_commit()
                await commit(self._site, self._batch, checkpoint, positions := self._intake.positions(), write)
                self._committed, self._commit_by = positions, FAR
        return takes_input

    def _take_input(self) -> None:
        intake, timers, share = self._intake, self._timers, self._writer.share_ms
        had_backlog, has_no_own = intake.has_backlog(), intake.own_records(stop_at=self._log.now() + share)
        intake.records(stop_at=self._log.now() + share)
        if had_backlog or intake.has_backlog() or not has_no_own:
            self.notify()
        if has_no_own and not intake.has_backlog():
            if not self._checkpoint.carried:
                intake.timers(timers.due(), timers.read_until, stop_at=self._log.now() + share)
            elif min(self._reader.positions.values()) >= self._checkpoint.carried:
                self.stop()  # the next session reads every input

    def _is_commit_due(self) -> bool:
        batch, now = self._batch, self._log.now()
        if self._commit_by == FAR and self._reader.positions != self._committed:
            self._commit_by = now + _IDLE_COMMIT_MS
        has_changes = bool(batch.records or batch.table.changed or batch.after_commit)
        return has_changes or self._commit_by <= now or self._writer.is_idle()

    async def _close(self) -> None:
        self._alarm.cancel()
        self._batch.lost.set_result(None)
        task = asyncio.current_task()
        patience = 0 if task and task.cancelling() else min(DRAIN_MS, self._stop_by - self._log.now())
        await self._processor.abandon(patience / 1000)

    def _is_ours(self) -> bool:
        membership = self._site.membership
        return self._phase != "closed" and membership.alive() and membership.term == self._term

    def _note_restored(self, remaining: int) -> None:
        self._restore_remaining = remaining
        self._check_term()

    def _check_term(self) -> None:
        if self._site.membership.term != self._term:
            raise Unavailable("The group dropped this process, which was silent for longer than the session timeout.")
