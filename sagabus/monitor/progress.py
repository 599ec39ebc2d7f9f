"""One saga's part of the table: its unfinished runs, its latest ended ones, and the sums over them."""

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
from sagabus.worker import rows

STATUSES: tuple[Status, ...] = get_args(Status)

_ENDINGS = frozenset(get_args(Ending))
_HEAD = HEAD.encode()


class Row(NamedTuple):
    """The fields of a `RunSummary`, after the place in the state topic that they were read from."""

    partition: int
    offset: int
    version: str
    status: Status
    started: int
    ended: int | None
    steps: list[str]
    overdue: bool
    paused: bool
    stuck: str


_SUMMARY_FIELDS = Row._fields[2:]


class Progress:
    def __init__(self, table: MutableMapping[str, Any], saga: str, keep: int) -> None:
        """Take up what the table holds of this saga."""
        self.saga = saga
        self.throughput = Throughput(table, saga)
        self.counts: Counter[str] = Counter(dict.fromkeys((*STATUSES, "overdue"), 0))
        self.at_step: Counter[tuple[str, str, str]] = Counter()
        """By version line, step and status."""
        self._table, self._keep, self._prefix = table, keep, f"run/{saga}/"
        self._lists: dict[str, OrderedDict[str, None]] = {name: OrderedDict() for name in ("stuck", "overdue", "ended")}
        self._dropped_up_to: Counter[int] = Counter()
        """By partition, the latest end of a run that has left the table."""
        kept = [(key, Row(*value)) for key, value in table.items() if key.startswith(self._prefix)]
        for key, row in sorted(kept, key=lambda each: each[1].ended or each[1].started):
            self._index(key.removeprefix(self._prefix), row, +1)
        self._drop_oldest()

    def apply(self, partition: int, records: Sequence[Record], topic: str) -> list[RunSummary]:
        """Take in committed records of the state topic. Returns the runs whose progress has changed."""
        # A run is written at every event. Only its last row among these needs decoding.
        latest = {rows.check_format(record.key, record.value, topic): record for record in records}
        heads = sorted((record.offset, key, record.value) for key, record in latest.items() if key[:1] == _HEAD)
        changed = [self._update(key[1:].decode(), value, partition, offset) for offset, key, value in heads]
        self._drop_oldest()
        return [summary for summary in changed if summary]

    def latest(self, name: str, count: int) -> list[RunSummary]:
        """Of the "stuck", "overdue" or "ended" runs."""
        return [self._summary(process_id) for process_id in islice(reversed(self._lists[name]), count)]

    def _update(self, process_id: str, value: bytes | None, partition: int, offset: int) -> RunSummary | None:
        old = self._row(process_id)
        if old and old.offset >= offset:  # read again after a restart
            return None
        run = read_head(process_id, value) if value else None
        if run is None or run.phase == "early":
            self._remove(process_id)
            return None
        summary = view.progress(self.saga, run)
        new = Row(partition, offset, *(getattr(summary, name) for name in _SUMMARY_FIELDS))
        if old and old[2:] == new[2:]:
            return None
        # An ended run may be written again after it has left the table.
        if not old and new.status in _ENDINGS and (new.ended or 0) < self._dropped_up_to[partition]:
            return None
        self._count_throughput(old, new)
        if old:
            self._index(process_id, old, -1)
        self._table[self._prefix + process_id] = new
        self._index(process_id, new, +1)
        return summary

    def _count_throughput(self, old: Row | None, new: Row) -> None:
        if not old or old.started != new.started:
            self.throughput.count("started", new.started)
        if new.ended and new.status in _ENDINGS and not (old and old.ended == new.ended):
            self.throughput.count(new.status, new.ended, new.ended - new.started)

    def _drop_oldest(self) -> None:
        ended = self._lists["ended"]
        while len(ended) > self._keep:
            if row := self._remove(next(iter(ended))):
                self._dropped_up_to[row.partition] = max(self._dropped_up_to[row.partition], row.ended or 0)

    def _remove(self, process_id: str) -> Row | None:
        if row := self._row(process_id):
            self._index(process_id, row, -1)
            del self._table[self._prefix + process_id]
        return row

    def _index(self, process_id: str, row: Row, sign: int) -> None:
        self.counts[row.status] += sign
        self.counts["overdue"] += sign * row.overdue
        for step in row.steps:
            self.at_step[line_of(row.version), step, row.status] += sign
        for name in _lists_of(row):
            if sign > 0:
                self._lists[name][process_id] = None
            else:
                del self._lists[name][process_id]

    def _row(self, process_id: str) -> Row | None:
        value = self._table.get(self._prefix + process_id)
        return Row(*value) if value else None

    def _summary(self, process_id: str) -> RunSummary:
        fields = zip(_SUMMARY_FIELDS, self._table[self._prefix + process_id][2:], strict=True)
        return RunSummary(saga=self.saga, process_id=process_id, **dict(fields))


def _lists_of(row: Row) -> Iterator[str]:
    if row.status == "stuck":
        yield "stuck"
    elif row.status in _ENDINGS:
        yield "ended"
    elif row.overdue:
        yield "overdue"
