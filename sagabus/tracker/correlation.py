"""Taking an event to the run that has claimed the value of one of its fields.

The event is read wherever its sender wrote it, goes to the partition of its value, and from there to that of the run.
The header `sagabus_route` says how far it has come:

    (none)          It has just been read
    value SCOPE     It is on its way to the row of its key, which passes it on, or holds it for a later claim
    run ID SCOPE    It is on its way to the run with that claim
    back ID SCOPE   That run had given the value back, so it returns to the row
    process         Another version of the saga finds it by its ProcessId
"""

from typing import Final, NamedTuple

import orjson

from sagabus.claims.keeper import Keeper
from sagabus.claims.rows import Claimant, KeyRow
from sagabus.engine.claims import own_origin
from sagabus.engine.correlation import scope_of
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.plan.index import spelling, value_at
from sagabus.plan.versions import Versions
from sagabus.tracker.deploys import Awaited
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.claims import KeyName, Unclaim, UnmatchedEvent
from sagabus.wire.codec import check_json, decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Message
from sagabus.worker.batch import Batch
from sagabus.worker.rows import expiry, row_key

EVENT: Final = "E"
UNMATCHED: Final = b"m"
MOST_UNMATCHED = 5_000_000
"""In one partition."""


class Delivery(NamedTuple):
    """An event that has reached the partition of the run that claimed its value."""

    id: str
    value: str
    scope: str


class Correlation(Keeper):
    def __init__(self, batch: Batch, versions: Versions, awaited: Awaited) -> None:
        super().__init__(batch)
        self._awaited, self._retention = awaited, versions.newest.retention
        self._forwarded = batch.topics.name(batch.service, "forwarded")
        self._classes: dict[str, type[Message]] = {
            scope_of(type_name, node.key_field): cls
            for plan in versions.lines.values()
            for node in plan.keyed_waits
            for type_name, cls in node.answers.items()
        }

    def route(self, envelope: Envelope) -> Delivery | bool:
        """True if it is to go to the run of its ProcessId, and False if it has been seen to."""
        stage, _, rest = envelope.text(h.ROUTE).partition(" ")
        if stage == "process":
            return True
        envelope.check_size()
        if stage == "value":
            self._to_row(envelope, self._value(envelope, rest), rest)
            return False
        if stage in ("run", "back"):
            id, _, scope = rest.partition(" ")
            delivery = Delivery(id, self._value(envelope, scope), scope)
            if stage == "run":
                return delivery
            self._take_back(envelope, delivery)
            return False
        has_process_id = bool(envelope.key or envelope.headers.get(h.PROCESS_ID))
        by_process_id = has_process_id and envelope.type in self._awaited.by_process_id
        for scope, value in self._values(envelope, by_process_id).items():
            self._to_row(envelope, value, scope)
        envelope.headers[h.ROUTE] = b"process"
        return by_process_id

    def send_back(self, envelope: Envelope, delivery: Delivery) -> None:
        self._forward(envelope, delivery.value, f"back {delivery.id} {delivery.scope}")

    def expire(self, name: bytes) -> None:
        batch, table = self._batch, self._batch.table
        if name in table.changed:
            return
        if table.get(name):
            cursor = name[1:].decode()
            row = self._rows.load(*KeyName.parse(cursor))
            row.events.remove(cursor.rpartition("\0")[2])
            self._rows.save(row)
            batch.tally.counts["unmatched_events_expired", batch.service] += 1
        table.delete(name)

    def listed(self, cursor: str) -> UnmatchedEvent | None:
        if not (stored := self._batch.table.get(EVENT.encode() + cursor.encode())):
            return None
        (value, scope), (since, expires, row) = KeyName.parse(cursor), stored
        envelope = Envelope.from_row(row)
        payload = Payload(type=envelope.type, text=envelope.payload().decode())
        field = scope.partition(" ")[2]
        return UnmatchedEvent(cursor=cursor, field=field, value=value, payload=payload, since=since, expires=expires)

    def _values(self, envelope: Envelope, has_other_way: bool) -> dict[str, str]:
        """By scope. Versions may differ in their fields, and the event need only suit one."""
        values, errors = {}, []
        for field in self._awaited.by_field[envelope.type]:
            scope = scope_of(envelope.type, field)
            try:
                values[scope] = self._value(envelope, scope)
            except BadInput as error:
                errors.append(error)
        if not values and not has_other_way:
            raise errors[0]
        return values

    def _value(self, envelope: Envelope, scope: str) -> str:
        body, field = envelope.payload(), scope.partition(" ")[2]
        if cls := self._classes.get(scope):
            event: object = decode(cls, body)
        else:  # only another deploy has that wait
            check_json(body)
            event = orjson.loads(body)
        return spelling(value_at(event, field.split(".")), f'Field "{field}", by which the event finds its run,')

    def _to_row(self, envelope: Envelope, value: str, scope: str) -> None:
        if not self._batch.owns(value):
            return self._forward(envelope, value, f"value {scope}")
        row = self._rows.load(value, scope)
        # A copy that came after its run had ended would otherwise be given to the next run with that value.
        if self._batch.table.raw(_name(row, envelope.identity())) is None:
            self._pass_on(row, envelope)

    def _take_back(self, envelope: Envelope, delivery: Delivery) -> None:
        if not self._batch.owns(delivery.value):
            return self.send_back(envelope, delivery)
        row = self._rows.load(delivery.value, delivery.scope)
        if row.holder and row.holder.id == delivery.id:  # its word was lost, or it has just expired
            self._unclaim(row, row.holder, Unclaim(key=row.key, scope=row.scope))
            self._rows.save(row)
        if envelope.identity() not in row.events:
            self._pass_on(row, envelope)

    def _pass_on(self, row: KeyRow, envelope: Envelope) -> None:
        self._deliver(row, row.holder, envelope) if row.holder else self._hold(row, envelope)

    def _hold(self, row: KeyRow, envelope: Envelope) -> None:
        batch, identity = self._batch, envelope.identity()
        if len(row.events) >= limits.HELD_EVENTS or batch.table.committed.counts.get(UNMATCHED, 0) >= MOST_UNMATCHED:
            raise BadInput(
                f"No run waits for the value {row.key!r}, and no more events can be held: the limits are "
                f"{limits.HELD_EVENTS:,} for a value, and {MOST_UNMATCHED:,} for a partition. Replay this one later."
            )
        expires = expiry(batch.now() + self._retention)
        batch.table.put(_name(row, identity), (batch.now(), expires, envelope.to_row()), expires, UNMATCHED)
        row.events.append(identity)
        self._rows.save(row)

    def _granted(self, row: KeyRow, holder: Claimant) -> None:
        for identity in row.events:
            self._deliver(row, holder, Envelope.from_row(self._batch.table.get(_name(row, identity))[2]))
        row.events = []

    def _deliver(self, row: KeyRow, holder: Claimant, envelope: Envelope) -> None:
        batch = self._batch
        batch.table.put(_name(row, envelope.identity()), 0, expiry(batch.now() + self._retention))
        self._forward(envelope, holder.process_id, f"run {holder.id} {row.scope}")

    def _forward(self, envelope: Envelope, key: str, route: str) -> None:
        self._batch.forward(envelope, key, {h.PROCESS_ID: key.encode(), h.ROUTE: route.encode()})

    def _send(self, process_id: str, body: bytes, headers: h.Headers) -> None:
        batch = self._batch
        headers.append(own_origin(batch.topics.namespace, batch.service, h.last(headers, h.ID).decode()))
        batch.send(self._forwarded, process_id.encode(), body, headers)


def _name(row: KeyRow, identity: str) -> bytes:
    """Of the row that holds an event, or says that it has been passed on."""
    return row_key(EVENT, row.key, f"{row.scope}\0{identity}")
