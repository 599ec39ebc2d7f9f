"""What users call."""

import base64
import copy
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from pydantic import SecretStr

from sagabus.errors import BadInput, Inaccessible, TooLarge
from sagabus.extras import require_extra
from sagabus.offload import Offload, Offloaded
from sagabus.vault.rows import KeyRows, MemoryRows
from sagabus.wire import plaintext
from sagabus.wire.codec import PAYLOAD_LIMIT
from sagabus.wire.sealed import MADE_UP, TOKEN, Sealed, Token, content_type, newly_sealed

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

    from sagabus.vault.ciphers import SubjectKey

Subject = str | int | UUID
Key = str | SecretStr

_THREADS = 5  # what SQLAlchemy's pool keeps open
_LONGEST_SUBJECT = 320  # that of an e-mail address
_LARGEST = PAYLOAD_LIMIT * 3 // 4 - 1024  # base64 adds a third
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_BLOB = re.compile(rb'"sha256":"[0-9a-f]{64}","size":')


class Vault:
    """Seals values for a subject, opens them, and forgets subjects. It needs the extra `vault`.

    Await each method where an event loop runs. Elsewhere it returns the result itself.

    Args:
        database: A SQLAlchemy engine, plain or async, or its URL. Default: SAGABUS_VAULT_URL.
        keys: Master keys, each 32 bytes in base64. Default: SAGABUS_VAULT_KEYS, separated by commas.
    """

    def __init__(
        self, database: Engine | AsyncEngine | URL | str | None = None, *, keys: Sequence[Key] | Key | None = None
    ) -> None:
        keys = os.environ.get("SAGABUS_VAULT_KEYS", "") if keys is None else keys
        listed = [keys] if isinstance(keys, str | SecretStr | bytes) else keys
        self._begin(rows_in(database), [key for each in listed for key in _keys_in(each)])

    @classmethod
    def in_memory(cls) -> Self:
        """For tests. It has no database, and a master key of its own."""
        require_extra("vault", "A vault", "cryptography")
        vault = cls.__new__(cls)
        vault._begin(MemoryRows(), [base64.b64encode(os.urandom(32)).decode()])
        return vault

    def seal[T](self, value: T, *, subject: Subject) -> Offloaded[Sealed[T]]:
        """Encrypt the value with the subject's key, which is made on first use. Equal values give equal fields."""
        annotation = plaintext.type_of(value)
        text = plaintext.write(value, annotation)
        if len(text) > _LARGEST:
            raise TooLarge(f"The value is {len(text):,} bytes, over the limit of {_LARGEST:,}. Put it as a blob.")
        if _BLOB.search(text):
            raise BadInput(
                "A Blob cannot be inside a sealed value, where a sweep would not see it. Put it with `subject=`, and "
                "give it a field of its own."
            )
        check = partial(plaintext.why_unequal, copy.deepcopy(value), text)

        def work() -> Sealed[T]:
            key = self.key_for(subject)
            return newly_sealed(annotation, Token(key.id, key.seal(text)), check)

        return self._offload(work)

    def open[T](self, sealed: Sealed[T]) -> Offloaded[T]:
        """The value. Raises `Forgotten` if its subject was, and `Inaccessible` for any other cause."""
        if not isinstance(sealed, Sealed) or not TOKEN.fullmatch(sealed.sealed):
            raise BadInput(f"`open` takes a field of type `Sealed[T]`, and this {type(sealed).__name__} is none.")
        return self._offload(self._open, Token.parse(sealed.sealed), content_type(type(sealed)))

    def forget(self, subject: Subject) -> Offloaded[bool]:
        """Erase the subject's key, so that nothing sealed with it opens again. Returns whether there was one."""
        return self._offload(self._rows.erase, spelled(subject))

    def rewrap(self) -> Offloaded[int]:
        """Move the vault to the first of its master keys, so that the others can go. Returns how many keys moved."""
        return self._offload(self._keyring.rewrap)

    def key_for(self, subject: Subject) -> SubjectKey:
        """Internal: blocks."""
        return self._keyring.for_subject(spelled(subject))

    def key_by_id(self, key_id: str) -> SubjectKey:
        """Internal: blocks."""
        return self._keyring.by_id(key_id)

    def _begin(self, rows: KeyRows, masters: Sequence[str]) -> None:
        from sagabus.vault.keyring import Keyring

        if not masters:
            raise Inaccessible(
                "The vault has no master key. Give `keys=`, or set SAGABUS_VAULT_KEYS. For a new vault, make one with: "
                "openssl rand -base64 32"
            )
        self._rows, self._keyring = rows, Keyring(rows, masters)
        self._offload = Offload(_THREADS, "sagabus-vault")

    def _open(self, token: Token, annotation: Any) -> Any:
        is_made_up = token.key_id == MADE_UP and isinstance(self._rows, MemoryRows)
        text = token.data if is_made_up else self.key_by_id(token.key_id).open(token.data)
        try:
            return plaintext.read(annotation, text)
        except BadInput as error:
            raise Inaccessible(
                f"The sealed value opens, but is no valid {plaintext.name_of(annotation)}: {error}. "
                "Deploy a class that reads what was sealed."
            ) from None


def _keys_in(given: object) -> list[str]:
    """Base64 has none of what a file of variables may leave around a key."""
    text = given.get_secret_value() if isinstance(given, SecretStr) else given
    if not isinstance(text, str):
        raise BadInput(f"A master key is base64 as `str` or `SecretStr`, not {type(given).__name__}.")
    return re.findall(r"[^\s,'\"\ufeff]+", text)


def rows_in(database: object) -> KeyRows:
    require_extra("vault", "A vault", "cryptography", "sqlalchemy", "greenlet")
    from sagabus.vault.tables import SqlRows

    if not (database := os.environ.get("SAGABUS_VAULT_URL", "").strip() if database is None else database):
        raise Inaccessible("The vault has no database. Set SAGABUS_VAULT_URL, or give `Vault` an engine or a URL.")
    return SqlRows(database)


def spelled(subject: object) -> str:
    """No error repeats it: it may be personal data itself."""
    if isinstance(subject, bool) or not isinstance(subject, Subject):
        raise BadInput(f"A subject is text, an integer or a UUID, not {type(subject).__name__}.")
    text = str.__str__(subject) if isinstance(subject, str) else str(subject)  # an enum's member is its value
    # One that differs only in what nobody can see would escape `forget`.
    if not 0 < len(text) <= _LONGEST_SUBJECT or not text.isprintable() or text != text.strip():
        raise BadInput(f"A subject has 1 to {_LONGEST_SUBJECT} printable characters, and no space at either end.")
    return str(UUID(text)) if _UUID.fullmatch(text) else unicodedata.normalize("NFC", text)
