"""A file's bytes, chunk by chunk, on their way to and from the store."""

import contextlib
import hashlib
import inspect
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, Final

from sagabus.errors import BadInput, SagabusError

CHUNK: Final = 1024 * 1024
SEALING: Final = 17
"""What sealing adds to each chunk."""

Transform = Callable[[Iterator[bytes]], Iterator[bytes]]


def stored_size(size: int, is_sealed: bool) -> int:
    return size + (size // CHUNK + 1) * SEALING * is_sealed


@contextlib.contextmanager
def rereadable(source: Any, transform: Transform) -> Iterator[Callable[[], Iterator[bytes]]]:
    """A file is read twice, since its name in the store is its digest. This gives each reading, transformed."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, bytes | bytearray | memoryview):
            source = io.BytesIO(source)
        elif isinstance(source, os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        elif inspect.iscoroutinefunction(getattr(source, "read", None)):
            raise BadInput("`put` cannot read an async file. Of an `UploadFile`, give its `file`.")
        elif not hasattr(source, "read") or not isinstance(source.read(0), bytes):
            raise BadInput(f"`put` takes bytes, a `Path` or a file in binary mode, not {type(source).__name__}.")
        if not (hasattr(source, "seekable") and source.seekable()):
            # Transformed first, so that what is to be sealed never lies on a disk in clear.
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(CHUNK))
            for chunk in transform(_chunks(source)):
                spool.write(chunk)
            spool.seek(0)
            source, transform = spool, iter
        if at := source.tell():
            raise BadInput(f"The file is at byte {at:,}, so its beginning would be left out. Call `seek(0)` first.")
        stack.callback(source.seek, 0)

        def reading() -> Iterator[bytes]:
            source.seek(0)
            return transform(_chunks(source))

        yield reading


def measured(chunks: Iterable[bytes]) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return digest.hexdigest(), size


def verified(chunks: Iterable[bytes], sha256: str, mismatch: SagabusError) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256:
        raise mismatch


def cut(pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Into chunks of that size, but for the last, which is shorter and may be empty."""
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= size:
            yield bytes(held[:size])
            del held[:size]
    yield bytes(held)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    # A socket or a pipe gives less than it is asked for.
    return cut(iter(partial(file.read, CHUNK), b""), CHUNK)
