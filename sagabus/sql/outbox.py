"""Messages that are sent if, and only if, an application's own transaction commits."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import Engine, Insert, insert
from sqlalchemy.ext.asyncio import AsyncEngine

from sagabus.client.records import as_command, check_idempotency_key, delayed, draft
from sagabus.errors import DefinitionError
from sagabus.log.meta import Meta
from sagabus.plan.durations import Duration
from sagabus.sql.database import Database
from sagabus.sql.relay import Relay
from sagabus.sql.rows import IDEMPOTENCY_KEY
from sagabus.sql.tables import FORMAT, outbox
from sagabus.wire.messages import BUILT_IN, NAME, Command, Event, Message
from sagabus.wire.routing import Channel
from sagabus.worker.batch import Batch
from sagabus.worker.service import Service

UserHeaders = Mapping[str, str] | None


class SqlOutbox(Service):
    """Sends messages only if your own database transaction commits: `db.execute(outbox.start(order, "order-17"))`.

    Run the outbox, as you would a participant, to relay them to Kafka. Its name must be unique within a namespace.
    """

    own_inputs = ("commands", "forwarded")

    def __init__(self, name: str, engine: Engine | AsyncEngine) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name == BUILT_IN:
            raise DefinitionError(f"Outbox {name!r} needs a name of up to 80 ASCII letters, digits, `_` and `-`.")
        self.name, self._database = name, Database(engine)

    def __repr__(self) -> str:
        return f'Outbox "{self.name}"'

    def start(
        self, message: Message, process_id: str, *, delay: Duration | None = None, headers: UserHeaders = None
    ) -> Insert:
        """An `INSERT` that starts a run once it is committed."""
        return self._insert(message, process_id, None, headers, delay)

    def send(
        self,
        command: Command[Any],
        process_id: str | None = None,
        *,
        delay: Duration | None = None,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> Insert:
        """An `INSERT` that sends a command once it is committed. With the same `idempotency_key` it is handled once."""
        return self._insert(as_command(command), process_id, idempotency_key, headers, delay)

    def publish(
        self,
        event: Event,
        process_id: str | None = None,
        *,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> Insert:
        """An `INSERT` that publishes an event once it is committed."""
        return self._insert(event, process_id, idempotency_key, headers)

    def signal(
        self,
        saga: str,
        process_id: str,
        event: Event,
        *,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> Insert:
        """An `INSERT` that gives a run an event once it is committed."""
        return self._insert(event, process_id, idempotency_key, headers, None, saga, "commands")

    def open(self, batch: Batch, meta: Meta) -> Relay:
        """Internal: called by the worker for each partition that it gains."""
        return Relay(self._database, batch)

    def _insert(
        self,
        message: Message,
        process_id: str | None,
        idempotency_key: str | None,
        headers: UserHeaders,
        delay: Duration | None = None,
        service: str | None = None,
        channel: Channel | None = None,
    ) -> Insert:
        id, source = secrets.token_hex(12), f"/sagabus/outbox/{self.name}".encode()
        record = draft(source, id, message, id if process_id is None else process_id, service, channel, headers)
        if delay is not None:
            delayed(record, int(time.time() * 1000), delay)
        if idempotency_key is not None:
            record.headers.append((IDEMPOTENCY_KEY, check_idempotency_key(idempotency_key).encode()))
        stored = orjson.dumps({name: (value or b"").decode() for name, value in record.headers}).decode()
        return insert(outbox).values(
            record._asdict() | {"outbox": self.name, "id": id, "format": FORMAT, "headers": stored}
        )
