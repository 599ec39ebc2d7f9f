"""Runs in the table. A run is changed in place while it is cached, and written once per commit."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import orjson

from sagabus.engine.state import Run, is_in_receipt, revive_part
from sagabus.engine.timers import wake_time
from sagabus.wire.requests import Status
from sagabus.worker import rows
from sagabus.worker.table import Table

HEAD, PART = "r", "p"

# A row's tag gives its run's status, and whether it is overdue.
EARLY = b"e"
TAGS: dict[Status, tuple[bytes, bytes]] = {
    "running": (b"r", b"R"),
    "compensating": (b"c", b"C"),
    "stuck": (b"s", b"S"),
    "completed": (b"d", b"D"),
    "compensated": (b"u", b"U"),
    "partial": (b"p", b"P"),
}

# A head is written at every event, so past this size its parts move to rows of their own.
_HEAD_BYTES = 4096
# Over all the partitions of a process, at a few kilobytes each.
_CACHED = 12_000
# A wake time that is early by less than this is left alone: a needless wake costs less than moving it at every step.
_SLACK = 5000


class _Spilled:
    """The parts of one run that are in rows of their own."""

    def __init__(self, table: Table, process_id: str) -> None:
        self._table, self._process_id = table, process_id
        self._loaded: dict[str, tuple[Any, bytes]] = {}

    def __call__(self, key: str) -> Any:
        if key not in self._loaded:
            if (value := self._table.raw(self.row(key))) is None:
                return None
            self._loaded[key] = revive_part(key, rows.unpack(value)), value
        return self._loaded[key][0]

    def row(self, key: str) -> bytes:
        return rows.row_key(PART, self._process_id, key)

    def save(self, dropped: list[str]) -> None:
        for key, (part, stored) in self._loaded.items():
            if (value := rows.pack(orjson.dumps(part))) != stored:
                self._table.changed[self.row(key)] = value
        self._loaded = {}
        for key in dropped:
            self._table.delete(self.row(key))

    def purge(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        """Parts are only written just before a commit, so the committed copy has them all."""
        self._loaded = {}
        prefix = self.row("")
        for key, _ in self._table.committed.scan(prefix):
            if not keep(key.removeprefix(prefix).decode()):
                self._table.delete(key)


class Runs:
    def __init__(self, table: Table, partitions: int) -> None:
        self._table = table
        self._cache: dict[str, Run] = {}
        self._changed: dict[str, Run] = {}
        self._long: list[Run] = []
        self._room = _CACHED // partitions

    def edit(self, process_id: str) -> Run | None:
        """The run, which will be written at the next commit."""
        if run := self._cache.get(process_id) or self._load(process_id):
            self.keep(run)
        return run

    def keep(self, run: Run) -> None:
        self._cache[run._process_id] = self._changed[run._process_id] = run
        if run.spilled:
            self._long.append(run)

    def edit_or_create(self, process_id: str) -> Run:
        run = self.edit(process_id)
        if run is None:
            self.keep(run := Run.new(process_id))
        return run

    def read(self, process_id: str) -> Run | None:
        return self._cache.get(process_id) or self._load(process_id)

    def delete(self, run: Run) -> None:
        self._cache.pop(run._process_id, None)
        self._changed.pop(run._process_id, None)
        self._table.delete(rows.row_key(HEAD, run._process_id))
        if run.spilled:
            _Spilled(self._table, run._process_id).purge()

    def shed(self) -> None:
        """Delete the parts of long runs that have just completed, so that they count towards the size of the batch."""
        while self._long:
            run = self._long.pop()
            if run.receipt and isinstance(run._fetch, _Spilled):
                run._fetch.purge(keep=is_in_receipt)

    def flush(self) -> None:
        self.shed()
        cache = self._cache
        for process_id, run in self._changed.items():
            if run.token or run.queue_end:
                self._write(process_id, run)
            if run.ending or not run.token:
                del cache[process_id]
        self._changed = {}
        for process_id in list(islice(cache, max(0, len(cache) - self._room))):
            del cache[process_id]

    def _load(self, process_id: str) -> Run | None:
        value = self._table.raw(rows.row_key(HEAD, process_id))
        if value is None:
            return None
        run = Run.load(process_id, rows.unpack(value))
        run._wake = int(value[rows.WAKE])
        if run.spilled:
            run._fetch = _Spilled(self._table, process_id)
        return run

    def _write(self, process_id: str, run: Run) -> None:
        if isinstance(spilled := run._fetch, _Spilled) and not run.receipt:
            spilled.save(run._dropped or [])
        if run._dropped:
            run._dropped = None
        body = orjson.dumps(run)
        if len(body) > _HEAD_BYTES and run.parts:
            spilled = run._fetch = _Spilled(self._table, process_id)
            for key, part in run.parts.items():
                self._table.put(spilled.row(key), part)
            run.parts, run.spilled = {}, True
            body = orjson.dumps(run)
        wake = wake_time(run)
        if run._held_until:
            wake, run._held_until = wake and max(wake, run._held_until), 0
        if not 0 < wake - run._wake < _SLACK:
            run._wake = wake
        tag = TAGS[run.status][bool(run.pending) and run.overdue] if run.token else EARLY
        self._table.changed[rows.row_key(HEAD, process_id)] = rows.pack(body, run._wake, tag)
