"""Granting a partition's keys to the runs that claim them, first come, first served."""

from abc import ABC, abstractmethod
from typing import Final

from sagabus.claims.rows import Claimant, KeyRow, KeyRows
from sagabus.wire import headers as h
from sagabus.wire.claims import REQUESTS, Claim, Granted, KeyName, Probed, Queued, Reply, Unclaim
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import spec_of
from sagabus.wire.routing import check_key
from sagabus.worker.batch import Batch

MOST_WAITERS = 1_000_000
"""Of one key."""
# A torn transaction can lose a grant or a release. So a holder is told again that it has the key, ever more seldom.
_FIRST_REMINDER: Final = 300_000
_LAST_REMINDER: Final = 86_400_000


class Keeper(ABC):
    def __init__(self, batch: Batch) -> None:
        self._batch, self._rows = batch, KeyRows(batch.table)

    def receive(self, envelope: Envelope) -> None:
        """One of `REQUESTS`."""
        request = decode(REQUESTS[envelope.type], envelope.payload())
        assert isinstance(request, Claim | Unclaim)
        claimant = Claimant(check_key(envelope.text(h.TRANSACTION_ID), "The TransactionId"), envelope.process_id())
        if self._batch.admit(envelope, check_key(request.key, "The key")):
            row = self._rows.load(request.key, request.scope)
            if isinstance(request, Claim):
                self._claim(row, claimant, request)
            else:
                self._unclaim(row, claimant, request)
            self._rows.save(row)

    def wake(self, name: bytes, until: int) -> None:
        key, scope = KeyName.parse(name[1:].decode())
        row, now = self._rows.load(key, scope), self._batch.now()
        if row.holder and row.wake <= until:
            if row.lingers:
                row.holder = None
            else:
                row.wake = now + min(max(now - row.since, _FIRST_REMINDER), _LAST_REMINDER)
                self._reply(row.holder, Granted(key=key, scope=scope))
            self._rows.save(row)

    @abstractmethod
    def _granted(self, row: KeyRow, holder: Claimant) -> None:
        """It has just got the key, or has asked for it again."""

    @abstractmethod
    def _send(self, process_id: str, body: bytes, headers: h.Headers) -> None:
        """To the tracker of that run."""

    def _claim(self, row: KeyRow, claimant: Claimant, request: Claim) -> None:
        if row.holder == claimant:
            self._granted(row, claimant)
        elif row.holder is None or row.lingers:
            self._grant(row, claimant)
        else:
            is_new = not self._rows.is_waiting(row, claimant.id)
            is_refused = is_new and row.waiting >= MOST_WAITERS
            if is_new and not is_refused:
                self._rows.join(row, claimant, request.since, request.holds_others)
            self._reply(
                claimant, Queued(key=row.key, scope=row.scope, holder=row.holder.process_id, is_refused=is_refused)
            )
        if request.probe:
            self._reply(claimant, Probed(key=row.key, scope=row.scope, time=request.probe))

    def _unclaim(self, row: KeyRow, claimant: Claimant, request: Unclaim) -> None:
        lingers = request.linger > self._batch.now()
        if row.holder == claimant or (lingers and row.lingers):
            row.holder = None
        elif self._rows.is_waiting(row, claimant.id):
            self._rows.leave(row, claimant.id)
        if row.holder is None and row.waiting:
            self._grant(row, self._rows.take_next(row))
        elif row.holder is None and lingers:
            self._grant(row, claimant, request.linger)

    def _grant(self, row: KeyRow, claimant: Claimant, linger: int = 0) -> None:
        now = self._batch.now()
        row.holder, row.since, row.lingers, row.wake = claimant, now, linger > 0, linger or now + _FIRST_REMINDER
        self._granted(row, claimant)

    def _reply(self, to: Claimant, reply: Reply) -> None:
        type_name = spec_of(type(reply)).type
        headers = h.cloud_event(self._batch.source, f"{to.id}:{type_name}", type_name, to.process_id, to.id)
        self._send(to.process_id, reply.model_dump_json().encode(), headers)
