"""One spell of owning one partition: take it over, then commit batch after batch until told to stop or an error."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from sagabus.errors import Unavailable
from sagabus.log.base import Reader, TopicPartition
from sagabus.tally import Series
from sagabus.worker.alarm import Alarm
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.commits import Commit
from sagabus.worker.copy import FAR
from sagabus.worker.deadlines import Deadlines
from sagabus.worker.intake import Intake, Poison
from sagabus.worker.rounds import COMMIT_TIMEOUT, Records, Rounds
from sagabus.worker.service import Processor
from sagabus.worker.site import Site
from sagabus.worker.takeover import Taken, take_over

# How long a stop waits for handlers. Past it they are cancelled, and the next owner runs them again.
DRAIN_MS = 25_000
# A stop waits this long for a start to finish, which leaves a clean checkpoint, but not for a long restore.
_OPENING_GRACE = 1
# Offsets that passed only records of no interest are committed this late.
_IDLE_COMMIT_MS = 5000
_MARKER_POLL = 0.005


class Stall(NamedTuple):
    """Why a partition that is this process's makes no progress."""

    reason: Literal["starting", "restarting", "fetching", "draining"]
    detail: str


class Session:
    _rounds: Rounds
    _reader: Reader
    _checkpoint: Checkpoint
    _batch: Batch
    _processor: Processor
    _intake: Intake
    _deadlines: Deadlines
    _commit: Commit
    _committed: dict[TopicPartition, int]

    def __init__(self, site: Site, partition: int, poison: Poison) -> None:
        self.serving = self._taking = False
        self.serving_since = FAR
        self._site, self._log, self.partition, self._poison = site, site.topics.log, partition, poison
        self._state = site.topics.name(site.service.name, "state"), partition
        self.term = site.membership.term
        self._alarm = Alarm(self._log.now)
        self._commit_by = FAR
        self._stop_by = FAR
        self._restore_remaining = 0
        self._opening: asyncio.Timeout | None = None

    def stop(self) -> None:
        if self._opening and self._stop_by == FAR:
            self._opening.reschedule(asyncio.get_running_loop().time() + _OPENING_GRACE)
        self._stop_by = min(self._stop_by, self._log.now() + DRAIN_MS)
        self.stir()

    def stir(self, *_: object) -> None:
        self._alarm.stirred.set()

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(None) as self._opening:
                    taken = await take_over(self._site, self, stack)
            except TimeoutError:
                raise Unavailable("It was told to stop before it had started.") from None
            finally:
                self._opening = None
            self._begin(taken)
            stack.push_async_callback(self._abandon)
            self.serving, self.serving_since = True, self._log.now()
            stack.callback(self._close)
            await self._serve()

    def gauges(self) -> Iterator[tuple[Series, float]]:
        name = self._site.service.name
        yield ("restore_remaining", name), self._restore_remaining
        if self.serving:
            yield ("partitions_owned", name), 1
            yield ("input_lag", name), self._reader.lag()
            yield from self._processor.gauges()

    def stall(self) -> Stall | None:
        if not self.serving:
            return Stall("starting", "It is being taken over or restored.")
        if self._stop_by != FAR:
            return Stall("draining", "It reads nothing more, and waits for its handlers to end.")
        return Stall("fetching", trouble) if (trouble := self._reader.trouble()) else None

    def is_ours(self) -> bool:
        return self._site.membership.alive() and self._site.membership.term == self.term

    def note_restored(self, remaining: int) -> None:
        self._restore_remaining = remaining
        self._check_term()

    def _begin(self, taken: Taken) -> None:
        self._rounds, self._reader = taken.rounds, taken.reader
        self._batch, self._checkpoint = taken.batch, taken.checkpoint
        self._committed = dict(taken.reader.positions)
        self._deadlines = Deadlines(self._log, self._reader, self._batch.table.committed)
        self._processor = self._site.service.open(self._batch, self._site.meta, taken.unclean)
        self._intake = Intake(self._reader, self._batch, self._processor, self._checkpoint, self._poison)

    async def _serve(self) -> None:
        processor = self._processor
        while self._stop_by == FAR:
            await self._deadlines.sample()
            await self._round()
            if self._stop_by == FAR:
                timed = self._taking and not self._checkpoint.carried
                await self._alarm.rest(min(self._commit_by, self._deadlines.next_look() if timed else FAR))
        processor.stop()
        while processor.is_busy() and self._log.now() < self._stop_by:
            await self._round()
            if processor.is_busy():
                await self._alarm.rest(self._stop_by)
        await self._round(last=True)
        # A successor that could not yet see that commit would fence the writer, under the partitions that stay.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(COMMIT_TIMEOUT):
                while await self._log.stable_end(self._state) <= self._batch.table.committed.offset:
                    await asyncio.sleep(_MARKER_POLL)

    async def _round(self, last: bool = False) -> None:
        if offsets := await self._rounds.take_part(partial(self._prepare, last)):
            self._commit.finish(offsets, self._site)
            self._committed, self._commit_by = self._commit.positions, FAR
            del self._commit

    async def _prepare(self, last: bool, share: int) -> Records:
        processor, batch = self._processor, self._batch
        self._alarm.stirred.clear()
        if self._stop_by == FAR:
            self._check_term()
            self._taking = processor.has_room() and self.is_ours()
            if self._taking:
                await self._take(share)
        self._intake.flush()
        if last:
            # One that the group has dropped may have fenced the real owner in the middle of its work.
            self._checkpoint.clean, self._checkpoint.writer = not processor.is_busy() and self.is_ours(), ""
        if self._commit_by == FAR and self._reader.positions != self._committed:
            self._commit_by = self._log.now() + _IDLE_COMMIT_MS
        has_changes = batch.records or batch.table.changed or batch.after_commit or self._site.is_writer_idle()
        if not (last or has_changes or self._commit_by <= self._log.now()):
            return {}
        processor.before_commit()
        self._commit = Commit(batch, self._checkpoint, self._intake.positions())
        return self._commit.records

    async def _take(self, share: int) -> None:
        intake, deadlines = self._intake, self._deadlines
        had_backlog = intake.has_backlog()
        intake.records(stop_at=self._log.now() + share)
        if had_backlog or intake.has_backlog():
            self.stir()
        if not intake.has_backlog():
            if not self._checkpoint.carried:
                intake.timers(deadlines.due(), deadlines.read_until, stop_at=self._log.now() + share)
            elif min(self._reader.positions.values()) >= self._checkpoint.carried:
                self.stop()  # the next session reads every input
        if self._processor.is_busy():
            await self._processor.settle()

    async def _abandon(self) -> None:
        task = asyncio.current_task()
        patience = 0 if task and task.cancelling() else min(DRAIN_MS, self._stop_by - self._log.now())
        await self._processor.abandon(patience / 1000)

    def _check_term(self) -> None:
        if self._site.membership.term != self.term:
            raise Unavailable("The group dropped this process, which was silent for longer than the session timeout.")

    def _close(self) -> None:
        self.serving = False
        self.term = -1
        self._alarm.cancel()
        self._batch.lost.set_result(None)
