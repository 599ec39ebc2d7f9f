"""How a row is written in a state topic.

Its key is a letter for its kind, the routing key that placed it in its partition, and optionally NUL and more.
Its value is the JSON array `[format, tag, wake time, body]`, padded so that the first three have fixed places.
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

_STARTS: Final = tuple(b'[%d,"' % each for each in range(1, FORMAT + 1))
_ROW: Final = _STARTS[-1] + b'%b",' + WAKE_TEXT + b",%b]"


def row_key(kind: str, routing_key: str, rest: str | None = None) -> bytes:
    return (f"{kind}{routing_key}" if rest is None else f"{kind}{routing_key}\0{rest}").encode()


def routing_key_of(key: bytes) -> bytes:
    return key[1:].partition(b"\0")[0]


def pack(body: bytes, wake: int = NEVER, tag: bytes = NO_TAG) -> bytes:
    return _ROW % (tag, wake, body)


def with_wake(value: bytes, wake: int) -> bytes:
    return value[: WAKE.start] + WAKE_TEXT % wake + value[WAKE.stop :]


def unpack(value: bytes) -> Any:
    return orjson.loads(value)[3]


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
