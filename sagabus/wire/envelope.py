"""A record that was read, with its headers at hand and its payload still unread."""

from typing import Any, Final, Self

from sagabus.errors import BadInput, TooLarge
from sagabus.wire import headers as h
from sagabus.wire.codec import PAYLOAD_LIMIT, too_large
from sagabus.wire.routing import KEY_LIMIT, check_key, digest

# Numbers in headers are times in milliseconds or small counts.
_MOST_DIGITS: Final = 13
# A compensation carries its original's answer in a header.
_HEADERS_LIMIT: Final = PAYLOAD_LIMIT + 64 * 1024
_MOST_HEADERS: Final = 1000


class Envelope:
    __slots__ = ("headers", "key", "offset", "partition", "repeated", "suspect", "timestamp", "topic", "type", "value")

    def __init__(
        self,
        topic: str,
        partition: int,
        offset: int,
        timestamp: int,
        key: bytes | None,
        value: bytes | None,
        headers: dict[str, bytes | None],
    ) -> None:
        self.topic = topic
        self.partition = partition
        self.offset = offset
        self.timestamp = timestamp
        self.key = key
        self.value = value
        self.headers = headers
        self.type = (headers.get(h.TYPE) or b"").decode(errors="replace")
        # An earlier owner of the partition may have begun to handle it.
        self.suspect = False
        # The headers as they came, if a name is repeated among them. `headers` has the last value of each.
        self.repeated: h.Headers | None = None

    @staticmethod
    def of(topic: str, partition: int, record: Any) -> Envelope:
        """From a `log.base.Record`."""
        listed = record.headers
        envelope = Envelope(topic, partition, record.offset, record.timestamp, record.key, record.value, dict(listed))
        if len(listed) != len(envelope.headers):
            envelope.repeated = list(listed)
        return envelope

    def all_headers(self) -> h.Headers:
        """For a record that is sent on whole: `headers` as they are now, each with the earlier values of its name."""
        if self.repeated is None:
            return list(self.headers.items())
        came = dict(self.repeated)
        unchanged = {name for name, value in self.headers.items() if name in came and came[name] == value}
        kept = [header for header in self.repeated if header[0] in unchanged]
        return kept + [header for header in self.headers.items() if header[0] not in unchanged]

    @property
    def reason(self) -> str:
        """Why it is a dead letter."""
        return self.text(h.REASON)

    def text(self, name: str) -> str:
        value = self.headers.get(name)
        return value.decode(errors="replace") if value else ""

    def number(self, name: str) -> int:
        value = self.headers.get(name)
        if not value:
            return 0
        if not value.isdigit() or len(value) > _MOST_DIGITS:
            raise BadInput(f"Header {name} must be a whole number of up to 13 digits, not {value[:40]!r}.")
        return int(value)

    def process_id(self) -> str:
        return _key_text(self.headers.get(h.PROCESS_ID) or self.key)

    def routing_key(self) -> str:
        return _key_text(self.key or self.headers.get(h.PROCESS_ID))

    def payload(self) -> bytes:
        if not self.type:
            raise BadInput("The record has no ce_type header. Set it to the message's type.")
        if not self.value:
            raise BadInput("The record's value is null or empty. Send a JSON object; {} if there are no fields.")
        if len(self.value) > PAYLOAD_LIMIT:
            raise too_large("The payload", len(self.value))
        return self.value

    def check_size(self) -> None:
        """Before a record is stored or sent on whole: what fitted its topic may not fit the next."""
        self.payload()
        if self.repeated:
            size, count = record_size(self.key, None, self.repeated), len(self.repeated)
        else:
            size, count = len(self.key or b""), len(self.headers)
            for name, value in self.headers.items():
                size += len(name) + (len(value) if value else 0)
        if size > _HEADERS_LIMIT or count > _MOST_HEADERS:
            raise TooLarge(
                f"The record has {count:,} headers of {size:,} bytes, over the limit of {_MOST_HEADERS:,} "
                f"or {_HEADERS_LIMIT:,} bytes. Send fewer."
            )

    def log_fields(self) -> dict[str, str]:
        process_id = self.text(h.PROCESS_ID) or (self.key or b"").decode(errors="replace")
        return {"process_id": process_id[:KEY_LIMIT], "transaction_id": self.text(h.TRANSACTION_ID)[:KEY_LIMIT]}

    def identity(self) -> str:
        """Equal for two deliveries of one event. Without a `ce_id`, each record is an event of its own."""
        if id := self.text(h.ID):
            return digest(self.text(h.SOURCE), id)
        return digest(self.origin())

    def origin(self) -> str:
        return f"{self.topic} {self.partition} {self.offset} {self.timestamp}"

    def restore_origin(self) -> None:
        """Make a forwarded record look as it did where it was first read."""
        try:
            topic, *numbers = self.text(h.ORIGIN).split()
            self.partition, self.offset, self.timestamp = map(_int64, numbers)
        except ValueError:
            raise BadInput("Only its own service writes to a `forwarded` topic. Use `commands`.") from None
        self.topic = topic
        del self.headers[h.ORIGIN]

    def to_row(self) -> list[Any]:
        headers = {name: _to_text(value) for name, value in self.headers.items()}
        position = [self.topic, self.partition, self.offset, self.timestamp]
        row = [*position, _to_text(self.key), _to_text(self.value), headers]
        return [*row, [[name, _to_text(value)] for name, value in self.all_headers()]] if self.repeated else row

    @classmethod
    def from_row(cls, row: list[Any]) -> Self:
        topic, partition, offset, timestamp, key, value, headers, *more = row
        headers = {name: _to_bytes(text) for name, text in headers.items()}
        envelope = cls(topic, partition, offset, timestamp, _to_bytes(key), _to_bytes(value), headers)
        if more:
            envelope.repeated = [(name, _to_bytes(text)) for name, text in more[0]]
        return envelope


def _int64(text: str) -> int:
    """Kafka has no larger number, and a row cannot hold one."""
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError(text)
    return number


def _key_text(key: bytes | None) -> str:
    if not key:
        raise BadInput("The record's key is null or empty. Set it to the ProcessId.")
    try:
        return check_key(key.decode(), "The key")
    except UnicodeDecodeError:
        raise BadInput("The record's key is not UTF-8. Set it to the ProcessId, as text.") from None


def record_size(key: bytes | None, value: bytes | None, headers: h.Headers) -> int:
    """No less than the record takes in a batch of its own."""
    return 100 + len(key or b"") + len(value or b"") + sum(10 + len(n.encode()) + len(v or b"") for n, v in headers)


# Latin-1 maps each byte to one character, so any record survives being stored as JSON.
def _to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def _to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")
