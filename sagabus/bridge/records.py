"""What sources and sinks take and return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, overload

from sagabus.wire.codec import decode_value, dump
from sagabus.wire.messages import Message


@dataclass(frozen=True)
class Record:
    """A record of an existing topic, as its bytes."""

    value: bytes | None
    key: bytes | None = None
    headers: Mapping[str, bytes | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = self.value, self.key, *self.headers.values()
        if not all(isinstance(part, bytes | None) for part in parts):
            raise TypeError("A record's value, key and header values are bytes or None. For JSON, use `Record.json`.")
        for name in self.headers:
            name.encode()  # here, where an error costs one message, and not in the commit

    @classmethod
    def json(cls, value: Any, key: str | None = None, headers: Mapping[str, str] | None = None) -> Self:
        """Make a record whose value is a model or plain data as JSON, with the key and headers in UTF-8."""
        encoded = {name: text.encode() for name, text in (headers or {}).items()}
        return cls(dump(value), None if key is None else key.encode(), encoded)

    @overload
    def read(self) -> Any: ...
    @overload
    def read[T](self, annotation: type[T]) -> T: ...
    def read(self, annotation: Any = Any) -> Any:
        """Parse the value as JSON, into that model or into plain data."""
        return decode_value(annotation, self.value or b"")


@dataclass(frozen=True)
class Mapped[M: Message]:
    """What a source returns: a message, and the run that it belongs to."""

    message: M
    process_id: str
    """For an answer to a sink's command, that command's reference."""
    idempotency_key: str | None = None
    """An id that two copies of a record share, if the existing service may write one twice."""
