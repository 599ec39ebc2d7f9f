"""The commands that sinks have accepted and that are not yet known to be written: a row for each, by its reference."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import orjson

from sagabus.bridge.transactions import MOST_OPEN, Asked
from sagabus.errors import TooLarge
from sagabus.log.base import Outgoing
from sagabus.wire.envelope import Envelope, record_size
from sagabus.worker.rows import row_key, unpack
from sagabus.worker.table import Table

_PARCEL = "p"
# No more is read while this much waits, so a backlog stays in Kafka.
_MOST_PARCELS = 4000
_MOST_BYTES = 16 * 1024 * 1024
# A state topic takes 8 MiB.
_ROW_BYTES = 7 * 1024 * 1024
_SURE_TO_FIT = _ROW_BYTES // 16


@dataclass(slots=True)
class Parcel:
    reference: str
    askers: list[Asked]
    """The command's latest sending by each of those who await its outcome, the newest last."""
    command: Envelope
    """For its expiry, and for a dead letter."""
    topic: str
    record: Outgoing | None = None
    """None until it is mapped, and while a delivery holds it."""
    state: Literal["accepted", "mapped"] = "accepted"
    number: int = 0
    """Rises within a reference."""
    size: int = 0
    most_in_batch: int = _MOST_PARCELS
    """Halved whenever Kafka refuses its batch, until the record at fault is alone."""

    @property
    def id(self) -> str:
        return self.askers[-1].id

    def to_row(self) -> list[Any]:
        askers, record = list(map(list, self.askers)), self.record and record_to_row(self.record)
        return [self.reference, askers, self.command.to_row(), self.topic, record, self.number, self.state]

    @classmethod
    def from_row(cls, row: list[Any], size: int) -> Self:
        reference, askers, command, topic, record, number, *state = row
        askers, record = [Asked(*each) for each in askers], record and record_from_row(record)
        return cls(
            reference, askers, Envelope.from_row(command), topic, record, state[0] if state else "mapped", number, size
        )


class Parcels:
    """Iterates from the oldest to the newest."""

    def __init__(self, table: Table) -> None:
        self._table = table
        stored = [Parcel.from_row(unpack(value), len(value)) for _, value in table.committed.scan(_PARCEL.encode())]
        stored.sort(key=lambda parcel: parcel.number)
        self._parcels = {(parcel.reference, parcel.id): parcel for parcel in stored}
        self._unsaved: dict[tuple[str, str], Parcel] = {}
        self._number = stored[-1].number if stored else 0
        self._bytes = sum(parcel.size for parcel in stored)
        self._mapped_bytes = sum(parcel.size for parcel in stored if parcel.state == "mapped")

    def __iter__(self) -> Iterator[Parcel]:
        return iter(list(self._parcels.values()))

    def get(self, reference: str, id: str) -> Parcel | None:
        return self._parcels.get((reference, id))

    def has_room(self) -> bool:
        return len(self._parcels) < _MOST_PARCELS and self._bytes < _MOST_BYTES

    def has_room_for_records(self) -> bool:
        """A small command can make a large record."""
        return self._mapped_bytes < _MOST_BYTES

    def add(self, parcel: Parcel) -> None:
        command = parcel.command
        parcel.size = record_size(command.key, command.value, list(command.headers.items()))
        _check_size(parcel)
        parcel.number = self._number = self._number + 1
        self._parcels[parcel.reference, parcel.id] = parcel
        self._bytes += parcel.size
        self.save(parcel)

    def fill(self, parcel: Parcel, topic: str, record: Outgoing) -> None:
        """After `TooLarge` the parcel is fit only to be removed."""
        size = record_size(*record)
        parcel.topic, parcel.record, parcel.state, parcel.size = topic, record, "mapped", parcel.size + size
        self._bytes += size
        self._mapped_bytes += parcel.size
        _check_size(parcel)
        self.save(parcel)

    def ask_again(self, parcel: Parcel, asked: Asked) -> None:
        # Only the newest one's headers are passed on, and a hundred sets of them might not fit the row.
        others = [each._replace(headers={}) for each in parcel.askers if each.reply_to != asked.reply_to]
        parcel.askers = [*others, asked][-MOST_OPEN:]
        self.save(parcel)

    def save(self, parcel: Parcel) -> None:
        """It is put in the table just before the next commit, since most change again by then."""
        self._unsaved[parcel.reference, parcel.id] = parcel

    def before_commit(self) -> None:
        for (reference, id), parcel in self._unsaved.items():
            self._table.put(row_key(_PARCEL, reference, id), parcel.to_row())
        self._unsaved = {}

    def remove(self, parcel: Parcel) -> None:
        del self._parcels[parcel.reference, parcel.id]
        self._unsaved.pop((parcel.reference, parcel.id), None)
        self._bytes -= parcel.size
        self._mapped_bytes -= parcel.size if parcel.state == "mapped" else 0
        self._table.delete(row_key(_PARCEL, parcel.reference, parcel.id))


def _check_size(parcel: Parcel) -> None:
    if parcel.size > _SURE_TO_FIT and (size := len(orjson.dumps(parcel.to_row()))) > _ROW_BYTES:
        raise TooLarge(
            f"The command and its record take {size:,} bytes as a row, over the limit of {_ROW_BYTES:,}. "
            "Make the record smaller."
        )


def record_to_row(record: Outgoing) -> list[Any]:
    key, value, headers = record
    return [_to_text(key), _to_text(value), [[name, _to_text(data)] for name, data in headers]]


def record_from_row(row: list[Any]) -> Outgoing:
    key, value, headers = row
    return _to_bytes(key), _to_bytes(value), [(name, _to_bytes(text)) for name, text in headers]


# A sink's record may be binary, which JSON's escapes would make six times as large.
def _to_text(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _to_bytes(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
