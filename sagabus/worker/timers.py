"""Which timers may fire. A worker's own lag must never look like a participant's silence."""

import asyncio
from collections.abc import Callable
from typing import Final

from sagabus.log.base import Log, Reader, TopicPartition
from sagabus.worker.state_store import FAR, StateStore

# Bounds a transaction, and lets records in between when very many timers are due.
_AT_ONCE: Final = 1000


class Timers:
    def __init__(self, log: Log, reader: Reader, store: StateStore, notify: Callable[[], None]) -> None:
        self._log, self._reader, self._store, self._notify = log, reader, store, notify
        self._sample: asyncio.Task[dict[TopicPartition, int]] | None = None
        self._sampled_at = 0
        # Everything that was written to the inputs before this time has been read.
        self.read_until = 0

    def next_time(self) -> int:
        """When `due` is next worth calling, unless the reader moves first."""
        earliest = self._store.next_wake(self._log.now())
        return FAR if self._sample and earliest > self.read_until else earliest

    def due(self) -> list[bytes]:
        """The keys of rows to wake. Call it only when every record taken from the reader has been applied."""
        now = self._log.now()
        earliest = self._store.next_wake(now)
        if self._sample and self._sample.done() and self._has_passed(self._sample.result()):
            self.read_until, self._sample = self._sampled_at, None
        if self._sample is None and self.read_until < earliest <= now:
            # In a task, so that a leader which is down holds up no commit. High watermarks, not stable offsets: an
            # answer may stand behind another writer's open transaction.
            self._sampled_at, self._sample = now, asyncio.create_task(self._log.ends(list(self._reader.positions)))
            self._sample.add_done_callback(self._sampled)
        return self._store.due(self.read_until, _AT_ONCE) if earliest <= self.read_until else []

    def close(self) -> None:
        if self._sample:
            self._sample.cancel()

    def _sampled(self, task: asyncio.Task[dict[TopicPartition, int]]) -> None:
        if not task.cancelled():
            task.exception()  # `due` raises it, unless the session ends first
            self._notify()

    def _has_passed(self, ends: dict[TopicPartition, int]) -> bool:
        return all(self._reader.positions[partition] >= end for partition, end in ends.items())
