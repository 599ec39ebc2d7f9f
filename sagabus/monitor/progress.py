"""One saga's part of the table: its unfinished runs, its latest ended ones, and the sums over them."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator, MutableMapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, get_args

from sagabus.engine import view
from sagabus.log.base import Record
from sagabus.monitor.throughput import Throughput
from sagabus.plan.nodes import line_of
from sagabus.tracker.runs import HEAD
from sagabus.tracker.stored import read_head
from sagabus.wire.requests import Ending, RunSummary, Status
from sagabus.worker import checkpoint, rows

STATUSES: tuple[Status, ...] = get_args(Status)
TROUBLES = ("stuck", "overdue", "failing", "paused")

_ENDINGS = frozenset(get_args(Ending))
_HEAD = HEAD.encode()


class Row(NamedTuple):
    """The fields of a `RunSummary`, after the place in the state topic that they were read from, and one more."""

    partition: int
    offset: int
    version: str
    status: Status
    started: int
    ended: int | None
    steps: list[str]
    overdue: bool
    failing: bool
    paused: bool
    stuck: str
    overdue_steps: list[str]


_SUMMARY_FIELDS = Row._fields[2:-1]


class Progress:
    def __init__(self, table: MutableMapping[str, Any], saga: str, keep: int) -> None:
        """Take up what the table holds of this saga."""
        self.saga = saga
        self.throughput = Throughput(table, saga)
        self.counts: Counter[str] = Counter(dict.fromkeys((*STATUSES, "overdue"), 0))
        self.at_step: Counter[tuple[str, str, str]] = Counter()
        """By version line, step and status."""
        self.overdue_at_step: Counter[tuple[str, str]] = Counter()
        self._table, self._keep, self._prefix = table, keep, f"run/{saga}/"
        self._lists: dict[str, OrderedDict[str, None]] = {name: OrderedDict() for name in TROUBLES}
        self._ended: list[tuple[int, str]] = []
        """By end time. That is not the order of reading, in which one partition may be hours behind another."""
        self._dropped_up_to: Counter[int] = Counter()
        """By partition, the latest end of a run that has left the table."""
        self._read_up_to: Counter[int] = Counter()
        self._whole_up_to: Counter[int] = Counter()
        """By partition, the latest end that has been read, and the latest in a transaction that was read whole."""
        kept = [(key, Row(*value)) for key, value in table.items() if key.startswith(self._prefix)]
        for key, row in sorted(kept, key=lambda each: each[1].ended or each[1].started):
            self._index(key.removeprefix(self._prefix), row, +1)
        self._drop_oldest()

    def apply(self, partition: int, records: Sequence[Record], topic: str) -> list[RunSummary]:
        """Take in committed records of the state topic. Returns the runs whose progress has changed."""
        # A run is written at every event. Only its last row among these needs decoding.
        latest = {rows.check_format(record.key, record.value, topic): record for record in records}
        changed = []
        for key, record in sorted(latest.items(), key=lambda each: each[1].offset):
            if key == checkpoint.KEY:
                self._whole_up_to[partition] = self._read_up_to[partition]
            elif key[:1] == _HEAD:
                changed.append(self._update(key[1:].decode(), record.value, partition, record.offset))
        self._drop_oldest()
        return [summary for summary in changed if summary]

    def troubled(self, name: str) -> int:
        return len(self._lists[name])

    def latest(self, name: str, count: int) -> list[RunSummary]:
        """Of the runs that have "ended", or have one of the `TROUBLES`."""
        ids = (each for _, each in reversed(self._ended)) if name == "ended" else reversed(self._lists[name])
        return [self._summary(process_id) for process_id in islice(ids, count)]

    def _update(self, process_id: str, value: bytes | None, partition: int, offset: int) -> RunSummary | None:
        old = self._row(process_id)
        if old and old.offset >= offset:  # read again after a restart
            return None
        run = read_head(process_id, value) if value else None
        if run is None or run.phase == "early":
            self._remove(process_id)
            return None
        summary = view.progress(self.saga, run)
        fields = (getattr(summary, name) for name in _SUMMARY_FIELDS)
        new = Row._make((partition, offset, *fields, view.overdue_steps(run) if summary.overdue else []))
        if old and old[2:] == new[2:]:
            return None
        # An ended run may be written again after it has left the table. Within a transaction, ends have no order.
        counted_up_to = min(self._dropped_up_to[partition], self._whole_up_to[partition])
        if not old and new.status in _ENDINGS and (new.ended or 0) < counted_up_to:
            return None
        self._read_up_to[partition] = max(self._read_up_to[partition], new.ended or 0)
        self._count_throughput(old, new)
        if old:
            self._index(process_id, old, -1)
        self._table[self._prefix + process_id] = new
        self._index(process_id, new, +1)
        return None if old and old[2:-1] == new[2:-1] else summary

    def _count_throughput(self, old: Row | None, new: Row) -> None:
        is_counted = old and old.status != "scheduled" and old.started == new.started
        if new.status != "scheduled" and not is_counted:
            self.throughput.count("started", new.started)
        if new.ended and new.status in _ENDINGS and not (old and old.ended == new.ended):
            self.throughput.count(new.status, new.ended, new.ended - new.started)

    def _drop_oldest(self) -> None:
        oldest = self._ended[: -self._keep]
        del self._ended[: -self._keep]  # at once, since each deletion moves all the rest
        for ended, process_id in oldest:
            row = Row(*self._table[self._prefix + process_id])
            self._count(row, -1)
            del self._table[self._prefix + process_id]
            self._dropped_up_to[row.partition] = max(self._dropped_up_to[row.partition], ended)

    def _remove(self, process_id: str) -> None:
        if row := self._row(process_id):
            self._index(process_id, row, -1)
            del self._table[self._prefix + process_id]

    def _count(self, row: Row, sign: int) -> None:
        self.counts[row.status] += sign
        self.counts["overdue"] += sign * row.overdue
        for step in row.steps:
            self.at_step[line_of(row.version), step, row.status] += sign
        for step in row.overdue_steps:
            self.overdue_at_step[line_of(row.version), step] += sign

    def _index(self, process_id: str, row: Row, sign: int) -> None:
        self._count(row, sign)
        if row.status in _ENDINGS:
            entry = row.ended or 0, process_id
            if sign > 0:
                insort(self._ended, entry)
            else:
                del self._ended[bisect_left(self._ended, entry)]
            return
        for name in _troubles_of(row):
            if sign > 0:
                self._lists[name][process_id] = None
            else:
                del self._lists[name][process_id]

    def _row(self, process_id: str) -> Row | None:
        value = self._table.get(self._prefix + process_id)
        return Row(*value) if value else None

    def _summary(self, process_id: str) -> RunSummary:
        fields = zip(_SUMMARY_FIELDS, self._table[self._prefix + process_id][2:-1], strict=True)
        return RunSummary(saga=self.saga, process_id=process_id, **dict(fields))


def _troubles_of(row: Row) -> Iterator[str]:
    if row.status == "stuck":
        yield "stuck"
    elif row.overdue:
        yield "overdue"
    if row.failing:
        yield "failing"
    if row.paused:
        yield "paused"
