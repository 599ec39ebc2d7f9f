"""Which timers may fire. A worker's own lag must never look like a participant's silence."""

from sagabus.log.base import Log, Reader, TopicPartition
from sagabus.worker.state_store import FAR, StateStore

# Bounds a transaction, and lets records in between when very many timers are due.
_AT_ONCE = 1000


class Timers:
    def __init__(self, log: Log, reader: Reader, store: StateStore) -> None:
        self._log, self._reader, self._store = log, reader, store
        self._sample: tuple[int, dict[TopicPartition, int]] | None = None
        # Everything that was written to the inputs before this time has been read.
        self.read_until = 0

    def next_time(self) -> int:
        """When `due` is next worth calling, unless the reader moves first."""
        earliest = self._store.next_wake(self._log.now())
        return FAR if self._sample and earliest > self.read_until else earliest

    async def sample(self) -> None:
        """Apart from `due`, so that a leader which is down holds up only the partitions that read from it."""
        now = self._log.now()
        if self._sample is None and self.read_until < self._store.next_wake(now) <= now:
            # High watermarks, not stable offsets: an answer may stand behind another writer's open transaction.
            self._sample = now, await self._log.ends(self._reader.positions)

    def due(self) -> list[bytes]:
        """The keys of rows to wake. Call it only when every record taken from the reader has been applied."""
        earliest = self._store.next_wake(self._log.now())
        if self._sample and self._has_passed(self._sample[1]):
            self.read_until, self._sample = self._sample[0], None
        return self._store.due(self.read_until, _AT_ONCE) if earliest <= self.read_until else []

    def _has_passed(self, ends: dict[TopicPartition, int]) -> bool:
        return all(self._reader.positions[partition] >= end for partition, end in ends.items())
