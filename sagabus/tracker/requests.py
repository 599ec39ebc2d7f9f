"""Answering clients: outcomes, one run's status, lists, counts and repairs."""

from collections import Counter
from datetime import UTC, datetime

from sagabus.engine import mailbox, view
from sagabus.engine.engine import Engine
from sagabus.engine.run import RunState
from sagabus.errors import BadInput, Refused
from sagabus.plan.versions import Versions
from sagabus.tracker.backfill import Backfill
from sagabus.tracker.correlation import EVENT, UNMATCHED, Correlation
from sagabus.tracker.listing import Listing
from sagabus.tracker.runs import TAGS, Runs
from sagabus.tracker.schedules import SCHEDULE, SCHEDULE_TAG, Schedules
from sagabus.wire.claims import ListRows, RowPage
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.requests import (
    AwaitEnd,
    CountRuns,
    ListRuns,
    Rejected,
    Repair,
    ReplyTo,
    RunCounts,
    Show,
    Waiting,
    ending_key,
)
from sagabus.worker.batch import Batch
from sagabus.worker.pages import page_of

_QUERIES: dict[str, type[Message]] = {spec_of(cls).type: cls for cls in (AwaitEnd, Show, ListRuns, CountRuns, ListRows)}
_REPAIRS: dict[str, type[Message]] = {spec_of(Repair).type: Repair}
# Enough for a small table to get a field that was just added.
_BACKFILL_WAIT = 1000


class Requests:
    def __init__(
        self,
        batch: Batch,
        engine: Engine,
        runs: Runs,
        versions: Versions,
        backfill: Backfill,
        correlation: Correlation,
        schedules: Schedules,
    ) -> None:
        self._correlation, self._schedules = correlation, schedules
        self._batch, self._engine, self._runs, self._versions, self._backfill = batch, engine, runs, versions, backfill

    def receive(self, envelope: Envelope, channel: str) -> None:
        body = envelope.payload()
        # Who may write to `queries` may look, but not repair.
        cls = (_REPAIRS if channel == "repairs" else _QUERIES).get(envelope.type)
        if cls is None:
            raise BadInput(f"{envelope.type[:200]!r} is not a request that {envelope.topic} takes.")
        request, to = decode(cls, body), self._batch.reply_to(envelope)
        if isinstance(request, ListRuns):
            reply: Message | None = self._page(envelope, request)
        elif isinstance(request, CountRuns):
            reply = self._counts()
        elif isinstance(request, ListRows):
            reply = self._rows(request)
        else:
            reply = self._about_run(envelope, request, to)
        if reply and to:
            self._batch.reply_with(to, reply)

    def _about_run(self, envelope: Envelope, request: Message, to: ReplyTo | None) -> Message | None:
        batch, process_id = self._batch, envelope.process_id()
        if not batch.admit(envelope, process_id):
            return None
        # The asker's own start may be among what is unread, and conflict with the run that is here.
        if isinstance(request, AwaitEnd) and self._deferred(envelope, process_id):
            return None
        run = self._runs.read(process_id) if isinstance(request, Show) else self._runs.edit(process_id)
        if run is None or run.phase == "early":
            return self._not_found(envelope, process_id, run)
        if isinstance(request, Show):
            return view.status(self._versions, run, request.since)
        if isinstance(request, Repair):
            try:
                self._engine.repair(run, request, batch.now())
            except Refused as refusal:
                return Rejected(kind="refused", message=f'Run {process_id!r} of "{batch.service}": {refusal}')
            return view.status(self._versions, run, None)
        if to and isinstance(request, AwaitEnd) and request.shared and not run.ending:
            to = ReplyTo(to.service, to.partition % batch.topics.partitions, ending_key(batch.service, process_id))
        if to:
            self._engine.await_end(run, to, batch.now())
        return None if run.ending else Waiting()

    def _not_found(self, envelope: Envelope, process_id: str, early: RunState | None) -> Rejected | None:
        if self._deferred(envelope, process_id):
            return None
        said = f'Saga "{self._batch.service}" has no run {process_id!r}: it never started, or has expired.'
        return Rejected(kind="not-found", message=f"{said} {_held(early)}" if early and early.mailbox.end else said)

    def _deferred(self, envelope: Envelope, process_id: str) -> bool:
        """A start may be further back in another topic, so look again, once, when all sent before has been read."""
        return self._batch.defer_once(envelope, process_id, self._batch.now() + 1)

    def _page(self, envelope: Envelope, request: ListRuns) -> Message | None:
        batch, index = self._batch, self._versions.index
        if unknown := [field for field in request.where if field not in index.fields]:
            known = f"It indexes: {', '.join(index.fields)}." if index.fields else "It indexes none."
            said = f'Saga "{batch.service}" does not index the field {unknown[0][:100]!r}. {known}'
            return Rejected(kind="bad-input", message=f"{said} To add one, name it in the saga's `index`.")
        for field in index.fields if request.search else request.where:
            if missing := self._backfill.missing(field):
                if batch.defer_once(envelope, envelope.process_id(), batch.now() + _BACKFILL_WAIT):
                    return None
                return Rejected(
                    kind="unavailable",
                    message=f'Saga "{batch.service}" is still adding "{field}" to its index, with {missing:,} stored '
                    f"runs to go in partition {batch.partition}. Ask again later.",
                )
        return Listing(batch, self._runs, index, request).page()

    def _rows(self, request: ListRows) -> RowPage:
        table = self._batch.table
        if request.kind == "schedules":
            return page_of(table, SCHEDULE, SCHEDULE_TAG, request, self._schedules.listed)
        if request.kind == "unmatched":
            return page_of(table, EVENT, UNMATCHED, request, self._correlation.listed)
        raise BadInput(f'"{self._batch.service}" is a saga. Give the name of a lock.')

    def _counts(self) -> RunCounts:
        counts = self._batch.table.committed.counts
        by_status = {str(status): sum(counts.get(tag, 0) for tag in tags) for status, tags in TAGS.items()}
        return RunCounts(counts=by_status | {"overdue": sum(counts.get(overdue, 0) for _, overdue in TAGS.values())})


def _held(run: RunState) -> str:
    types = Counter(mailbox.read(run, number).envelope.type for number in range(run.mailbox.first, run.mailbox.end))
    events = ", ".join(name if count == 1 else f"{name} ({count:,} times)" for name, count in types.most_common(10))
    until = datetime.fromtimestamp(run.expires // 1000, UTC)
    return f"These events came for it, and are held until {until:%Y-%m-%d %H:%M} UTC in case it starts: {events}."
