"""Answering clients: outcomes, one run's status, lists, counts and repairs."""

import heapq
from itertools import islice

from sagabus.engine import view
from sagabus.engine.engine import Engine
from sagabus.errors import BadInput, Refused
from sagabus.tracker.runs import HEAD, TAGS, Runs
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
    RunPage,
    RunSummary,
    Show,
    Waiting,
    ending_key,
)
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

_QUERIES: dict[str, type[Message]] = {spec_of(cls).type: cls for cls in (AwaitEnd, Show, ListRuns, CountRuns)}
_REPAIRS: dict[str, type[Message]] = {spec_of(Repair).type: Repair}
# A filter that few runs pass must not hold up the partition: the client asks again from where this one stopped.
_SCANNED_AT_ONCE = 2000


class Requests:
    def __init__(self, batch: Batch, engine: Engine, runs: Runs) -> None:
        self._batch, self._engine, self._runs = batch, engine, runs

    def receive(self, envelope: Envelope, channel: str) -> None:
        body = envelope.payload()
        # Who may write to `queries` may look, but not repair.
        cls = (_REPAIRS if channel == "repairs" else _QUERIES).get(envelope.type)
        if cls is None:
            raise BadInput(f"{envelope.type[:200]!r} is not a request that {envelope.topic} takes.")
        request, to = decode(cls, body), self._batch.reply_to(envelope)
        if isinstance(request, ListRuns):
            reply: Message | None = self._page(request)
        elif isinstance(request, CountRuns):
            reply = self._counts()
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
            return self._not_found(envelope, process_id)
        if isinstance(request, Show):
            return view.status(batch.service, run, request.since)
        if isinstance(request, Repair):
            try:
                self._engine.repair(run, request, batch.now())
            except Refused as refusal:
                return Rejected(kind="refused", message=f'Run {process_id!r} of "{batch.service}": {refusal}')
            return view.status(batch.service, run, None)
        if to and isinstance(request, AwaitEnd) and request.shared and not run.ending:
            to = ReplyTo(to.service, to.partition % batch.topics.partitions, ending_key(batch.service, process_id))
        if to:
            self._engine.await_end(run, to, batch.now())
        return None if run.ending else Waiting()

    def _not_found(self, envelope: Envelope, process_id: str) -> Rejected | None:
        if self._deferred(envelope, process_id):
            return None
        said = f'Saga "{self._batch.service}" has no run {process_id!r}: it never started, or has expired.'
        return Rejected(kind="not-found", message=said)

    def _deferred(self, envelope: Envelope, process_id: str) -> bool:
        """A start may be further back in another topic, so look again, once, when all sent before has been read."""
        return self._batch.defer_once(envelope, process_id, self._batch.now() + 1)

    def _page(self, request: ListRuns) -> RunPage:
        statuses = [request.status] if request.status else list(TAGS)
        tags = [tag for status in statuses for tag in TAGS[status][request.overdue :]]
        prefix, after = row_key(HEAD, request.prefix), row_key(HEAD, request.after)
        copy = self._batch.table.committed
        keys = list(
            islice(
                heapq.merge(*(copy.tagged(tag, prefix, after) for tag in tags if copy.counts.get(tag))),
                _SCANNED_AT_ONCE,
            )
        )
        found: list[RunSummary] = []
        for key in keys:
            run = self._runs.read(key[1:].decode())
            if run and _passes(summary := view.summary(self._batch.service, run), request):
                found.append(summary)
                if len(found) == request.limit:
                    return RunPage(
                        runs=found,
                        after=None if key is keys[-1] and len(keys) < _SCANNED_AT_ONCE else summary.process_id,
                    )
        return RunPage(runs=found, after=keys[-1][1:].decode() if len(keys) == _SCANNED_AT_ONCE else None)

    def _counts(self) -> RunCounts:
        counts = self._batch.table.committed.counts
        by_status = {str(status): sum(counts.get(tag, 0) for tag in tags) for status, tags in TAGS.items()}
        return RunCounts(counts=by_status | {"overdue": sum(counts.get(overdue, 0) for _, overdue in TAGS.values())})


def _passes(run: RunSummary, request: ListRuns) -> bool:
    return (
        request.status in (None, run.status)
        and (request.step is None or request.step in run.steps)
        and (request.version is None or f"{run.version}.".startswith(f"{request.version}."))
        and (request.started_before is None or run.started < request.started_before)
    )
