"""Messages that are sent if, and only if, an application's own transaction commits."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from sagabus.client.records import as_command, check_idempotency_key, delayed, draft
from sagabus.errors import DefinitionError
from sagabus.log.meta import Meta
from sagabus.plan.durations import Duration
from sagabus.transactional.relay import Relay
from sagabus.transactional.rows import IDEMPOTENCY_KEY
from sagabus.transactional.statements import FORMAT, Sql
from sagabus.wire.messages import BUILT_IN, NAME, Command, Event, Message
from sagabus.wire.routing import Channel
from sagabus.worker.batch import Batch
from sagabus.worker.service import Service

UserHeaders = Mapping[str, str] | None


class Outbox[Insert](Service):
    """The methods of `SqlOutbox`, where each returns an `INSERT`, and of `DjangoOutbox`, where it inserts at once."""

    own_inputs = ("commands", "forwarded")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name == BUILT_IN:
            raise DefinitionError(f"Outbox {name!r} needs a name of up to 80 ASCII letters, digits, `_` and `-`.")
        self.name = name

    def __repr__(self) -> str:
        return f'Outbox "{self.name}"'

    def start(
        self, message: Message, process_id: str, *, delay: Duration | None = None, headers: UserHeaders = None
    ) -> Insert:
        """Start a run once the transaction commits."""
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
        """Send a command once the transaction commits. With the same `idempotency_key` it is handled once."""
        return self._insert(as_command(command), process_id, idempotency_key, headers, delay)

    def publish(
        self,
        event: Event,
        process_id: str | None = None,
        *,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> Insert:
        """Publish an event once the transaction commits."""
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
        """Give a run an event once the transaction commits."""
        return self._insert(event, process_id, idempotency_key, headers, None, saga, "commands")

    def open(self, batch: Batch, meta: Meta) -> Relay:
        """Internal: called by the worker for each partition that it gains."""
        return Relay(self._transact, batch)

    @abstractmethod
    def _add(self, row: dict[str, Any]) -> Insert: ...

    @abstractmethod
    async def _transact[T](self, function: Callable[[Sql], T]) -> T:
        """For the relay: call the function in a transaction of its own, and commit that."""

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
        return self._add(record._asdict() | {"outbox": self.name, "id": id, "format": FORMAT, "headers": stored})
