"""A command that a test has been handed, to answer in its participant's place."""

from typing import Protocol

from sagabus.client import Client
from sagabus.wire import headers as h
from sagabus.wire.builtin import Done, Errored, describe, kinds_of
from sagabus.wire.codec import encode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Event, Message, spec_of
from sagabus.wire.routing import address_of, home_of


class _Sandbox(Protocol):
    EPOCH: int
    client: Client

    def write(self, topic: str, key: bytes, value: bytes, headers: h.Headers) -> None: ...


class Sent[M: Message]:
    """A message that was sent in a sandbox. If it is a command, the test can answer in the participant's place.

    It has the attributes `message`, `process_id`, `transaction_id`, `attempt`, `undoes`, `headers` and `at`.
    """

    def __init__(self, sandbox: _Sandbox, envelope: Envelope, message: M) -> None:
        """Internal: made by `Sandbox.expect` and `Sandbox.sent`."""
        self.message = message
        self.process_id = envelope.process_id()
        self.transaction_id = envelope.text(h.TRANSACTION_ID)
        self.attempt = envelope.number(h.ATTEMPT)
        self.undoes = envelope.text(h.UNDOES)
        self.headers = h.user_headers(envelope.headers)
        self.at = envelope.timestamp / 1000 - sandbox.EPOCH
        """Seconds since the sandbox began."""
        self._sandbox, self._service = sandbox, address_of(envelope.topic)[0]

    def __repr__(self) -> str:
        return f"Sent({self.message!r}, process_id={self.process_id!r}, at={self.at:g})"

    def answer(self, event: Event | None = None, *, uncertain: bool = False) -> None:
        """Answer the command. `uncertain` marks a failure that may hide an earlier attempt's effect."""
        self._send(event or Done(), [(h.OUTCOME, h.UNCERTAIN)] if uncertain else [])

    def error(self, error: Exception) -> None:
        """Report an error, as if the command's handler had raised this exception."""
        self._send(Errored(message=describe(error), kinds=kinds_of(error)), [(h.ATTEMPT, b"%d" % self.attempt)])

    def _send(self, event: Event, extra: h.Headers) -> None:
        spec, connection = spec_of(type(event)), self._sandbox.client.connection
        source = h.source_of(connection.topics.namespace, self._service)
        headers = h.cloud_event(source, connection.next_id(), spec.type, self.process_id, self.transaction_id)
        topic = connection.topics.name(*home_of(spec, self._service))
        self._sandbox.write(topic, self.process_id.encode(), encode(event), headers + extra)
