"""Undoing an event's effect once, however many sagas followed that event and now roll back."""

from sagabus.participant.jobs import Recorded
from sagabus.wire.routing import digest
from sagabus.worker.table import Table

UNDONE_KEPT = 366 * 86_400_000
"""How long the compensation of an event is remembered. Another saga's run may go on for far longer than `retention`."""

_FAILED = ("failure", "uncertain")


def undoing_name(type_name: str, event: str) -> str:
    """Of the record whose text is the TransactionId of the first such compensation."""
    return digest("undo", type_name, event)


def shared_id(table: Table, key: str, own_id: str, type_name: str, event: str, now: int) -> str:
    """The TransactionId under which a compensation runs: that of the first of its type for that event.

    So a second gets the first's answer, or tries again with the first's idempotency key. A failure closes an id for
    good, and the next to come then takes its place.
    """
    name = undoing_name(type_name, event)
    first = Recorded.load(table, key, name)
    if _has_failed(table, key, own_id):
        return own_id
    if first and not _has_failed(table, key, first.text):
        return first.text
    Recorded(text=own_id).save(table, key, name, now + UNDONE_KEPT)
    return own_id


def _has_failed(table: Table, key: str, id: str) -> bool:
    recorded = Recorded.load(table, key, id)
    return recorded is not None and recorded.verdict in _FAILED
