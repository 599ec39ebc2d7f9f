"""Reading an outbox's rows so that whatever is wrong with one is that row's fault alone."""

from collections.abc import Collection
from typing import Any, NamedTuple

import orjson

from sagabus.client.records import client_source, idempotent_id
from sagabus.errors import BadInput, Refused
from sagabus.transactional.statements import Sql, check_format, listed
from sagabus.wire import headers as h
from sagabus.wire.messages import NAME
from sagabus.wire.routing import Channel

Address = tuple[str, Channel]

IDEMPOTENCY_KEY = "ce_idempotencykey"
"""Only in the table. The id that it stands for depends on the namespace, which only the relay knows."""

_CHANNELS: dict[bytes, Channel] = {b"commands": "commands", b"events": "events"}
_CONTENT = "service", "channel", "key", "value", "headers"


class Row(NamedTuple):
    number: int
    id: str
    format: int
    service: bytes
    channel: bytes
    key: bytes
    value: bytes
    headers: bytes

    def address(self) -> Address | None:
        """None if it names no topic that an outbox writes."""
        service = self.service.decode(errors="replace")
        return (service, _CHANNELS[self.channel]) if NAME.fullmatch(service) and self.channel in _CHANNELS else None

    def read(self, namespace: str) -> tuple[Address, bytes, h.Headers]:
        """Its record's topic, key and headers. Raises `BadInput` if the row cannot be read."""
        try:
            check_format("sagabus_outbox", self.format)
        except Refused as error:
            raise BadInput(str(error)) from None
        try:
            headers: dict[str, bytes | None] = dict(h.encoded(orjson.loads(self.headers)))
        except ValueError, AttributeError, TypeError:
            raise _damaged("its headers are not a JSON object of texts") from None
        if not (address := self.address()):
            raise _damaged("its service and channel name no topic")
        if not (isinstance(self.id, str) and self.key and self.value):
            raise _damaged("it lacks an id, a key or a value")
        key = self._name_as_a_client_would(headers, namespace) if IDEMPOTENCY_KEY in headers else self.key
        return address, key, list(headers.items())

    def _name_as_a_client_would(self, headers: dict[str, bytes | None], namespace: str) -> bytes:
        """So that it is one message with every copy, a client's too. Returns the record's key."""
        given, type_name, run = (
            (headers.get(name) or b"").decode() for name in (IDEMPOTENCY_KEY, h.TYPE, h.PROCESS_ID)
        )
        has_no_run = run == self.id
        id = idempotent_id(namespace, type_name, "" if has_no_run else run, given).encode()
        del headers[IDEMPOTENCY_KEY]
        headers |= {h.SOURCE: client_source(namespace), h.ID: id, h.TRANSACTION_ID: id}
        if has_no_run:
            headers[h.PROCESS_ID] = id
        return id if self.key == self.id.encode() else self.key


def read_rows(sql: Sql, numbers: Collection[int]) -> list[Row]:
    # SQLite keeps anything in any column, and its driver fails a whole query on one text that is not UTF-8.
    content = ", ".join(f"CAST({column} AS BLOB)" if sql.dialect == "sqlite" else column for column in _CONTENT)
    names, values = listed("number", numbers)
    query = f"SELECT number, id, format, {content} FROM sagabus_outbox WHERE number IN ({names}) ORDER BY number"
    found = sql.execute(query, values)
    return [Row(number, id, format, *map(_as_bytes, rest)) for number, id, format, *rest in found]


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value or b"")


def _damaged(how: str) -> BadInput:
    return BadInput(f"The row is damaged: {how}. Correct it in table sagabus_outbox, or delete it.")
