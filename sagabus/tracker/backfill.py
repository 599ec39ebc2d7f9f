"""Giving the runs that are already stored a field that a deploy has added to the index."""

from itertools import islice

from sagabus.tracker.runs import EARLY, HEAD, TAGS, Runs
from sagabus.tracker.terms import group_of
from sagabus.worker import rows
from sagabus.worker.batch import Batch

# For each commit, so that the partition's other work goes on.
_LOOKED_AT, _REWRITTEN, _REWRITTEN_BYTES = 4000, 500, 1024 * 1024


class Backfill:
    """No progress is stored. The state store counts the runs that have each field, which no crash can make untrue."""

    def __init__(self, batch: Batch, runs: Runs, fields: list[str]) -> None:
        self._batch, self._runs, self._store = batch, runs, batch.table.committed
        self._groups = {group_of(field) for field in fields}
        self._after = b"" if any(map(self.missing, fields)) else None

    def missing(self, field: str) -> int:
        """How many stored runs lack the field."""
        stored = sum(self._store.counts.get(tag, 0) for tags in TAGS.values() for tag in tags)
        return stored - self._store.in_group(group_of(field))

    def advance(self) -> None:
        if self._after is None:
            return
        after, self._after, rewritten, size = self._after, None, 0, 0
        for key, value in islice(self._store.scan(HEAD.encode(), after), _LOOKED_AT):
            self._after = key
            groups = {term[: rows.GROUP] for term in rows.terms_in(rows.head_of(value))}
            # A run gets the field whenever it is written.
            if value[rows.TAG] != EARLY and not self._groups <= groups and self._runs.edit(key[1:].decode()):
                rewritten, size = rewritten + 1, size + len(value)
                if rewritten >= _REWRITTEN or size >= _REWRITTEN_BYTES:
                    break
        self._batch.notify()
