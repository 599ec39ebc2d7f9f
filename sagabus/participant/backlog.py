"""The jobs of one partition that are not finished, in a queue for each routing key.

Offsets are committed without waiting for slow handlers, so a job that a commit passes is put in the table until done.
A queue that would fill the partition's memory is spilled: its later jobs are then in the table alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Final

from sagabus.participant.jobs import QUEUED, SUSPECT, Job
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

# No more is read while this much is in memory, so a backlog stays in Kafka.
MOST_JOBS = 4000
MOST_BYTES: Final = 16 * 1024 * 1024
_REFILL: Final = 32

Revive = Callable[[bytes, bytes, bytes], Job | None]
"""Given a row's key and value, and the key's last row that an earlier owner may have begun. None drops the row."""


@dataclass(slots=True)
class _Spill:
    """The rows after `loaded`, up to `last`, are not in memory."""

    loaded: bytes
    last: bytes


class Backlog:
    def __init__(self, batch: Batch, revive: Revive, reached_head: Callable[[Job], None]) -> None:
        """`reached_head` is called with each job when all before it in its queue are finished."""
        self._batch, self._table, self._revive, self._reached_head = batch, batch.table, revive, reached_head
        self._queues: dict[str, list[Job]] = {}
        self._spills: dict[str, _Spill] = {}
        self._unsaved: dict[Job, None] = {}
        self._waiting: dict[tuple[str, int], Job] = {}
        """The jobs that are not at the head of their queues, by TransactionId and attempt."""
        self._jobs = self._bytes = self._sequence = 0

    def resume(self) -> list[list[Job]]:
        """Take up the rows that the last owner left, and give the queues."""
        unclean = self._batch.handover != "clean"
        for row, value in self._table.committed.scan(QUEUED.encode()):
            self._sequence = max(self._sequence, int(row[-16:], 16))
            key = row[1:].rpartition(b"\0")[0].decode()
            if spill := self._spills.get(key):
                spill.last = row
            elif key in self._queues and not self.has_room():
                self._spills[key] = _Spill(self._queues[key][-1].row, row)
            elif job := self._load(row, value, row if unclean else self._last_suspect(key)):
                self._append(job)
        for row, _ in self._table.committed.scan(SUSPECT.encode()):
            if row[1:].decode() not in self._spills:
                self._table.delete(row)
        for key, spill in self._spills.items() if unclean else ():
            self._table.put(row_key(SUSPECT, key), spill.last.decode())
        return list(self._queues.values())

    def add(self, job: Job) -> None:
        if job.tracked and job.lane in self._queues and (queued := self._same_as(job)):
            # The tracker has only sent it again, and is given the answer to the first.
            queued.sent = max(queued.sent, job.sent)
        elif self._spills and (spill := self._spills.get(job.lane)):
            spill.last = self._write(job)
        else:
            self._unsaved[job] = None
            if self._append(job):
                self._reached_head(job)

    def changed(self, job: Job) -> None:
        """Its row is to be written again, unless it is finished."""
        if (queue := self._queues.get(job.lane)) and job in queue:
            self._unsaved[job] = None

    def is_head(self, job: Job) -> bool:
        queue = self._queues.get(job.lane)
        return queue is not None and queue[0] is job

    def finish(self, job: Job) -> None:
        queue = self._queues[job.lane]
        del queue[0]
        self._jobs, self._bytes = self._jobs - 1, self._bytes - job.size
        self._unsaved.pop(job, None)
        if job.row:
            self._table.delete(job.row)
        if queue:
            self._waiting.pop((queue[0].answers_id, queue[0].attempt), None)
            return self._reached_head(queue[0])
        del self._queues[job.lane]
        if job.lane in self._spills:
            self._refill(job.lane)

    def save(self) -> None:
        """Call it before each commit."""
        for job in self._unsaved:
            self._write(job)
            if job.must_save:
                self._batch.after_commit.append(partial(setattr, job, "must_save", False))
        self._unsaved = {}

    def has_room(self) -> bool:
        return self._jobs < MOST_JOBS and self._bytes < MOST_BYTES

    def fullness(self) -> float:
        return max(self._jobs / MOST_JOBS, self._bytes / MOST_BYTES)

    def is_idle(self, lane: str) -> bool:
        return lane not in self._queues and lane not in self._spills

    def spill(self) -> None:
        """Make room for other keys: of each queue, only the head stays in memory."""
        self.save()
        for key, queue in self._queues.items():
            if len(queue) > 1:
                self._spills.setdefault(key, _Spill(b"", queue[-1].row)).loaded = queue[0].row
                self._jobs, self._bytes = self._jobs - len(queue) + 1, self._bytes - sum(job.size for job in queue[1:])
                del queue[1:]
        self._waiting = {}

    def _append(self, job: Job) -> bool:
        """Returns whether it is the head."""
        self._jobs, self._bytes = self._jobs + 1, self._bytes + job.size
        if queue := self._queues.get(job.lane):
            queue.append(job)
            self._waiting[job.answers_id, job.attempt] = job
            return False
        self._queues[job.lane] = [job]
        return True

    def _same_as(self, job: Job) -> Job | None:
        head, name = self._queues[job.lane][0], (job.answers_id, job.attempt)
        return head if (head.answers_id, head.attempt) == name else self._waiting.get(name)

    def _write(self, job: Job) -> bytes:
        if not job.row:
            self._sequence += 1
            job.row = row_key(QUEUED, job.lane, f"{self._sequence:016x}")
        self._table.put(job.row, job.to_row())
        return job.row

    def _refill(self, key: str) -> None:
        """The key's queue in memory is empty."""
        spill, suspect = self._spills[key], self._last_suspect(key)
        for row, value in list(islice(self._table.committed.scan(row_key(QUEUED, key, ""), spill.loaded), _REFILL)):
            # A job that was changed while it was in memory has a newer row than the committed one.
            if job := self._load(row, self._table.raw(row) or value, suspect):
                self._append(job)
            spill.loaded = row
            if key in self._queues and not self.has_room():
                break
        if spill.loaded == spill.last:
            del self._spills[key]
            if suspect:
                self._table.delete(row_key(SUSPECT, key))
        if queue := self._queues.get(key):
            self._reached_head(queue[0])
        elif key in self._spills:
            # A scan sees only what has committed.
            self._batch.after_commit.append(partial(self._refill, key))
        self._batch.notify()

    def _load(self, row: bytes, value: bytes, last_suspect: bytes) -> Job | None:
        job = self._revive(row, value, last_suspect)
        if job is None:
            self._table.delete(row)
        elif job.must_save:
            self._unsaved[job] = None
        return job

    def _last_suspect(self, key: str) -> bytes:
        row: str = self._table.get(row_key(SUSPECT, key)) or ""
        return row.encode()
