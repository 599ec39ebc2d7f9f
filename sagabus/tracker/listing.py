"""One page of a partition's runs: the index that offers the fewest candidates, and then the filters."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from sagabus.engine import view
from sagabus.plan.index import Index, folded
from sagabus.plan.nodes import line_of
from sagabus.tracker.runs import HEAD, TAGS, Runs
from sagabus.tracker.terms import term_of
from sagabus.wire.requests import BY_PROCESS_ID, ListRuns, RunPage, RunSummary, Status
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

# A filter that few runs pass must not hold up the partition: the client asks again from where this one stopped.
_SCANNED_AT_ONCE = 2000
_LIVE: tuple[Status, ...] = "scheduled", "running", "compensating", "stuck"


Spellings = dict[str, set[str]]
"""By major.minor."""


class Listing:
    def __init__(self, batch: Batch, runs: Runs, index: Index, request: ListRuns) -> None:
        self._saga, self._store, self._runs, self._index = batch.service, batch.table.committed, runs, index
        self._request = request
        self._prefix, self._after = row_key(HEAD, request.prefix), row_key(HEAD, request.after)
        self._where = {field: index.spellings(field, text) for field, text in request.where.items()}
        self._anywhere = {field: index.spellings(field, request.search) for field in index.fields if request.search}

    def page(self) -> RunPage:
        runs, keys = [], self._candidates()
        last = keys[-1] if len(keys) == _SCANNED_AT_ONCE else None
        for key in keys:
            run = self._runs.read(key[1:].decode())
            if run and self._passes(summary := view.summary(self._saga, run)):
                runs.append(summary)
                if len(runs) == self._request.limit:
                    last = last if key is keys[-1] else key
                    break
        matched = {each.process_id: self._matched(each) for each in runs if self._request.search}
        return RunPage(runs=runs, after=last[1:].decode() if last else None, index=self._index.fields, matched=matched)

    def _candidates(self) -> list[bytes]:
        request = self._request
        sources = [self._with_value(field, values) for field, values in self._where.items()]
        if request.search:
            by_value = (self._with_value(field, values) for field, values in self._anywhere.items())
            sources.append(_merged([self._by_status(row_key(HEAD, request.search)), *by_value]))
        if request.status or request.overdue or request.failing or request.paused or not sources:
            sources.append(self._by_status(self._prefix))
        furthest: list[bytes] = []
        for source in sources:
            if len(keys := list(islice(source, _SCANNED_AT_ONCE))) < _SCANNED_AT_ONCE:
                return keys
            furthest = keys if not furthest or keys[-1] > furthest[-1] else furthest
        return furthest

    def _by_status(self, prefix: bytes) -> Iterator[bytes]:
        request, store = self._request, self._store
        statuses = [request.status] if request.status else _LIVE if request.failing or request.paused else list(TAGS)
        tags = [tag for status in statuses for tag in TAGS[status][request.overdue :] if store.counts.get(tag)]
        return _merged(store.tagged(tag, prefix, self._after) for tag in tags)

    def _with_value(self, field: str, values: Spellings) -> Iterator[bytes]:
        terms = {term_of(field, value) for each in values.values() for value in each}
        return _merged(self._store.with_term(term, self._prefix, self._after) for term in terms)

    def _matched(self, run: RunSummary) -> list[str]:
        fields = [
            field
            for field, values in self._anywhere.items()
            if field in run.indexed and folded(run.indexed[field]) in map(folded, _for(run, values))
        ]
        return [BY_PROCESS_ID, *fields] if run.process_id.startswith(self._request.search) else fields

    def _passes(self, run: RunSummary) -> bool:
        request = self._request
        return (
            request.status in (None, run.status)
            and (request.step is None or request.step in run.steps)
            and (request.version is None or f"{run.version}.".startswith(f"{request.version}."))
            and (request.started_before is None or run.started < request.started_before)
            and (run.overdue or not request.overdue)
            and (run.failing or not request.failing)
            and (run.paused or not request.paused)
            and run.process_id.startswith(request.prefix)
            and all(run.indexed.get(field) in _for(run, values) for field, values in self._where.items())
            and bool(self._matched(run))
        )


def _for(run: RunSummary, values: Spellings) -> set[str]:
    """Where one version has a number and the next has text, "007" must not find the next one's "7"."""
    return values.get(line_of(run.version)) or {value for each in values.values() for value in each}


def _merged(sources: Iterable[Iterator[bytes]]) -> Iterator[bytes]:
    return (key for key, _ in groupby(heapq.merge(*sources)))
