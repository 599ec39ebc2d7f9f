"""The writer that all services of a process share, and its replacement after a failure."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

from sagabus.log.topics import Topics
from sagabus.telemetry.metrics import Metrics
from sagabus.worker.fencing import SHARED, transactional_id
from sagabus.worker.writer import SharedWriter

_NAMES_KEPT = 10_000


class Writers:
    def __init__(self, topics: Topics, metrics: Metrics) -> None:
        self.topics, self.metrics = topics, metrics
        self.names: deque[str] = deque(maxlen=_NAMES_KEPT)
        """Of those that it has started."""
        self._services = set[str]()
        self._current: SharedWriter | None = None
        self._terms: dict[str, int] = {}
        """In which each service began to use the current one."""
        self._sharing = Counter[SharedWriter]()
        self._starting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def shared(self, service: str, term: int) -> AsyncIterator[SharedWriter]:
        """A writer that may have been fenced is never started again: its successors count on that."""
        async with self._starting:
            shared = self._current
            is_usable = shared and self._sharing[shared] and not shared.failed.done()
            if not shared or not is_usable or self._terms.setdefault(service, term) != term:
                shared = self._current = await self._start()
                self._terms = {service: term}
        self._sharing[shared] += 1
        try:
            yield shared
        finally:
            self._sharing -= Counter([shared])
            if not self._sharing[shared]:
                shared.close()

    def add(self, service: str) -> None:
        self._services.add(service)

    async def _start(self) -> SharedWriter:
        """Its id is under the name of one of the services, so that it needs no ACL of its own."""
        first, name = min(self._services), self.topics.log.unique()
        if len(self._services) > 1:
            name = f"{first}.{SHARED}{name}"
        writer = await self.topics.log.writer(transactional_id(self.topics.name(first, "state"), name))
        self.names.append(name)
        return SharedWriter(name, writer, self.metrics)
