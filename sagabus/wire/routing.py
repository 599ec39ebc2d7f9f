"""Which topic and which partition a record goes to."""

import hashlib
import re
from collections.abc import Mapping, Set
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final, Literal
from uuid import UUID

from pydantic import BaseModel

from sagabus.errors import BadInput
from sagabus.wire.messages import BUILT_IN, Message, Spec

if TYPE_CHECKING:
    from mypy_extensions import i64

KEY_LIMIT: Final = 512
# What a CloudEvents string may not hold: control characters, surrogates and noncharacters.
_PLANE_ENDS: Final = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
FORBIDDEN: Final = re.compile(f"[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff\\ufdd0-\\ufdef{_PLANE_ENDS}]")
_MURMUR: Final = 0x5BD1E995
_LOW_BITS: Final = 0xFFFFFFFF

Channel = Literal[
    "commands", "events", "state", "dead", "forwarded", "queries", "repairs", "replies", "meta", "marks", "limits"
]


def topic_name(namespace: str, service: str, channel: Channel) -> str:
    return f"{namespace}.{service}.{channel}"


@lru_cache(maxsize=1024)
def address_of(topic: str) -> tuple[str, str]:
    """The service and the channel in a topic's name. Both are empty if it has another shape."""
    parts = topic.split(".")
    return (parts[1], parts[2]) if len(parts) == 3 else ("", "")


def home_of(spec: Spec, sender: str) -> tuple[str, Channel]:
    """A message goes to the service that its type names; a built-in event stays with its sender."""
    return sender if spec.service == BUILT_IN else spec.service, "commands" if spec.is_command else "events"


def routing_key(message: Message, spec: Spec, process_id: str) -> str:
    if spec.key is None:
        return process_id
    return key_from(message, spec.key)


def key_from(message: Message, field: str) -> str:
    return key_of(getattr(message, field), f'Field "{field}" of {type(message).__name__}, its key,')


def key_of(value: Any, what: str = "The key") -> str:
    """The one spelling of a value, which every value that equals it has too."""
    if type(value) is not str:
        try:
            value = _spelling(value)
        except ValueError as error:
            raise BadInput(f"{what} {error}") from None
        except Exception as error:  # from a `__str__`, or a time that UTC cannot hold
            raise BadInput(f"{what} cannot be made text: {error!r}. Key by a `str` field made from it.") from None
    return check_key(value, what)


def _spelling(value: Any) -> str:
    if isinstance(value, Enum):
        return _spelling(value.value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float | Decimal):
        return _digits(Decimal(str(value)))
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    is_composite = isinstance(value, tuple | list | Set | Mapping | BaseModel | time) or is_dataclass(value)
    if is_composite and not _prints_one_way(value):
        raise ValueError(f"is a {type(value).__name__} with no single spelling. Key by a `str` field made from it.")
    return "" if value is None else str(value)


def _digits(number: Decimal) -> str:
    if not number.is_finite() or (number and abs(number.adjusted()) > KEY_LIMIT):
        raise ValueError("is a number with too many digits. Use a shorter one.")
    whole, _, fraction = format(number or Decimal(), "f").partition(".")
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")


def _prints_one_way(value: Any) -> bool:
    """Whether all values that equal it print as it does, and would after a class is renamed."""
    if isinstance(value, BaseModel):
        return all(map(_is_simple, dict(value).values()))
    return all(map(_is_simple, value)) if type(value) in (tuple, list) else _is_simple(value)


def _is_simple(value: Any) -> bool:
    if isinstance(value, datetime | time):
        return value.tzinfo is None and not value.fold
    return value is None or type(value) in (str, int, bool, bytes, UUID, date)


def check_key(key: object, what: str = "The ProcessId") -> str:
    # Printable text only: keys appear in headers and logs, and NUL separates the parts of a row's key.
    if type(key) is str and 0 < len(key) <= KEY_LIMIT // 4 and key.isprintable():
        return key
    if not isinstance(key, str) or not key:
        hint = "" if key is None or isinstance(key, str) else f" It is a {type(key).__name__}: use `str()`."
        raise BadInput(f"{what} must be text that is not empty.{hint}")
    key = str.__str__(key)  # compiled code ignores how a subclass, such as an enum, formats and compares itself
    if FORBIDDEN.search(key):
        raise BadInput(f"{what} {key[:40]!r} holds a control character. Remove it.")
    if len(key.encode()) > KEY_LIMIT:
        raise BadInput(f"{what} is {len(key.encode()):,} bytes, over the limit of {KEY_LIMIT}. Use a shorter one.")
    return key


def digest(*parts: str) -> str:
    """96 bits that name these parts, in 24 characters."""
    return hashlib.blake2s("\0".join(parts).encode(), digest_size=12).hexdigest()


def key_hash(key: bytes) -> int:
    """The murmur2 of Kafka's Java client, without its sign bit. The partition is this modulo their count."""
    # Compiled, an i64 is a machine word. No product here passes 63 bits, so Python's integers give the same.
    length: i64 = len(key)
    h: i64 = 0x9747B28C ^ length
    at: i64 = 0
    word: i64
    while at + 4 <= length:
        word = key[at] | key[at + 1] << 8 | key[at + 2] << 16 | key[at + 3] << 24
        word = word * _MURMUR & _LOW_BITS
        h = (h * _MURMUR ^ (word ^ word >> 24) * _MURMUR) & _LOW_BITS
        at += 4
    if at < length:
        word = 0
        while at < length:
            length -= 1
            word = word << 8 | key[length]
        h = (h ^ word) * _MURMUR & _LOW_BITS
    h = (h ^ h >> 13) * _MURMUR & _LOW_BITS
    return (h ^ h >> 15) & 0x7FFFFFFF
