"""The ordered key-value store under a table's state store."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import Protocol

from sagabus.errors import Unavailable

Change = tuple[bytes, bytes | None]
"""A key and its new value; None deletes it."""


class StoreFailed(Unavailable):
    """The state store cannot be read or written. It is thrown away and restored."""


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        """In order, from `start` up to but not including `end`."""

    def write(self, changes: Iterable[Change]) -> None:
        """All or none. A crash may lose the latest writes, but never an earlier one without the later."""

    def begin_saving(self) -> None:
        """Put all that was written on disk, in the background."""

    def is_saved(self) -> bool:
        """Whether that is done. Raises if it has failed."""

    def close(self) -> None: ...


class Stores(Protocol):
    def open(self, service: str, partition: int) -> Store: ...

    def kept(self, service: str) -> set[int]:
        """The partitions that it has a store of."""

    def destroy(self, service: str, partition: int) -> None: ...

    def close(self) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return [self._values.get(key) for key in keys]

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        for index in range(bisect_left(self._keys, start), bisect_left(self._keys, end)):
            yield self._keys[index], self._values[self._keys[index]]

    def write(self, changes: Iterable[Change]) -> None:
        for key, value in changes:
            if value is not None:
                if key not in self._values:
                    insort(self._keys, key)
                self._values[key] = value
            elif self._values.pop(key, None) is not None:
                del self._keys[bisect_left(self._keys, key)]

    def begin_saving(self) -> None:
        pass

    def is_saved(self) -> bool:
        return True

    def close(self) -> None:
        pass


class MemoryStores:
    def __init__(self) -> None:
        self._stores: dict[tuple[str, int], MemoryStore] = {}

    def open(self, service: str, partition: int) -> MemoryStore:
        return self._stores.setdefault((service, partition), MemoryStore())

    def kept(self, service: str) -> set[int]:
        return {partition for name, partition in self._stores if name == service}

    def destroy(self, service: str, partition: int) -> None:
        self._stores.pop((service, partition), None)

    def close(self) -> None:
        pass
