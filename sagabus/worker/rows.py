"""How a row is written in a state topic.

Its key is a letter for its kind, the routing key that placed it in its partition, and optionally NUL and more.
Its value is the JSON array `[format, tag, wake time, body]`, padded so that the first three have fixed places.

A row that can be looked up by its **terms** has a space, and them in one string, before its body. A term is a group
and a value, each in eight hexadecimal digits.
"""

from typing import Any, Final

import orjson

from sagabus.errors import Refused

FORMAT: Final = 2
"""Format 1 differs only in the rows of runs, which `format1.runs` reads."""
NO_TAG: Final = b"-"
NEVER: Final = 0

HEAD: Final = 21
TAG: Final = slice(4, 5)
WAKE: Final = slice(7, 20)
WAKE_TEXT: Final = b"%13d"
NEVER_TEXT: Final = WAKE_TEXT % NEVER
GROUP: Final = 8
TERM: Final = 16

_SPACE: Final = 32
_TERMS_AT: Final = HEAD + 2
_STARTS: Final = tuple(b'[%d,"' % each for each in range(1, FORMAT + 1))
_ROW: Final = _STARTS[-1] + b'%b",' + WAKE_TEXT + b",%b]"
_ROW_WITH_TERMS: Final = _STARTS[-1] + b'%b",' + WAKE_TEXT + b', "%b",%b]'


def row_key(kind: str, routing_key: str, rest: str | None = None) -> bytes:
    return (f"{kind}{routing_key}" if rest is None else f"{kind}{routing_key}\0{rest}").encode()


def routing_key_of(key: bytes) -> bytes:
    return key[1:].partition(b"\0")[0]


def pack(body: bytes, wake: int = NEVER, tag: bytes = NO_TAG, terms: bytes = b"") -> bytes:
    return _ROW_WITH_TERMS % (tag, wake, terms, body) if terms else _ROW % (tag, wake, body)


def head_of(value: bytes | None) -> bytes:
    """All that says where the row is indexed. Empty for a row that is not there."""
    if not value:
        return b""
    return value[: value.index(b'"', _TERMS_AT)] if value[HEAD] == _SPACE else value[:HEAD]


def terms_in(head: bytes) -> list[bytes]:
    return [head[at : at + TERM] for at in range(_TERMS_AT, len(head), TERM)]


def with_wake(value: bytes, wake: int) -> bytes:
    return value[: WAKE.start] + WAKE_TEXT % wake + value[WAKE.stop :]


def unpack(value: bytes) -> Any:
    return orjson.loads(value)[-1]


def check_format(key: bytes | None, value: bytes | None, topic: str) -> bytes:
    if not key or (value is not None and not (value.startswith(_STARTS) and len(value) > HEAD)):
        raise Refused(
            f"Topic {topic} holds a row, {key!r}, that is not in format {FORMAT} or an earlier one. If a later release "
            "of sagabus wrote it, run that release. Nothing else may write to a state topic."
        )
    return key


def expiry(time: int) -> int:
    """Rounded up to a second, so that rows which expire together do so in one transaction."""
    return time - time % -1000
