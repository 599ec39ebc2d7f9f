"""Runs in the table. A run is changed in place while it is cached, and written once per commit."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Final

import orjson

from sagabus.engine.timers import wake_time
from sagabus.plan.versions import Versions
from sagabus.tracker import stored
from sagabus.tracker.cached import CachedRun
from sagabus.tracker.terms import terms_of
from sagabus.wire.requests import Status
from sagabus.worker import rows
from sagabus.worker.table import Table

HEAD: Final = "r"
PART: Final = "p"
MARK: Final = "l"
"""Of a run that awaits a local function, so that the next owner finds it among millions that do not."""

# A row's tag gives its run's status, and whether it is overdue.
EARLY: Final = b"e"
TAGS: dict[Status, tuple[bytes, bytes]] = {
    "scheduled": (b"w", b"W"),
    "running": (b"r", b"R"),
    "compensating": (b"c", b"C"),
    "stuck": (b"s", b"S"),
    "completed": (b"d", b"D"),
    "compensated": (b"u", b"U"),
    "partial": (b"p", b"P"),
}

# A head is written at every event, so past this size its parts move to rows of their own.
_HEAD_BYTES: Final = 4096
# Over all the partitions of a process, at a few kilobytes each.
_CACHED: Final = 12_000
# A wake time that is early by less than this is left alone: a needless wake costs less than moving it at every step.
_SLACK: Final = 5000
_MARKED: Final = rows.pack(b"1")


class _Spill:
    """The parts of one run that are in rows of their own."""

    def __init__(self, table: Table, process_id: str) -> None:
        self._table, self._process_id = table, process_id
        self._loaded: dict[str, tuple[Any, bytes]] = {}

    def get(self, key: str) -> Any:
        if key not in self._loaded:
            if (value := self._table.raw(self.row(key))) is None:
                return None
            self._loaded[key] = stored.read_part(key, value), value
        return self._loaded[key][0]

    def drop(self, key: str) -> None:
        self._loaded.pop(key, None)
        self._table.delete(self.row(key))

    def row(self, key: str) -> bytes:
        return rows.row_key(PART, self._process_id, key)

    def save(self) -> None:
        for key, (part, before) in self._loaded.items():
            if (value := rows.pack(orjson.dumps(stored.write_part(part)))) != before:
                self._table.changed[self.row(key)] = value
        self._loaded = {}

    def purge(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        """Parts are only written just before a commit, so the state store has them all."""
        self._loaded = {key: loaded for key, loaded in self._loaded.items() if keep(key)}
        prefix = self.row("")
        for key, _ in self._table.committed.scan(prefix):
            if not keep(key.removeprefix(prefix).decode()):
                self._table.delete(key)


class Runs:
    def __init__(self, table: Table, partitions: int, versions: Versions) -> None:
        self._table, self._versions = table, versions
        self._cache: dict[str, CachedRun] = {}
        self._changed: dict[str, CachedRun] = {}
        self._room = _CACHED // partitions
        self.edited: CachedRun | None = None
        """By the latest input. None edits more than one run."""

    def edit(self, process_id: str) -> CachedRun | None:
        """The run, which will be written at the next commit."""
        if run := self._cache.get(process_id) or self._load(process_id):
            self._cache[process_id] = self._changed[process_id] = self.edited = run
        return run

    def edit_or_create(self, process_id: str) -> CachedRun:
        if (run := self.edit(process_id)) is None:
            run = self._cache[process_id] = self._changed[process_id] = self.edited = CachedRun(process_id)
        return run

    def keep(self, run: CachedRun) -> None:
        """One that was read is to be written after all."""
        self._cache[run.process_id] = self._changed[run.process_id] = run

    def read(self, process_id: str) -> CachedRun | None:
        return self._cache.get(process_id) or self._load(process_id)

    def delete(self, run: CachedRun) -> None:
        del self._cache[run.process_id], self._changed[run.process_id]
        self._table.delete(rows.row_key(HEAD, run.process_id))
        if isinstance(run.spill, _Spill):
            run.spill.purge()
        self.edited = None

    def shed(self, run: CachedRun) -> None:
        """Delete the parts of a long run that has just completed, so that they count towards the size of the batch."""
        if run.is_receipt and not run.is_shed and isinstance(run.spill, _Spill):
            run.spill.purge(keep=run.is_in_receipt)
            run.is_shed = True

    def flush(self) -> None:
        cache = self._cache
        for process_id, run in self._changed.items():
            if run.token or run.mailbox.end:
                self._write(process_id, run)
            if run.ended or not run.token:
                del cache[process_id]
        self._changed, self.edited = {}, None
        for process_id in list(islice(cache, max(0, len(cache) - self._room))):
            del cache[process_id]

    def _load(self, process_id: str) -> CachedRun | None:
        value = self._table.raw(rows.row_key(HEAD, process_id))
        return None if value is None else stored.read_head(process_id, value, partial(_Spill, self._table, process_id))

    def _write(self, process_id: str, run: CachedRun) -> None:
        if run.terms is None and run.token:
            run.terms = terms_of(run, self._versions)
        if isinstance(run.spill, _Spill):
            run.spill.save()
        body = stored.write_head(run)
        if len(body) > _HEAD_BYTES and run.parts:
            spill = run.spill = _Spill(self._table, process_id)
            for key, part in run.parts.items():
                self._table.put(spill.row(key), stored.write_part(part))
            run.parts = {}
            body = stored.write_head(run)
        wake = wake_time(run)
        if run.held_until:
            wake, run.held_until = wake and max(wake, run.held_until), 0
        if not 0 < wake - run.wake < _SLACK:
            run.wake = wake
        if run.awaits_function != run.is_marked:
            run.is_marked = not run.is_marked
            self._table.changed[rows.row_key(MARK, process_id)] = _MARKED if run.is_marked else None
        tag = TAGS[run.status][run.is_overdue] if run.token else EARLY
        self._table.changed[rows.row_key(HEAD, process_id)] = rows.pack(body, run.wake, tag, run.terms or b"")
