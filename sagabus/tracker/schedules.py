"""Schedules: a row for each, on the partition of its name, that wakes at its next time and sends a start."""

import logging
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from typing import Final

from sagabus.errors import BadInput
from sagabus.plan.versions import Versions
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.claims import Schedule
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import spec_of
from sagabus.wire.readings import first_reading
from sagabus.wire.schedules import Scheduled, SetSchedule, Unschedule, Unscheduled, process_id_at, times, zone_named
from sagabus.worker.batch import Batch
from sagabus.worker.rows import NO_TAG, row_key
from sagabus.worker.state_store import FAR

logger = logging.getLogger("sagabus")

SCHEDULE: Final = "C"
SCHEDULE_TAG: Final = b"n"
SCHEDULING: Final = spec_of(SetSchedule).type, spec_of(Unschedule).type
MOST_SCHEDULES = 5_000_000
"""In one partition."""
# Of one schedule, in one turn of catching up.
_STARTED_AT_ONCE: Final = 20
_MISSED_AT_ONCE: Final = 2000


@dataclass(slots=True)
class _Row:
    cron: str
    zone: str
    type: str
    text: str
    headers: dict[str, str]
    next: int
    last: int = 0
    until: int = FAR
    """It was replaced or removed at this time, with earlier times still to start. It is then in a row apart."""


class Schedules:
    def __init__(self, batch: Batch, versions: Versions) -> None:
        self._batch, self._table, self._versions = batch, batch.table, versions

    def receive(self, envelope: Envelope) -> None:
        batch, name = self._batch, envelope.process_id()
        if not batch.admit(envelope, name):
            return
        # A request counts from when it was written, however long the tracker has been down since.
        time, to, old = (
            envelope.timestamp if 0 < envelope.timestamp < batch.now() else batch.now(),
            batch.reply_to(envelope),
            self._load(row_key(SCHEDULE, name)),
        )
        new = self._new(envelope, name, time, old) if envelope.type == spec_of(SetSchedule).type else None
        if old and old.next <= time:
            old.until = time
            self._save(row_key(SCHEDULE, name, str(old.next)), old)
        if new:
            self._save(row_key(SCHEDULE, name), new)
        elif old:
            self._table.delete(row_key(SCHEDULE, name))
        if to and new:
            replaced = self._described(name, old) if old else None
            batch.reply_with(to, Scheduled(schedule=self._described(name, new), replaced=replaced))
        elif to:
            batch.reply_with(to, Unscheduled(existed=old is not None))

    def wake(self, key: bytes, until: int) -> None:
        batch, name = self._batch, key[1:].partition(b"\0")[0].decode()
        if (row := self._load(key)) is None:
            return
        later, oldest = times(row.cron, row.zone, row.next), batch.now() - self._versions.newest.retention
        first, started, missed = row.next, 0, 0
        while row.next <= min(until, row.until) and started < _STARTED_AT_ONCE and missed < _MISSED_AT_ONCE:
            if row.next < oldest:
                missed += 1
            else:
                self._start(name, row)
                started, row.last = started + 1, row.next
            row.next = next(later, FAR)
        self._save(key, row) if row.next <= row.until and row.next < FAR else self._table.delete(key)
        batch.tally.counts["schedule_times", batch.service, "started"] += started
        if missed:
            batch.tally.counts["schedule_times", batch.service, "missed"] += missed
            logger.error(
                "Schedule %r of %s has missed %d times from %s on. They are older than the saga's retention, and "
                "start no runs.",
                *(name, batch.service, missed, _moment(first).isoformat()),
            )

    def listed(self, name: str) -> Schedule | None:
        row = self._load(row_key(SCHEDULE, name))
        return self._described(name, row) if row else None

    def _described(self, name: str, row: _Row) -> Schedule:
        return Schedule(
            cursor=name,
            saga=self._batch.service,
            name=name,
            cron=row.cron,
            zone=row.zone,
            payload=Payload(type=row.type, text=row.text),
            next=_moment(row.next),
            last=_moment(row.last) if row.last else None,
        )

    def _new(self, envelope: Envelope, name: str, time: int, old: _Row | None) -> _Row:
        saga, request = self._batch.service, decode(SetSchedule, envelope.payload())
        last = old.last if old else 0
        first = request.check(name, max(time, last, 0))
        if (plan := self._versions.by_start.get(request.start.type)) is None:
            starts = ", ".join(sorted(self._versions.by_start))
            raise BadInput(f'Saga "{saga}" does not start with {request.start.type[:200]!r}. It starts with: {starts}.')
        if not old and self._table.committed.counts.get(SCHEDULE_TAG, 0) >= MOST_SCHEDULES:
            raise BadInput(
                f'Saga "{saga}" has {MOST_SCHEDULES:,} schedules in one partition, which is the limit. Remove some, '
                "or add partitions."
            )
        first_reading(plan.start, request.start.text.encode())
        headers = h.propagated(envelope.headers, plan.propagate)
        # Each run is a trace of its own, and not a part of the request that set its schedule.
        headers = {name: value for name, value in headers.items() if name not in h.TRACE_CONTEXT}
        return _Row(
            request.cron, zone_named(request.zone), request.start.type, request.start.text, headers, first, last
        )

    def _start(self, name: str, row: _Row) -> None:
        batch, process_id = self._batch, process_id_at(name, row.next)
        headers = [*h.cloud_event(batch.source, process_id, row.type, process_id, "schedule"), *h.encoded(row.headers)]
        batch.send(batch.topics.name(batch.service, "commands"), process_id.encode(), row.text.encode(), headers)

    def _load(self, key: bytes) -> _Row | None:
        stored = self._table.get(key)
        return _Row(*stored) if stored else None

    def _save(self, key: bytes, row: _Row) -> None:
        self._table.put(key, astuple(row), row.next, SCHEDULE_TAG if row.until == FAR else NO_TAG)


def _moment(time: int) -> datetime:
    return datetime.fromtimestamp(time // 1000, UTC)
