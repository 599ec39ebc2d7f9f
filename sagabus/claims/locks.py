"""A lock as a service. Every process that runs a saga with the lock serves it."""

from collections.abc import Iterator

from sagabus.claims.keeper import Keeper
from sagabus.claims.rows import KEY, KEY_TAG, WAITER_TAG, Claimant, KeyRow
from sagabus.errors import BadInput
from sagabus.log.meta import Meta
from sagabus.tally import Series
from sagabus.wire import headers as h
from sagabus.wire.claims import REQUESTS, Granted, KeyName, ListRows, LockedKey
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.ids import TrackedId
from sagabus.wire.messages import spec_of
from sagabus.wire.routing import address_of
from sagabus.worker.batch import Batch
from sagabus.worker.pages import page_of
from sagabus.worker.service import Processor, Service


class LockService(Service):
    has_many_hosts = True

    def __init__(self, name: str) -> None:
        self.name = name

    def open(self, batch: Batch, meta: Meta) -> Processor:
        return _LockProcessor(batch)


class _Locks(Keeper):
    def listed(self, cursor: str) -> LockedKey | None:
        row = self._rows.load(*KeyName.parse(cursor))
        if row.holder is None:
            return None
        id = TrackedId.parse(row.holder.id)
        return LockedKey(
            cursor=cursor,
            lock=self._batch.service,
            key=row.key,
            saga=id.saga if id else "",
            process_id=row.holder.process_id,
            since=row.since,
            waiting=row.waiting,
        )

    def _granted(self, row: KeyRow, holder: Claimant) -> None:
        self._reply(holder, Granted(key=row.key, scope=row.scope))

    def _send(self, process_id: str, body: bytes, headers: h.Headers) -> None:
        batch = self._batch
        batch.send(batch.topics.name(batch.service, "events"), process_id.encode(), body, headers)


class _LockProcessor(Processor):
    def __init__(self, batch: Batch) -> None:
        self._batch, self._locks = batch, _Locks(batch)

    def receive(self, envelope: Envelope) -> None:
        batch, channel = self._batch, address_of(envelope.topic)[1]
        if channel == "commands" and envelope.type in REQUESTS:
            self._locks.receive(envelope)
        elif channel == "queries" and envelope.type == spec_of(ListRows).type:
            request = decode(ListRows, envelope.payload())
            if request.kind != "locks":
                raise BadInput(f'"{batch.service}" is a lock, and has no {request.kind}. Give the name of a saga.')
            if to := batch.reply_to(envelope):
                batch.reply_with(to, page_of(batch.table, KEY, KEY_TAG, request, self._locks.listed))
        else:
            envelope.payload()
            raise BadInput(f'"{batch.service}" is a lock, and does not take {envelope.type[:200]!r}. Check the name.')

    def wake(self, key: bytes, until: int) -> None:
        self._locks.wake(key, until)

    def gauges(self) -> Iterator[tuple[Series, float]]:
        counts, name = self._batch.table.committed.counts, self._batch.service
        yield ("lock_keys_held", name), counts.get(KEY_TAG, 0)
        yield ("lock_waiters", name), counts.get(WAITER_TAG, 0)
