"""The state store of one partition of a state topic: its committed rows, indexed by wake time, tag and terms.

The latest rows wait in memory, so that a run which lives for milliseconds is written once, and an index entry that
comes and goes not at all. The state topic has them already, and is replayed after a crash.
"""

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import Final

import orjson

from sagabus.errors import SagabusError
from sagabus.worker.rows import GROUP, HEAD, NEVER_TEXT, NO_TAG, TAG, WAKE, WAKE_TEXT, head_of, terms_in
from sagabus.worker.store import Change, Store, StoreFailed

Rows = dict[bytes, bytes | None]
Heads = dict[bytes, bytes]
"""The tag, wake time and terms of each row, which say where it is indexed. Empty for a row that is not there."""

_FORMAT: Final = 1
# The store's keys begin with one of these.
_ROW: Final = b"r"
_TIMER: Final = b"t"
_TAGGED: Final = b"x"
_TERM: Final = b"w"
_POSITION: Final = b"p"
_LAST: Final = b"\xff"
_HEADS_KEPT: Final = 8192
_FIRST_HORIZON: Final = 1000
# So a partition that is seldom written holds little, and a replay is short.
_COMMITS_HELD: Final = 64
# What a row takes in memory beside its value.
_ROW_BYTES: Final = 300
FAR: Final = 10**13 - 1


class StateStore:
    def __init__(self, store: Store, room: int = 0) -> None:
        """Rows of up to `room` bytes wait in memory."""
        self._store, self._room = store, room
        position = orjson.loads(store.get(_POSITION) or b"{}")
        if position.get("format", _FORMAT) != _FORMAT:
            raise StoreFailed("The state store was written by another release.")
        self.offset: int = position.get("offset", 0)
        """Where a replay goes on: at the last record that was applied, so that it always sees a checkpoint."""
        self.lineage: str = position.get("lineage", "")
        self.counts: dict[bytes, int] = {tag.encode(): count for tag, count in position.get("counts", {}).items()}
        """Rows by tag."""
        self._committed_counts = dict(self.counts)
        self._groups: dict[str, int] = position.get("groups", {})
        """Stored rows by the groups of their terms."""
        self._waiting: Rows = {}
        self._replaced: Heads = {}
        """Of the stored rows that those are to replace."""
        self._waiting_bytes = self._waiting_commits = 0
        self._heads: Heads = {}
        """Of stored rows that were lately seen."""
        # No timer is earlier. Seeks begin here, and so do not cross the deleted timers before it.
        self._earliest = 0
        self._horizon = _FIRST_HORIZON

    def is_new(self) -> bool:
        return not self.lineage and not self.counts

    def get(self, key: bytes) -> bytes | None:
        if key in self._waiting:
            return self._waiting[key]
        value = self._store.get(_ROW + key)
        self._heads[key] = head_of(value)
        return value

    def scan(self, prefix: bytes, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        for key, value in self._scan(_ROW + max(prefix, after + b"\0"), _ROW + prefix + _LAST):
            yield key[1:], value

    def tagged(self, tag: bytes, prefix: bytes = b"", after: bytes = b"") -> Iterator[bytes]:
        return self._indexed(_TAGGED + tag, prefix, after)

    def with_term(self, term: bytes, prefix: bytes = b"", after: bytes = b"") -> Iterator[bytes]:
        return self._indexed(_TERM + term, prefix, after)

    def in_group(self, group: bytes) -> int:
        """How many rows have a term of that group."""
        self.flush()
        return self._groups.get(group.decode(), 0)

    def next_wake(self, now: int) -> int:
        """A time before which no row is due. If it is not after `now`, one is."""
        if self._earliest <= now:
            # Looking only a little ahead keeps the seek from crossing every timer that was cancelled.
            horizon = min(now + self._horizon, FAR)
            first = next(self._timers(horizon), None)
            self._earliest = first[0] if first else horizon
            self._horizon = _FIRST_HORIZON if first else 8 * self._horizon
        return self._earliest

    def due(self, time: int, limit: int) -> list[bytes]:
        return [timer[1] for timer in islice(self._timers(time + 1), limit)]

    def note_absent(self, keys: list[bytes]) -> None:
        """No row has ever had these keys, so the next `stage` need not look for them."""
        for key in keys:
            self._heads[key] = b""

    def stage(self, rows: Rows) -> Heads:
        """Count these rows in. Returns the heads of those that they replace, which `write` must be given."""
        waiting, seen, counts = self._waiting, self._heads, self.counts
        if unknown := [key for key in rows if key not in seen and key not in waiting]:
            for key, value in zip(unknown, self._store.get_many([_ROW + key for key in unknown]), strict=True):
                seen[key] = head_of(value)
        replaced: Heads = {}
        for key, value in rows.items():
            old = replaced[key] = head_of(waiting[key]) if key in waiting else seen[key]
            old_tag, new_tag = old[TAG], value[TAG] if value else b""
            if old_tag != new_tag:
                if old_tag:
                    counts[old_tag] -= 1
                if new_tag:
                    counts[new_tag] = counts.get(new_tag, 0) + 1
        return replaced

    def write(self, rows: Rows, replaced: Heads, offset: int, lineage: str) -> None:
        """Once the rows that were staged have committed."""
        waiting, earliest, size = self._waiting, WAKE_TEXT % self._earliest, 0
        for key, value in rows.items():
            if key in waiting:
                size -= len(waiting[key] or b"")
            else:
                self._replaced[key] = replaced[key]
                size += _ROW_BYTES
            waiting[key] = value
            if value:
                size += len(value)
                if (wake := value[WAKE]) < earliest and wake != NEVER_TEXT:
                    earliest = wake
        self.offset, self.lineage, self._earliest = offset, lineage, int(earliest)
        self._committed_counts = dict(self.counts)
        self._waiting_bytes += size
        self._waiting_commits += 1
        if self._waiting_bytes >= self._room or self._waiting_commits >= _COMMITS_HELD:
            self.flush()

    def begin_saving(self) -> None:
        self.flush()
        self._store.begin_saving()

    def is_saved(self) -> bool:
        return self._store.is_saved()

    def close(self) -> None:
        """What cannot be written is replayed at the next start."""
        with contextlib.closing(self._store), contextlib.suppress(SagabusError):
            self.flush()

    def flush(self) -> None:
        if not self._waiting_commits:
            return
        changes: list[Change] = []
        for key, value in self._waiting.items():
            old, new = self._replaced[key], head_of(value)
            self._heads[key] = new
            if old or new:
                changes.append((_ROW + key, value))
            if old != new:
                _reindex(changes, key, old, new)
                if old[HEAD:] != new[HEAD:]:
                    self._move_terms(changes, key, terms_in(old), terms_in(new))
        counts = {tag.decode(): count for tag, count in self._committed_counts.items()}
        position = {"format": _FORMAT, "offset": self.offset, "lineage": self.lineage, "counts": counts}
        position["groups"] = self._groups
        changes.append((_POSITION, orjson.dumps(position)))
        self._store.write(changes)
        self._waiting, self._replaced, self._waiting_bytes, self._waiting_commits = {}, {}, 0, 0
        if len(self._heads) > _HEADS_KEPT:
            self._heads = dict(islice(self._heads.items(), len(self._heads) - _HEADS_KEPT // 2, None))

    def _move_terms(self, changes: list[Change], key: bytes, old: list[bytes], new: list[bytes]) -> None:
        for terms, others, sign in (old, new, -1), (new, old, 1):
            for term in terms:
                if term not in others:
                    changes.append((_TERM + term + key, b"" if sign > 0 else None))
                    group = term[:GROUP].decode()
                    self._groups[group] = self._groups.get(group, 0) + sign

    def _indexed(self, index: bytes, prefix: bytes, after: bytes) -> Iterator[bytes]:
        for key, _ in self._scan(index + max(prefix, after + b"\0"), index + prefix + _LAST):
            yield key[len(index) :]

    def _scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        self.flush()
        return self._store.scan(start, end)

    def _timers(self, before: int) -> Iterator[tuple[int, bytes]]:
        width = 1 + len(NEVER_TEXT)
        for key, _ in self._scan(_TIMER + WAKE_TEXT % self._earliest, _TIMER + WAKE_TEXT % before):
            yield int(key[1:width]), key[width:]


def _reindex(changes: list[Change], key: bytes, old: bytes, new: bytes) -> None:
    old_tag, new_tag, old_wake, new_wake = old[TAG], new[TAG], old[WAKE], new[WAKE]
    if old_tag != new_tag:
        if old_tag and old_tag != NO_TAG:
            changes.append((_TAGGED + old_tag + key, None))
        if new_tag and new_tag != NO_TAG:
            changes.append((_TAGGED + new_tag + key, b""))
    if old_wake != new_wake:
        if old_wake and old_wake != NEVER_TEXT:
            changes.append((_TIMER + old_wake + key, None))
        if new_wake and new_wake != NEVER_TEXT:
            changes.append((_TIMER + new_wake + key, b""))
