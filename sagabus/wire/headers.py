"""The CloudEvents attributes and extensions that records carry as Kafka headers. docs/wire.md defines each."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, Literal

from sagabus.errors import BadInput, DefinitionError, TooLarge
from sagabus.wire.codec import PAYLOAD_LIMIT
from sagabus.wire.routing import FORBIDDEN

Headers = list[tuple[str, bytes | None]]
Propagate = Collection[str] | Literal["all"]

ID: Final = "ce_id"
SOURCE: Final = "ce_source"
TYPE: Final = "ce_type"
PROCESS_ID: Final = "ce_processid"
TRANSACTION_ID: Final = "ce_transactionid"

ATTEMPT: Final = "ce_attempt"
SENT: Final = "ce_sent"
EXPIRES: Final = "ce_expires"
NOT_BEFORE: Final = "ce_notbefore"
DEPTH: Final = "ce_depth"
REPLY_TO: Final = "ce_replyto"
REPLY_WITH: Final = "ce_replywith"
UNDOES: Final = "ce_undoes"
UNDOES_TYPE: Final = "ce_undoestype"
UNDOES_SENT: Final = "ce_undoessent"
UNDOES_EVENT: Final = "ce_undoesevent"
ORIGINAL_TYPE: Final = "ce_originaltype"
ORIGINAL: Final = "ce_original"
HOLDS: Final = "ce_holds"

# How an event stands to its transaction: one of the four values below.
OUTCOME: Final = "ce_outcome"
SUCCESS: Final = b"success"
FAILURE: Final = b"failure"
UNCERTAIN: Final = b"uncertain"
INTERIM: Final = b"interim"
CHILD: Final = "ce_child"
STREAM: Final = "ce_stream"

# Where a forwarded record or a dead letter was first read: topic, partition, offset and timestamp.
ORIGIN: Final = "sagabus_origin"
REASON: Final = "sagabus_reason"
UNREADABLE: Final = "sagabus_unreadable"
# Of a replayed dead letter: the letter's key and the id of the replay's mark.
REPLAY: Final = "sagabus_replay"
# Of a dead letter that a repartition has moved: the key by which its marks know it.
LETTER: Final = "sagabus_letter"
# Of an event that finds its run by a field: where it is on its way to. See `tracker/correlation.py`.
ROUTE: Final = "sagabus_route"
# Of a local step's command: the start of its run, if the function takes it.
START: Final = "sagabus_start"

TRACE_CONTEXT: Final = ("traceparent", "tracestate")
USER_LIMIT: Final = 16 * 1024

# Every TransactionId that a tracker gives out begins so.
TRACKED: Final = "saga:"

_TRACEPARENT: Final = re.compile(r"00-([0-9a-f]{32})-[0-9a-f]{16}-([0-9a-f]{2})")
_WHITE_SPACE: Final = re.compile("[\\n\\r\\t]")
_RESERVED: Final = ("ce_", "sagabus_", "content-type")


def source_of(namespace: str, service: str) -> bytes:
    return f"/{namespace}/{service}".encode()


def cloud_event(source: bytes, id: str, type: str, process_id: str, transaction_id: str) -> Headers:
    headers = _template(source, type).copy()
    headers[3] = ID, id.encode()
    headers[5] = PROCESS_ID, process_id.encode()
    headers[6] = TRANSACTION_ID, transaction_id.encode()
    return headers


@lru_cache(maxsize=1024)
def _template(source: bytes, type: str) -> Headers:
    """A list, because a copy of it shares the constant headers. Compiled code makes a tuple anew wherever it goes."""
    return [
        ("ce_specversion", b"1.0"),
        ("content-type", b"application/json"),
        (SOURCE, source),
        (ID, None),
        (TYPE, type.encode()),
        (PROCESS_ID, None),
        (TRANSACTION_ID, None),
    ]


def last(headers: Sequence[tuple[str, bytes | None]], wanted: str) -> bytes:
    """One header's value, without a dictionary of them all. It is empty if there is none."""
    for name, value in reversed(headers):
        if name == wanted:
            return value or b""
    return b""


def number(name: str, value: int) -> tuple[str, bytes]:
    return name, str(value).encode()


def json_attribute(text: str) -> bytes:
    """The same JSON value, without the characters that an attribute may not hold, if there is room to escape them."""
    line = _WHITE_SPACE.sub(" ", text)  # valid JSON has these only between its tokens
    escaped = FORBIDDEN.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), line).encode()
    return escaped if len(escaped) <= PAYLOAD_LIMIT else line.encode()


def user_headers(headers: Mapping[str, bytes | None]) -> dict[str, str]:
    return {
        name: value.decode(errors="replace")
        for name, value in headers.items()
        if value is not None and not name.startswith(_RESERVED)
    }


def propagated(headers: Mapping[str, bytes | None], policy: Propagate) -> dict[str, str]:
    """The headers that go on to the next hop. Trace context always does."""
    if not policy and "traceparent" not in headers:
        return {}
    kept = user_headers(headers)
    if policy != "all":
        kept = {name: value for name, value in kept.items() if name in policy or name in TRACE_CONTEXT}
    return check_user_headers(kept)


def child_span(traceparent: str, token: str) -> str:
    """The `traceparent` of a span named by 24 hex digits, within the given trace, or else as the root of a new one."""
    found = _TRACEPARENT.fullmatch(traceparent)
    trace, flags = found.groups() if found else (token + token[:8], "01")
    return f"00-{trace}-{token[8:]}-{flags}"


def check_user_headers(headers: dict[Any, Any]) -> dict[str, str]:
    for name, value in headers.items():
        if not isinstance(name, str) or not isinstance(value, str) or name.startswith(_RESERVED):
            raise BadInput(f"Header {name!r} must be text with a text value, and not begin with {_RESERVED}.")
    if (size := sum(len(name.encode()) + len(value.encode()) for name, value in headers.items())) > USER_LIMIT:
        raise TooLarge(f"The headers are {size:,} bytes, over the limit of {USER_LIMIT:,}. Move data to the payload.")
    return {str.__str__(name): str.__str__(value) for name, value in headers.items()}  # an enum's member is no JSON key


def check_policy(policy: Propagate, where: str) -> Propagate:
    if isinstance(policy, str) and policy != "all":
        raise DefinitionError(f'{where}: `propagate` is "all" or a list of header names. Write ["{policy}"].')
    return policy


def encoded(headers: Mapping[str, str]) -> Iterable[tuple[str, bytes]]:
    return [(name, value.encode()) for name, value in headers.items()]
