"""Applying a state topic's records to a state store, a whole commit at a time."""

from collections import deque
from collections.abc import Sequence
from itertools import batched
from typing import Final

from sagabus.log.base import Record, TopicPartition
from sagabus.worker.checkpoint import KEY, Checkpoint
from sagabus.worker.rows import check_format
from sagabus.worker.state_store import Rows, StateStore
from sagabus.worker.store import StoreFailed

# Compaction removes all checkpoints but the last few. So past what a commit holds, rows wait for theirs no longer.
_MOST_OPEN_ROWS: Final = 12_000
_MOST_OPEN_BYTES: Final = 16 * 1024 * 1024
_STEP_ROWS: Final = 1000
_MOST_SEEN_BYTES: Final = 8 * 1024 * 1024


class Replay:
    def __init__(self, state: TopicPartition, store: StateStore) -> None:
        self.state, self.store = state, store
        self.last: Checkpoint | None = None
        # A new store takes whatever comes: an adopted topic can begin with rows of an earlier lineage.
        self._lineage = self._first_lineage = store.lineage
        self._open: Rows = {}
        """Read since the last checkpoint."""
        self._open_bytes = self._offset = 0
        self._steps: deque[tuple[Rows, int]] = deque()
        """Rows to apply, and the store's offset after them. That moves only with the last rows of a commit."""
        self._queued_to = store.offset
        self._is_at_a_checkpoint = True
        self._seen: _Seen | None = None
        self._seen_until = 0

    def fill(self, start: int, end: int, lineage: str) -> None:
        """The store is new, and is to get these offsets. It need not be asked for a row that has not come before.

        It has the topic's lineage from its first row, so that it is kept if this is interrupted.
        """
        self._first_lineage = lineage
        self._seen, self._seen_until = _Seen(end - start), end

    def add(self, records: Sequence[Record]) -> None:
        """The commits that these records complete are then applied by `step`."""
        whole: Rows = {}
        rows, size, topic = self._open, self._open_bytes, self.state[0]
        checkpoint, offset = None, 0
        for record in records:
            value = record.value
            key = check_format(record.key, value, topic)
            if key != KEY:
                rows[key] = value
                size += len(value) if value else 0
            elif value:
                whole = _merged(whole, rows)
                rows, size, checkpoint, offset = {}, 0, value, record.offset
        self._open, self._open_bytes, self._offset = rows, size, records[-1].offset
        if checkpoint:
            self.last = Checkpoint.decode(checkpoint)
            if self._lineage not in ("", self.last.lineage):
                raise self.stale("is of another topic or cluster")
            self._queue(whole, offset)
            self._is_at_a_checkpoint = True
        if len(rows) > _MOST_OPEN_ROWS or size > _MOST_OPEN_BYTES:
            self.finish()

    def finish(self) -> None:
        """Give up waiting for the checkpoint of the last rows."""
        if self._open:
            self._queue(self._open, self._offset)
            self._open, self._open_bytes, self._is_at_a_checkpoint = {}, 0, False

    def has_steps(self) -> bool:
        return bool(self._steps)

    def step(self) -> None:
        """A commit can be large, and other work should not have to wait for all of it."""
        store, (rows, offset) = self.store, self._steps.popleft()
        if offset >= self._seen_until:
            self._seen = None
        if self._seen:
            store.note_absent(self._seen.add(rows))
        store.write(rows, store.stage(rows), offset, self.last.lineage if self.last else self._first_lineage)

    def apply(self) -> None:
        while self._steps:
            self.step()

    def counts(self) -> tuple[int, int]:
        """The rows in the store, and in the table as of the last checkpoint."""
        return sum(self.store.counts.values()), self.last.rows if self.last else 0

    def has_drifted(self) -> bool:
        """Proof only at the topic's end: compaction can remove a row before the one that replaces it has been read."""
        stored, expected = self.counts()
        return self._is_at_a_checkpoint and stored != expected

    def stale(self, why: str) -> StoreFailed:
        return StoreFailed(f"The state store of partition {self.state[1]} of {self.state[0]} {why}.")

    def _queue(self, rows: Rows, offset: int) -> None:
        if len(rows) > _STEP_ROWS:
            *parts, rows = [dict(part) for part in batched(rows.items(), _STEP_ROWS, strict=False)]
            self._steps.extend([(part, self._queued_to) for part in parts])
        self._steps.append((rows, offset))
        self._queued_to = offset


class _Seen:
    """A Bloom filter with one hash. RocksDB's own are many, and for a large table they do not stay in its cache."""

    def __init__(self, keys: int) -> None:
        self._bits = bytearray(min(2 * keys + 1, _MOST_SEEN_BYTES))

    def add(self, rows: Rows) -> list[bytes]:
        """Returns keys that are certainly new."""
        bits, new = self._bits, []
        size = 8 * len(bits)
        for key in rows:
            place = hash(key) % size
            byte, bit = bits[place >> 3], 1 << (place & 7)
            if not byte & bit:
                bits[place >> 3] = byte | bit
                new.append(key)
        return new


def _merged(earlier: Rows, later: Rows) -> Rows:
    if not earlier:
        return later
    earlier.update(later)
    return earlier
