"""The table as a service sees it: the state store under the changes that have yet to commit."""

from typing import Any

import orjson

from sagabus.worker.rows import NEVER, NO_TAG, pack, unpack
from sagabus.worker.state_store import StateStore


class Table:
    def __init__(self, store: StateStore) -> None:
        self.committed = store
        """For scans, which do not see changes until they have committed."""
        self.changed: dict[bytes, bytes | None] = {}
        # A handler may finish, and read, while a commit is under way.
        self._sealed: dict[bytes, bytes | None] = {}

    def get(self, key: bytes) -> Any:
        """The row's body, or None."""
        value = self.raw(key)
        return None if value is None else unpack(value)

    def raw(self, key: bytes) -> bytes | None:
        if key in self.changed:
            return self.changed[key]
        if key in self._sealed:
            return self._sealed[key]
        return self.committed.get(key)

    def is_uncommitted(self, key: bytes) -> bool:
        return key in self.changed or key in self._sealed

    def put(self, key: bytes, body: Any, wake: int = NEVER, tag: bytes = NO_TAG) -> None:
        """At `wake` the service is given the key. Rows with a `tag`, one byte, are counted and can be listed."""
        self.changed[key] = pack(orjson.dumps(body), wake, tag)

    def delete(self, key: bytes) -> None:
        self.changed[key] = None

    def discard(self, key: bytes) -> None:
        """Take back this batch's change to the row."""
        self.changed.pop(key, None)

    def expire(self, key: bytes) -> None:
        """Delete a row whose time has come. One that was put again in this batch has a later time."""
        self.changed.setdefault(key, None)

    def seal(self) -> dict[bytes, bytes | None]:
        self._sealed, self.changed = self.changed, {}
        return self._sealed

    def merged(self) -> None:
        self._sealed = {}
