"""The record that a client writes for a message."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from sagabus.errors import BadInput
from sagabus.plan.durations import remaining
from sagabus.telemetry.trace_context import current_headers, is_loaded
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.codec import PAYLOAD_LIMIT, check_json, encode, too_large
from sagabus.wire.messages import NAME, TYPE, Event, Message, Spec, service_of, spec_of
from sagabus.wire.routing import Channel, check_key, digest, routing_key


class Draft(NamedTuple):
    service: str
    channel: Channel
    key: bytes | None
    value: bytes | None
    """Only a dead letter that is replayed can lack these."""
    headers: h.Headers


def draft(
    source: bytes,
    id: str,
    message: object,
    process_id: object,
    service: object = None,
    channel: Channel | None = None,
    headers: Mapping[str, str] | None = None,
) -> Draft:
    """By default it goes where its type says. A `Payload` is sent as it is written, and taken for a command."""
    key = run = check_key(process_id)
    if isinstance(message, Message):
        spec, value = spec_of(type(message)), encode(message)
        key = routing_key(message, spec, run)
    elif isinstance(message, Payload):
        spec, value = _unread(message), message.text.encode()
    else:
        raise BadInput(f"{type(message).__name__} is not a message. Send an instance of a Command or Event class.")
    to = spec.service if service is None else check_name(service)
    made = h.cloud_event(source, id, spec.type, run, id)
    if is_loaded() and (not headers or "traceparent" not in headers):
        made += h.encoded(current_headers())
    if headers:
        made += h.encoded(h.check_user_headers(dict(headers)))
    return Draft(to, channel or ("commands" if spec.is_command else "events"), key.encode(), value, made)


def client_source(namespace: str) -> bytes:
    return h.source_of(namespace, "sagabus/client")


def idempotent_id(namespace: str, type_name: str, process_id: str, idempotency_key: object) -> str:
    """The id that all copies of a message share. The ProcessId is empty if the sender gave none."""
    return digest(namespace, type_name, process_id, check_idempotency_key(idempotency_key))


def check_idempotency_key(key: object) -> str:
    return check_key(key, "The idempotency key")


def check_name(service: object) -> str:
    if not isinstance(service, str) or not NAME.fullmatch(service):
        raise BadInput(f"{str(service)[:100]!r} cannot be the name of a saga or participant. Give its name, as text.")
    return str.__str__(service)


def as_command(message: Any) -> Any:
    if isinstance(message, Event):
        raise BadInput(f"{type(message).__name__} is an event. Use `publish`, or `signal` for one run.")
    return message


def checked[M: Message](request: type[M], **arguments: Any) -> M:
    try:
        return request(**arguments)
    except ValidationError as error:
        raise BadInput(" ".join(f"`{each['loc'][0]}`: {each['msg']}." for each in error.errors())) from None


def delayed(record: Draft, now: int, delay: object) -> int:
    """Returns the time at which it is due."""
    try:
        due = now + remaining(delay, "`delay`")
    except ValueError as error:
        raise BadInput(str(error)) from None
    record.headers.append((h.NOT_BEFORE, b"%d" % due))
    return due


def _unread(payload: Payload) -> Spec:
    if not TYPE.fullmatch(payload.type):
        raise BadInput(f'The type {payload.type[:100]!r} is malformed. Write "service.name", such as "checkout.place".')
    body = payload.text.encode(errors="surrogatepass")
    if len(body) > PAYLOAD_LIMIT:
        raise too_large("The payload", len(body))
    check_json(body)
    return Spec(payload.type, service_of(payload.type), True, False, None, ())
