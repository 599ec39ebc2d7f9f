"""A writer whose commits have a time limit, at the cost of one timer a second however many there are."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Final

from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition, Writer

COMMIT_TIMEOUT: Final = 25


class TimedWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self._writing: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ticks = 0

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        if self._writer.is_held_back():
            await self._writer.wait_for_quota()
        task = self._writing = asyncio.current_task()
        self._ticks, self._timer = 0, self._timer or self._loop.call_later(1, self._tick)
        try:
            return await self._writer.write(records)
        except asyncio.CancelledError:
            if self._ticks > COMMIT_TIMEOUT and task and not task.uncancel():
                raise Unavailable(f"A commit took more than {COMMIT_TIMEOUT} s.") from None
            raise
        finally:
            self._writing = None

    def _tick(self) -> None:
        """Seconds are counted, not measured: while a handler blocks the loop the commit goes on, and is not late."""
        self._ticks, self._timer = self._ticks + 1, None
        if self._writing and self._ticks > COMMIT_TIMEOUT:
            self._writing.cancel()
        elif self._writing:
            self._timer = self._loop.call_later(1, self._tick)
