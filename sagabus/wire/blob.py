"""The field that refers to a file. Carrying one needs no store and no extra; `sagabus.blobs` fetches it."""

import hashlib
from typing import Final

from pydantic import BaseModel, ConfigDict, Field

from sagabus.wire.sealed import KEY_ID

DIGEST: Final = "[0-9a-f]{64}"
EMPTY: Final = hashlib.sha256().hexdigest()


class Blob(BaseModel):
    """A field that refers to a file in a store. `Blobs.put` makes one, and `Blobs.get` reads it."""

    model_config = ConfigDict(frozen=True, json_schema_extra={"examples": [{"sha256": EMPTY, "size": 0}]})

    sha256: str = Field(pattern=f"^{DIGEST}$")
    """Of the bytes in the store, which for a sealed blob are the ciphertext."""
    size: int = Field(ge=0)
    """Of the file, in bytes."""
    key_id: str | None = Field(None, pattern=f"^{KEY_ID}$")
    """The key of the subject that it is sealed for, if it is."""
