"""A folder or an object store, through obstore. Every method blocks.

A file is kept as NAME/DAY, where the name is its digest and the day is when it was put. A put on a later day makes
another copy. So no put ever writes to a copy that a sweep may be deleting, and the two need no lock.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Final, NamedTuple

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from sagabus.errors import BadInput, Inaccessible, Unreachable
from sagabus.wire.blob import DIGEST
from sagabus.wire.sealed import KEY_ID

_PATH: Final = re.compile(rf"({DIGEST})(?:-{KEY_ID})?/(\d{{4}}-\d\d-\d\d)")
# S3 takes parts of at least 5 MiB, and at most 10,000 of them.
_PART: Final = 5 * 1024 * 1024
_MOST_PARTS: Final = 9000
_PARTS_AT_ONCE: Final = 2
_PIECE: Final = 1024 * 1024
# By default obstore gives a whole request 30 s, which a large file may need more than. Only a silence should end it.
_PATIENT: Final = {"timeout": "24h", "read_timeout": "30s"}
_FOLDER: Final[dict[str, Any]] = {"mkdir": True, "automatic_cleanup": True}


class Copy(NamedTuple):
    path: str
    size: int
    sha256: str
    day: str


class Store:
    def __init__(self, place: Any, options: dict[str, Any]) -> None:
        self._store = _opened(place, options)
        self.where = repr(self._store)

    def write(self, name: str, chunks: Iterable[bytes], size: int) -> None:
        """All or nothing: nothing if the chunks raise."""
        path, part = f"{name}/{_today()}", max(_PART, size // _MOST_PARTS)
        data = b"".join(chunks) if size <= part else chunks
        with self._explained():
            obstore.put(self._store, path, data, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)
            if isinstance(self._store, LocalStore) and self._store.prefix:
                _sync(Path(self._store.prefix, path))

    def newest(self, name: str) -> Copy:
        if copy := max(self.copies(name), default=None):
            return copy
        raise Inaccessible(
            f"Blob {name} is missing from {self.where}. Check that this is the store that it was put in. If it was "
            "deleted, put the same file again."
        )

    def read(self, copy: Copy) -> Iterator[bytes]:
        with self._explained():
            yield from obstore.get(self._store, copy.path).stream(_PIECE)

    def copies(self, name: str | None = None) -> Iterator[Copy]:
        """Whatever else is in the store is left out, and so is never swept."""
        with self._explained():
            for page in obstore.list(self._store, name, chunk_size=1000):
                for each in page:
                    if found := _PATH.fullmatch(each["path"]):
                        yield Copy(each["path"], each["size"], found[1], found[2])

    def delete(self, copy: Copy) -> None:
        with self._explained(), contextlib.suppress(FileNotFoundError):  # another sweep was sooner
            obstore.delete(self._store, copy.path)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise Unreachable(f"The blob store {self.where} cannot be used. {_said(error)}") from None


def _opened(place: Any, options: dict[str, Any]) -> ObjectStore:
    if isinstance(place, ObjectStore):
        return place
    if not isinstance(place, str | os.PathLike) or not place:
        raise BadInput("`Blobs` takes a folder, a URL such as s3://bucket/prefix, or a store from obstore.")
    try:
        if isinstance(place, str) and place.startswith(("file:/", "memory:/")):
            return from_url(place, **(_FOLDER if place.startswith("file") else {}), **options)
        if isinstance(place, str) and "://" in place:
            return from_url(place, **options | {"client_options": _PATIENT | options.get("client_options", {})})
        return LocalStore(Path(place).expanduser().absolute(), **_FOLDER, **options)
    except (BaseError, OSError, TypeError, ValueError) as error:
        raise BadInput(f"The blob store cannot be opened. Check its URL and options. {_said(error)}") from None


def _sync(file: Path) -> None:
    """obstore leaves a file in the page cache, where a power cut would take it after its message has been sent."""
    for each in file, file.parent, file.parent.parent:
        descriptor = os.open(each, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _today() -> date:
    return datetime.now(UTC).date()


def _said(error: Exception) -> str:
    """obstore appends a dump of the whole error."""
    return " ".join(str(error).partition("\n\nDebug source:")[0].split())
