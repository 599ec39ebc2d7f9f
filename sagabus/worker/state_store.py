"""The state store of one partition of a state topic: its committed rows, indexed by wake time and by tag."""

from collections.abc import Iterator
from itertools import islice

import orjson

from sagabus.worker.rows import HEAD, NEVER_TEXT, NO_TAG, TAG, WAKE, WAKE_TEXT
from sagabus.worker.store import Change, Store, StoreFailed

_FORMAT = 1
# The store's keys begin with one of these.
_ROW, _TIMER, _TAGGED, _POSITION = b"r", b"t", b"x", b"p"
_LAST = b"\xff"
_HEADS_KEPT = 8192
_FIRST_HORIZON = 1000
FAR = 10**13 - 1


class StateStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        position = orjson.loads(store.get(_POSITION) or b"{}")
        if position.get("format", _FORMAT) != _FORMAT:
            raise StoreFailed("The state store was written by another release.")
        self.offset: int = position.get("offset", 0)
        """Where a replay goes on: at the last checkpoint, so that it always sees one."""
        self.lineage: str = position.get("lineage", "")
        self.counts: dict[bytes, int] = {tag.encode(): count for tag, count in position.get("counts", {}).items()}
        """Rows by tag."""
        # The tag and wake time of rows lately seen, whose index entries a change must remove.
        self._heads: dict[bytes, bytes] = {}
        # No timer is earlier. Seeks begin here, and so do not cross the deleted timers before it.
        self._earliest = 0
        self._horizon = _FIRST_HORIZON

    def get(self, key: bytes) -> bytes | None:
        value = self._store.get(_ROW + key)
        self._heads[key] = value[:HEAD] if value else b""
        return value

    def scan(self, prefix: bytes, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        start = max(prefix, after + b"\0")
        return ((key[1:], value) for key, value in self._store.scan(_ROW + start, _ROW + prefix + _LAST))

    def tagged(self, tag: bytes, prefix: bytes = b"", after: bytes = b"") -> Iterator[bytes]:
        index = _TAGGED + tag
        return (key[2:] for key, _ in self._store.scan(index + max(prefix, after + b"\0"), index + prefix + _LAST))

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
        return [key for _, key in islice(self._timers(time + 1), limit)]

    def stage(self, rows: dict[bytes, bytes | None]) -> list[Change]:
        """Count these rows in, and return what `write` must be given once they have committed."""
        heads, counts, changes = self._heads, self.counts, []  # type: ignore[var-annotated]
        if unknown := [key for key in rows if key not in heads]:
            for key, value in zip(unknown, self._store.get_many([_ROW + key for key in unknown]), strict=True):
                heads[key] = value[:HEAD] if value else b""
        change, earliest = changes.append, WAKE_TEXT % self._earliest
        for key, value in rows.items():
            change((_ROW + key, value))
            old, new = heads[key], value[:HEAD] if value else b""
            if old == new:
                continue
            heads[key] = new
            old_tag, new_tag, old_wake, new_wake = old[TAG], new[TAG], old[WAKE], new[WAKE]
            if old_tag != new_tag:
                if old_tag:
                    counts[old_tag] -= 1
                    if old_tag != NO_TAG:
                        change((_TAGGED + old_tag + key, None))
                if new_tag:
                    counts[new_tag] = counts.get(new_tag, 0) + 1
                    if new_tag != NO_TAG:
                        change((_TAGGED + new_tag + key, b""))
            if old_wake != new_wake:
                if old_wake > NEVER_TEXT:
                    change((_TIMER + old_wake + key, None))
                if new_wake > NEVER_TEXT:
                    change((_TIMER + new_wake + key, b""))
                    if new_wake < earliest:
                        earliest = new_wake
        self._earliest = int(earliest)
        if len(heads) > _HEADS_KEPT:
            self._heads = dict(islice(heads.items(), len(heads) - _HEADS_KEPT // 2, None))
        return changes

    def write(self, changes: list[Change], offset: int, lineage: str) -> None:
        self.offset, self.lineage = offset, lineage
        counts = {tag.decode(): count for tag, count in self.counts.items()}
        changes.append(
            (_POSITION, orjson.dumps({"format": _FORMAT, "offset": offset, "lineage": lineage, "counts": counts}))
        )
        self._store.write(changes)

    def close(self) -> None:
        self._store.close()

    def _timers(self, before: int) -> Iterator[tuple[int, bytes]]:
        width = 1 + len(NEVER_TEXT)
        for key, _ in self._store.scan(_TIMER + WAKE_TEXT % self._earliest, _TIMER + WAKE_TEXT % before):
            yield int(key[1:width]), key[width:]
