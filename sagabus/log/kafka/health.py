"""Whether one reader's fetches work."""

import logging
import time
from collections.abc import Hashable

from sagabus.log.base import TopicPartition, open_transaction

logger = logging.getLogger("sagabus")

# Longer than Kafka takes to replace a leader that has died.
PATIENCE = 10.0
# One timeout is not yet trouble, since a blocked event loop causes one too: the next attempt has this long to succeed.
_SECOND_CHANCE = 2.0
# Longer than Kafka takes to abort the transaction of a worker that has died.
TRANSACTION_PATIENCE = 60.0


class Health:
    def __init__(self) -> None:
        self.failing: dict[Hashable, tuple[float, str]] = {}
        """For each thing that fails, since when on the monotonic clock, and its latest cause."""
        self.held_up: dict[TopicPartition, tuple[float, int]] = {}
        """Where it has read up to an open transaction: since when, and that transaction's first offset."""
        self._reported = False

    def note_open_transaction(self, partition: TopicPartition, offset: int) -> None:
        if (known := self.held_up.get(partition)) is None or known[1] != offset:
            self.held_up[partition] = time.monotonic(), offset

    def failed(self, what: Hashable, since: float, cause: str) -> None:
        since = max(since, time.monotonic() - max(0, PATIENCE - _SECOND_CHANCE))
        self.failing[what] = self.failing.get(what, (since,))[0], cause
        self.trouble()

    def worked(self, what: Hashable) -> None:
        if self.failing.pop(what, None) and self._reported and not self.failing:
            self._reported = False
            logger.info("Fetches that had been failing work again.")

    def trouble(self) -> str:
        if cause := self._failure():
            if not self._reported:
                self._reported = True
                logger.warning("%s", cause)
            return cause
        for partition, (since, offset) in self.held_up.items():
            if time.monotonic() >= since + TRANSACTION_PATIENCE:
                return open_transaction(partition, offset)
        return ""

    def _failure(self) -> str:
        if not self.failing:
            return ""
        since, cause = min(self.failing.values())
        return cause if time.monotonic() >= since + PATIENCE else ""
