"""Where the subjects' keys are kept. Each method is one atomic step, and blocks."""

import threading
from typing import NamedTuple, Protocol


class KeyRow(NamedTuple):
    """Of a subject that was forgotten only the id is left, which tells it from a key that was never here."""

    id: str
    master: str | None = None
    wrapped: bytes | None = None


class KeyRows(Protocol):
    where: str
    """For errors."""

    def set_up(self, master: str) -> None:
        """Make the vault, with this master key, unless there is one."""

    def master(self) -> str:
        """The id of the master key that wraps new keys."""

    def set_master(self, master: str) -> None:
        """Once it returns, no key is added under another."""

    def by_id(self, key_id: str) -> KeyRow | None: ...

    def by_subject(self, subject: str) -> KeyRow | None: ...

    def add(self, subject: str, row: KeyRow) -> None:
        """Does nothing if the subject has a key, or the vault has another master key by now."""

    def erase(self, subject: str) -> bool: ...

    def not_under(self, master: str, after: str) -> list[KeyRow]:
        """The next few keys, by id, that another master key wraps."""

    def replace(self, old: KeyRow, new: KeyRow) -> bool:
        """Does nothing if the key was erased or wrapped again meanwhile."""


class MemoryRows:
    where = "memory"

    def __init__(self) -> None:
        self._master = ""
        self._rows: dict[str, KeyRow] = {}
        self._ids: dict[str, str] = {}
        self._lock = threading.Lock()

    def set_up(self, master: str) -> None:
        self._master = self._master or master

    def master(self) -> str:
        return self._master

    def set_master(self, master: str) -> None:
        self._master = master

    def by_id(self, key_id: str) -> KeyRow | None:
        return self._rows.get(key_id)

    def by_subject(self, subject: str) -> KeyRow | None:
        with self._lock:
            return self._rows.get(self._ids.get(subject, ""))

    def add(self, subject: str, row: KeyRow) -> None:
        with self._lock:
            if self._ids.setdefault(subject, row.id) == row.id:
                self._rows[row.id] = row

    def erase(self, subject: str) -> bool:
        with self._lock:
            if key_id := self._ids.pop(subject, None):
                self._rows[key_id] = KeyRow(key_id)
            return key_id is not None

    # Its vault has one master key for life, so there is never anything to wrap again.

    def not_under(self, master: str, after: str) -> list[KeyRow]:
        return []

    def replace(self, old: KeyRow, new: KeyRow) -> bool:
        return False
