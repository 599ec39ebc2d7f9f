"""A file's bytes, chunk by chunk, on their way to and from the store."""

import contextlib
import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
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
        elif not hasattr(source, "read") or isinstance(source, io.TextIOBase):
            raise BadInput(f"`put` takes bytes, a `Path` or a file in binary mode, not {type(source).__name__}.")
        if not (hasattr(source, "seekable") and source.seekable()):
            # Transformed first, so that what is to be sealed never lies on a disk in clear.
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(CHUNK))
            for chunk in transform(_chunks(source)):
                spool.write(chunk)
            spool.seek(0)
            source, transform = spool, iter
        start = source.tell()

        def reading() -> Iterator[bytes]:
            source.seek(start)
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


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """All are full but the last, which may be empty. So a file that was cut at a chunk's end has no last one."""
    while True:
        chunk = bytearray()
        # A socket or a pipe gives less than it is asked for.
        while len(chunk) < CHUNK and (more := file.read(CHUNK - len(chunk))) != b"":
            if not isinstance(more, bytes | bytearray):
                raise BadInput(f"The file's `read` gave {type(more).__name__}. Give a plain, blocking, binary file.")
            chunk += more
        yield bytes(chunk)
        if len(chunk) < CHUNK:
            return
