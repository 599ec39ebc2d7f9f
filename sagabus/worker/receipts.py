"""Recording that a replayed dead letter was taken, in the transaction that takes it."""

import asyncio
import logging
from typing import Final, Literal

from sagabus.errors import Refused, Unavailable
from sagabus.wire.marks import receipt
from sagabus.worker.batch import Batch

logger = logging.getLogger("sagabus")

_LOOK_AGAIN_MS: Final = 10_000


class Receipts:
    """A service may have no `marks` topic, and a write that Kafka refuses would fail the commit of all else.

    So a session looks for the topic when its first replay comes, and that replay waits for the answer.
    """

    def __init__(self, batch: Batch) -> None:
        self.state: Literal["unknown", "looking", "writable", "unusable"] = "unknown"
        self._batch, self._topic = batch, batch.topics.name(batch.service, "marks")
        self._looking: asyncio.Task[None] | None = None
        self._look_again_at = 0

    def is_settled(self) -> bool:
        """Whether a replay may be delivered now. If not, the batch is notified when it may."""
        if self.state == "unknown" or (self.state == "unusable" and self._batch.now() >= self._look_again_at):
            self.state, self._looking = "looking", asyncio.create_task(self._look())
        return self.state != "looking"

    def flush(self) -> None:
        batch = self._batch
        if self.state == "writable":
            batch.records[self._topic, 0] += [(*receipt(header), []) for header in batch.replays]
        batch.replays.clear()

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    async def _look(self) -> None:
        log, topics = self._batch.topics.log, [self._topic]
        try:
            if not await log.describe(topics) or await log.forbidden(topics):
                raise Refused("It does not exist, or this user may not write to it.")
            self.state = "writable"
        except Unavailable:
            self.state = "unknown"
        except Exception as error:
            self.state, self._look_again_at = "unusable", self._batch.now() + _LOOK_AGAIN_MS
            logger.warning("Replays are handled, but cannot be marked as taken in topic %s. %s", self._topic, error)
        self._batch.notify()
