"""All the cryptography: wrapping a subject's key, and sealing values and files with it. docs/wire.md specifies it."""

import base64
import binascii
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV

from sagabus.errors import BadInput, Inaccessible
from sagabus.vault.rows import KeyRow

MASTER_BYTES: Final = 32
KEY_BYTES: Final = 64
TAG_BYTES: Final = 16

_NONCE_BYTES: Final = 12
# Padding hides the length of short values, such as which member of an enum one is. With the tag, a ciphertext is a
# multiple of 48 bytes, whose base64 needs no padding of its own.
_BLOCK: Final = 48


class MasterKey:
    def __init__(self, text: str, place: int) -> None:
        try:
            key = base64.b64decode(text, b"-_", validate=True)
        except binascii.Error, ValueError:
            key = b""
        if len(key) != MASTER_BYTES:
            raise BadInput(f"Master key {place} is not 32 bytes in base64. Make one with: openssl rand -base64 32")
        self.id = hashlib.sha256(key).hexdigest()[:16]
        self._cipher = AESGCM(key)

    def wrap(self, key_id: str, key: bytes) -> KeyRow:
        nonce = os.urandom(_NONCE_BYTES)
        return KeyRow(key_id, self.id, nonce + self._cipher.encrypt(nonce, key, key_id.encode()))

    def unwrap(self, key_id: str, wrapped: bytes) -> bytes:
        try:
            return self._cipher.decrypt(wrapped[:_NONCE_BYTES], wrapped[_NONCE_BYTES:], key_id.encode())
        except InvalidTag, ValueError:
            raise Inaccessible(
                f"Key {key_id} was changed in the vault's table. Restore its row from a backup."
            ) from None


class SubjectKey:
    def __init__(self, key_id: str, key: bytes) -> None:
        self.id, self._cipher = key_id, AESSIV(key)

    def seal(self, text: bytes) -> bytes:
        return self._cipher.encrypt(text + b" " * (-(len(text) + TAG_BYTES) % _BLOCK), [b"sagabus.value.v1"])

    def open(self, data: bytes) -> bytes:
        return self._decrypt(data, [b"sagabus.value.v1"], "value")

    def seal_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Each is bound to the one before, so that none can be moved, within a file or to another."""
        tag = bytes(TAG_BYTES)
        for chunk in chunks:
            # Not every OpenSSL encrypts an empty text, which the last chunk may be.
            sealed = self._cipher.encrypt(b"\0" + chunk, [b"sagabus.blob.v1", tag])
            tag = sealed[:TAG_BYTES]
            yield sealed

    def open_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        tag = bytes(TAG_BYTES)
        for sealed in chunks:
            yield self._decrypt(sealed, [b"sagabus.blob.v1", tag], "blob")[1:]
            tag = sealed[:TAG_BYTES]

    def _decrypt(self, data: bytes, associated: list[bytes], noun: str) -> bytes:
        try:
            return self._cipher.decrypt(data, associated)
        except InvalidTag, ValueError:
            raise Inaccessible(
                f"The sealed {noun} was changed after it was sealed: it does not verify under key {self.id}. "
                "Find out what changed it."
            ) from None
