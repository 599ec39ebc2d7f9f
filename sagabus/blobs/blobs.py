"""What users call."""

import io
import os
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import EllipsisType
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import ValidationError

from sagabus.blobs.contents import CHUNK, SEALING, cut, measured, rereadable, stored_size, verified
from sagabus.errors import BadInput, Inaccessible
from sagabus.extras import require_extra
from sagabus.offload import Offload, Offloaded
from sagabus.plan.durations import Duration, milliseconds
from sagabus.vault.vault import Subject, Vault
from sagabus.wire.blob import Blob

if TYPE_CHECKING:
    from obstore.store import ObjectStore

    from sagabus.blobs.store import Copy
    from sagabus.client import Client

_THREADS = 8


class Swept(NamedTuple):
    """What a sweep did, or with `dry_run` would do."""

    deleted: int
    bytes: int
    kept: int
    """Files that are old enough, and that something in Kafka still refers to."""


class Blobs:
    """Keeps the files that `Blob` fields refer to. It needs the extra `blobs`.

    Await each method where an event loop runs. Elsewhere it returns the result itself, except by `sweep`.

    Args:
        store: A folder, a URL such as `s3://bucket/prefix`, or a store from obstore.
        vault: Needed for blobs that are sealed for a subject.
        options: For obstore's `from_url`, such as `endpoint` and `region`.
    """

    def __init__(
        self, store: str | os.PathLike[str] | ObjectStore, *, vault: Vault | None = None, **options: Any
    ) -> None:
        require_extra("blobs", "A blob store", "obstore")
        from sagabus.blobs.store import Store

        self._store, self._vault = Store(store, options), vault
        self._offload = Offload(_THREADS, "sagabus-blobs")

    @classmethod
    def in_memory(cls, *, vault: Vault | None = None) -> Self:
        """For tests."""
        blobs = cls("memory:///", vault=vault)
        blobs._put(b"", ...)  # the simulator's example
        return blobs

    def put(
        self, file: bytes | os.PathLike[str] | IO[bytes], *, subject: Subject | EllipsisType = ...
    ) -> Offloaded[Blob]:
        """Store a file, sealed if it has a subject. A path or an open file is streamed."""
        return self._offload(self._put, file, subject)

    def get(self, blob: Blob) -> Offloaded[bytes]:
        """The whole file, in memory. Raises `Forgotten` if its subject was, and `Inaccessible` for any other cause."""
        return self._offload(self._get, _checked(blob))

    def download(self, blob: Blob, path: str | os.PathLike[str]) -> Offloaded[Path]:
        """As `get`, but streamed to a path, which is written only once all of the file has been checked."""
        return self._offload(self._download, _checked(blob), Path(path))

    async def sweep(self, client: Client, *, older_than: Duration = timedelta(days=7), dry_run: bool = False) -> Swept:
        """Delete the files that nothing in the client's namespace refers to, and that were last put that long ago."""
        from sagabus.blobs.references import referred_to

        # A day at least, so that a put which began before midnight has ended.
        age = max(timedelta(milliseconds=milliseconds(older_than, "`older_than`", zero=True)), timedelta(days=1))
        day = (datetime.now(UTC) - age).date().isoformat()
        old: list[Copy] = await self._offload(lambda: [copy for copy in self._store.copies() if copy.day < day])
        needed = await referred_to(client.connection.topics, {copy.sha256 for copy in old})
        unneeded = [copy for copy in old if copy.sha256 not in needed]
        for copy in () if dry_run else unneeded:
            await self._offload(self._store.delete, copy)
        return Swept(len(unneeded), sum(copy.size for copy in unneeded), len(old) - len(unneeded))

    def _put(self, file: object, subject: Subject | EllipsisType) -> Blob:
        # `subject=None` is refused: an id that is missing by mistake must not leave a file in clear.
        key = None if subject is ... else self._required_vault().key_for(subject)
        with rereadable(file, key.seal_chunks if key else iter) as reading:
            sha256, size = measured(reading())
            chunks = size // (CHUNK + SEALING) + 1 if key else 0
            blob = Blob(sha256=sha256, size=size - chunks * SEALING, key_id=key.id if key else None)
            changed = BadInput(
                "The file changed while it was being put, so nothing was stored. Put it once it is whole."
            )
            self._store.write(_name(blob), verified(reading(), sha256, changed), size)
        return blob

    def _get(self, blob: Blob) -> bytes:
        whole = io.BytesIO()
        whole.writelines(self._chunks(blob))
        return whole.getvalue()

    def _download(self, blob: Blob, path: Path) -> Path:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".sagabus-", delete_on_close=False) as partial:
            partial.writelines(self._chunks(blob))
            partial.close()
            os.replace(partial.name, path)
        return path

    def _chunks(self, blob: Blob) -> Iterator[bytes]:
        """None of them can be trusted until the last has come."""
        key = self._required_vault().key_by_id(blob.key_id) if blob.key_id else None
        copy = self._store.newest(_name(blob))
        altered = Inaccessible(
            f"Blob {copy.path} in {self._store.where} was altered: it does not have the size and digest that its field "
            "gives. Put the same file again."
        )
        if copy.size != stored_size(blob.size, key is not None):
            raise altered
        chunks = verified(self._store.read(copy), blob.sha256, altered)
        return key.open_chunks(cut(chunks, CHUNK + SEALING)) if key else chunks

    def _required_vault(self) -> Vault:
        if self._vault is None:
            raise Inaccessible(
                "A blob that is sealed for a subject needs a vault. Give one: `Blobs(..., vault=vault)`."
            )
        return self._vault


def _checked(blob: object) -> Blob:
    """Its fields become a path, and `model_copy` does not validate them."""
    try:
        return Blob.model_validate(dict(blob) if isinstance(blob, Blob) else None)
    except ValidationError:
        raise BadInput(f"This {type(blob).__name__} is no valid Blob. Give one that `put` has made.") from None


def _name(blob: Blob) -> str:
    """With the key, so that a field which has lost it finds nothing, and not the ciphertext."""
    return f"{blob.sha256}-{blob.key_id}" if blob.key_id else blob.sha256
