"""One spell of owning one partition: fence, restore, then commit batch after batch until told to stop or an error."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from sagabus.errors import Unavailable
from sagabus.log.base import Reader, TopicPartition
from sagabus.telemetry.metrics import Series
from sagabus.worker.alarm import Alarm
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.commits import Commit
from sagabus.worker.copy import FAR, Copy
from sagabus.worker.deadlines import Deadlines
from sagabus.worker.fencing import fence
from sagabus.worker.inputs import resume
from sagabus.worker.intake import Intake, Poison
from sagabus.worker.restore import restore
from sagabus.worker.rounds import COMMIT_TIMEOUT, Offsets, Records, Rounds, commit
from sagabus.worker.service import Processor
from sagabus.worker.table import Table

if TYPE_CHECKING:
    from sagabus.worker.site import Site

# How long a stop waits for handlers. Past it they are cancelled, and the next owner runs them again.
DRAIN_MS = 25_000
# A stop waits this long for a start to finish, which leaves a clean checkpoint, but not for a long restore.
_OPENING_GRACE = 1
# Offsets that passed only records of no interest are committed this late.
_IDLE_COMMIT_MS = 5000
_MARKER_POLL = 0.005


class Session:
    _rounds: Rounds
    _reader: Reader
    _copy: Copy
    _checkpoint: Checkpoint
    _batch: Batch
    _processor: Processor
    _intake: Intake
    _deadlines: Deadlines
    _commit: Commit

    def __init__(self, site: "Site", partition: int, poison: Poison) -> None:
        self.serving = self._taking = False
        self._site, self._log, self._partition, self._poison = site, site.topics.log, partition, poison
        self._state = site.topics.name(site.service.name, "state"), partition
        self._term = site.membership.term
        self._alarm = Alarm(self._log.now)
        self._committed: dict[TopicPartition, int] = {}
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
                    await self._open(stack)
            except TimeoutError:
                raise Unavailable("It was told to stop before it had started.") from None
            finally:
                self._opening = None
            self.serving = True
            stack.callback(self._close)
            await self._serve()

    def gauges(self) -> Iterator[tuple[Series, float]]:
        name = self._site.service.name
        yield ("restore_remaining", name), self._restore_remaining
        if self.serving:
            yield ("partitions_owned", name), 1
            yield ("input_lag", name), self._reader.lag()
            yield from self._processor.gauges()

    async def _open(self, stack: contextlib.AsyncExitStack) -> None:
        site, name = self._site, self._site.service.name
        await site.check_topics()
        # Started before a claim names it, so that whoever reads that claim can fence it.
        self._rounds = await stack.enter_async_context(site.rounds(self._term))
        self._rounds.failed.add_done_callback(self.stir)
        stack.callback(self._rounds.failed.remove_done_callback, self.stir)
        # Fence first: only then is the state topic ours to read to its end.
        harmless = {"", self._rounds.name}
        claimant = await fence(self._log, self._state, harmless, self._check_ours)
        stack.callback(claimant.close)
        store = site.stores.open(name, self._partition)
        stack.callback(store.close)
        self._copy = Copy(store)
        state_id = site.topics.known[self._state[0]].id
        last = await restore(self._log, self._state, self._copy, self._note_progress, state_id)
        if last and last.writer not in harmless:
            raise Unavailable("Another process has claimed it meanwhile.")
        self._checkpoint = last or Checkpoint(self._log.unique(), site.topics.partitions)
        self._checkpoint.topic_ids[self._state[0]] = state_id
        unclean = not self._checkpoint.clean
        positions, lost = await resume(site.topics, site.meta, name, site.inputs(self._partition), self._checkpoint)
        forwarded = site.topics.name(name, "forwarded"), self._partition
        if positions[forwarded] < self._checkpoint.carried:
            positions = {forwarded: positions[forwarded]}
        else:
            self._checkpoint.carried = 0
        self._reader = self._log.reader(positions, self.stir, shared=self._rounds.name)
        stack.callback(self._reader.close)
        self._batch = Batch(site.topics, name, self._partition, Table(self._copy), self._is_ours, self.stir)
        self._batch.tally.counts["input_lost", name] += lost
        for key, _ in () if last else self._copy.scan(b""):
            self._batch.table.delete(key)
        # Before any handler runs: if this process dies, its successor must know that one may have.
        self._checkpoint.clean, self._checkpoint.writer = False, self._rounds.name
        self._commit = Commit(self._batch, self._checkpoint, positions)
        self._finish(await commit(claimant, self._commit.records))
        claimant.close()
        self._deadlines = Deadlines(self._log, self._reader, self._copy)
        self._processor = site.service.open(self._batch, site.meta, unclean)
        self._intake = Intake(self._reader, self._batch, self._processor, self._checkpoint, self._poison)
        stack.push_async_callback(self._abandon)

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
                while await self._log.stable_end(self._state) <= self._copy.offset:
                    await asyncio.sleep(_MARKER_POLL)

    async def _round(self, last: bool = False) -> None:
        if offsets := await self._rounds.take_part(partial(self._prepare, last)):
            self._finish(offsets)

    async def _prepare(self, last: bool, share: int) -> Records:
        processor, batch = self._processor, self._batch
        self._alarm.stirred.clear()
        if self._stop_by == FAR:
            self._check_term()
            self._taking = processor.has_room() and self._is_ours()
            if self._taking:
                await self._take(share)
        processor.flush()
        if last:
            # One that the group has dropped may have fenced the real owner in the middle of its work.
            self._checkpoint.clean, self._checkpoint.writer = not processor.is_busy() and self._is_ours(), ""
        if self._commit_by == FAR and self._reader.positions != self._committed:
            self._commit_by = self._log.now() + _IDLE_COMMIT_MS
        if not (
            last or batch.records or batch.table.changed or batch.after_commit or self._commit_by <= self._log.now()
        ):
            return {}
        processor.before_commit()
        self._commit = Commit(batch, self._checkpoint, self._intake.positions())
        return self._commit.records

    def _finish(self, offsets: Offsets) -> None:
        self._commit.finish(offsets, self._site.metrics)
        self._committed, self._commit_by = self._commit.positions, FAR
        self._site.membership.report(self._committed)
        del self._commit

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

    def _is_ours(self) -> bool:
        return self._site.membership.alive() and self._site.membership.term == self._term

    def _check_term(self) -> None:
        if self._site.membership.term != self._term:
            raise Unavailable("The group dropped this process, which was silent for longer than the session timeout.")

    def _check_ours(self) -> None:
        if not self._is_ours():
            raise Unavailable("The group may have given it to another process.")

    def _note_progress(self, remaining: int) -> None:
        self._restore_remaining = remaining
        self._check_term()

    def _close(self) -> None:
        self.serving = False
        self._term = -1
        self._alarm.cancel()
        self._batch.lost.set_result(None)
