"""One spell of owning one partition: fence, restore, then commit batch after batch until told to stop or an error."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sagabus.errors import Unavailable
from sagabus.log.base import Reader, TopicPartition, Writer
from sagabus.telemetry.metrics import Series, Tally
from sagabus.worker import checkpoint as checkpoints
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint, offset_key
from sagabus.worker.copy import FAR, Copy
from sagabus.worker.deadlines import Deadlines
from sagabus.worker.inputs import resume
from sagabus.worker.intake import Intake, Poison
from sagabus.worker.restore import restore
from sagabus.worker.service import Processor
from sagabus.worker.table import Table

if TYPE_CHECKING:
    from sagabus.worker.site import Site

COMMIT_TIMEOUT = 25
# How long a stop waits for handlers. Past it they are cancelled, and the next owner runs them again.
DRAIN_MS = 25_000
# A stop waits this long for a start to finish, which leaves a clean checkpoint, but not for a long restore.
_OPENING_GRACE = 1
# For one batch on each of the partitions. It bounds a transaction, and how long heartbeats wait for the loop.
_ROUND_MS = 500
# Offsets that passed only records of no interest are committed this late.
_IDLE_COMMIT_MS = 5000


class Session:
    _writer: Writer
    _reader: Reader
    _copy: Copy
    _checkpoint: Checkpoint
    _batch: Batch
    _processor: Processor
    _intake: Intake

    def __init__(self, site: "Site", partition: int, poison: Poison) -> None:
        self.serving = False
        self._site, self._log, self._partition, self._poison = site, site.topics.log, partition, poison
        self._state = site.topics.name(site.service.name, "state"), partition
        self._term = site.membership.term
        self._stirred = asyncio.Event()
        self._alarm: tuple[int, asyncio.TimerHandle | None] = FAR, None
        self._committed_positions: dict[tuple[str, int], int] = {}
        self._commit_by = FAR
        self._stop_by = FAR
        self._restore_remaining = 0
        self._opening: asyncio.Timeout | None = None

    def stop(self) -> None:
        if self._opening and self._stop_by == FAR:
            self._opening.reschedule(asyncio.get_running_loop().time() + _OPENING_GRACE)
        self._stop_by = min(self._stop_by, self._log.now() + DRAIN_MS)
        self.stir()

    def stir(self) -> None:
        self._stirred.set()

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
        self._check_term()
        # Fence first: only then is the state topic ours to read to its end.
        self._writer = await self._log.writer(f"{site.topics.namespace}.{name}.{self._partition}")
        stack.callback(self._writer.close)
        store = site.stores.open(name, self._partition)
        stack.callback(store.close)
        self._copy = Copy(store)
        state_id = site.topics.known[self._state[0]].id
        last = await restore(self._log, self._state, self._copy, self._note_progress, state_id)
        self._checkpoint = last or Checkpoint(self._log.unique(), site.topics.partitions)
        self._checkpoint.topic_ids[self._state[0]] = state_id
        unclean = not self._checkpoint.clean
        positions, lost = await resume(site.topics, site.meta, name, site.inputs(self._partition), self._checkpoint)
        forwarded = site.topics.name(name, "forwarded"), self._partition
        if positions[forwarded] < self._checkpoint.carried:
            positions = {forwarded: positions[forwarded]}
        else:
            self._checkpoint.carried = 0
        self._reader = self._log.reader(positions, self.stir)
        stack.callback(self._reader.close)
        self._batch = Batch(site.topics, name, self._partition, Table(self._copy), self._is_ours, self.stir)
        self._batch.tally.counts["input_lost", name] += lost
        for key, _ in () if last else self._copy.scan(b""):
            self._batch.table.delete(key)
        # Before any handler runs: if this process dies, its successor must know that one may have.
        self._checkpoint.clean = False
        await self._commit(positions)
        self._processor = site.service.open(self._batch, site.meta, unclean)
        self._intake = Intake(self._reader, self._batch, self._processor, self._checkpoint, self._poison)
        stack.push_async_callback(self._abandon)

    async def _serve(self) -> None:
        processor = self._processor
        deadlines = Deadlines(self._log, self._reader, self._copy)
        while self._stop_by == FAR:
            self._stirred.clear()
            self._check_term()
            if taking := processor.has_room() and self._is_ours():
                await self._take(deadlines)
            await self._commit_if_needed()
            if self._intake.has_backlog():
                await asyncio.sleep(0)  # there may have been nothing to commit, and so nothing to wait for
            if self._stop_by == FAR:
                timed = taking and not self._checkpoint.carried
                await self._rest(min(self._commit_by, deadlines.next_look() if timed else FAR))
        processor.stop()
        while processor.is_busy() and self._log.now() < self._stop_by:
            self._stirred.clear()
            await self._commit_if_needed()
            if processor.is_busy():
                await self._rest(self._stop_by)
        # One that the group has dropped may have fenced the real owner in the middle of its work.
        self._checkpoint.clean = not processor.is_busy() and self._is_ours()
        await self._commit_if_needed(surely=True)

    async def _take(self, deadlines: Deadlines) -> None:
        intake, share = self._intake, _ROUND_MS // (len(self._site.membership.assigned) or 1)
        had_backlog = intake.has_backlog()
        intake.records(stop_at=self._log.now() + share)
        if had_backlog or intake.has_backlog():
            self.stir()
        if not intake.has_backlog():
            if not self._checkpoint.carried:
                intake.timers(await deadlines.due(), deadlines.read_until, stop_at=self._log.now() + share)
            elif min(self._reader.positions.values()) >= self._checkpoint.carried:
                self.stop()  # the next session reads every input
        if self._processor.is_busy():
            await self._processor.settle()

    async def _abandon(self) -> None:
        task = asyncio.current_task()
        patience = 0 if task and task.cancelling() else min(DRAIN_MS, self._stop_by - self._log.now())
        await self._processor.abandon(patience / 1000)

    async def _commit_if_needed(self, surely: bool = False) -> None:
        self._processor.flush()
        batch = self._batch
        if self._commit_by == FAR and self._reader.positions != self._committed_positions:
            self._commit_by = self._log.now() + _IDLE_COMMIT_MS
        if surely or batch.records or batch.table.changed or batch.after_commit or self._commit_by <= self._log.now():
            self._processor.before_commit()
            await self._commit(self._intake.positions())

    async def _commit(self, positions: dict[TopicPartition, int]) -> None:
        """Rows, messages and offsets in one transaction; the local copy only after it."""
        batch, checkpoint, loop = self._batch, self._checkpoint, asyncio.get_running_loop()
        began, rows = loop.time(), batch.table.seal()
        records, batch.records = batch.records, defaultdict(list)
        tally, batch.tally = batch.tally, Tally()
        after_commit, batch.after_commit = batch.after_commit, []
        changes = self._copy.stage(rows)
        checkpoint.offsets.update((offset_key(partition), offset) for partition, offset in positions.items())
        checkpoint.rows = sum(self._copy.counts.values())
        records[self._state] = [
            (key, value, []) for key, value in (*rows.items(), (checkpoints.KEY, checkpoint.encode()))
        ]
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT):
                offsets = await self._writer.write(records)
        except TimeoutError:
            raise Unavailable(f"A commit took more than {COMMIT_TIMEOUT} s.") from None
        tally.seconds["commit_duration_seconds", batch.service].append(loop.time() - began)
        self._site.metrics.add(tally)
        self._copy.write(changes, offsets[self._state], checkpoint.lineage)
        batch.table.merged()
        self._committed_positions, self._commit_by = positions, FAR
        self._site.membership.report(positions)
        for callback in after_commit:
            callback()

    async def _rest(self, until: int) -> None:
        """Until something stirs, or that time."""
        if until < self._alarm[0]:
            self._set_alarm(until)
        await self._stirred.wait()

    def _set_alarm(self, time: int) -> None:
        if self._alarm[1]:
            self._alarm[1].cancel()
        delay = max(0, time - self._log.now()) / 1000
        self._alarm = time, asyncio.get_running_loop().call_later(delay, self._ring) if time < FAR else None

    def _ring(self) -> None:
        self._alarm = FAR, None
        self.stir()

    def _is_ours(self) -> bool:
        return self._site.membership.alive() and self._site.membership.term == self._term

    def _check_term(self) -> None:
        if self._site.membership.term != self._term:
            raise Unavailable("The group dropped this process, which was silent for longer than the session timeout.")

    def _note_progress(self, remaining: int) -> None:
        self._restore_remaining = remaining
        self._check_term()

    def _close(self) -> None:
        self.serving = False
        self._term = -1
        self._set_alarm(FAR)
        self._batch.lost.set_result(None)
