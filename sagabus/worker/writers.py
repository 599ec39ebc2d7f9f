"""Which writer each service of a process gets: one for them all, unless their commits keep failing."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

from sagabus.log.topics import Topics
from sagabus.telemetry.metrics import Metrics
from sagabus.worker.fencing import SHARED, transactional_id
from sagabus.worker.spare_time import SpareTime
from sagabus.worker.writer import SharedWriter

_NAMES_KEPT = 10_000
# A topic that one service cannot write would otherwise have the others repeat their handlers without end. So two
# failures within this time part the services, until there has been none for as long.
APART_MS = 300_000
_ALL = ""


class Writers:
    def __init__(self, topics: Topics, metrics: Metrics) -> None:
        self.topics, self.metrics = topics, metrics
        self.spare_time = SpareTime()
        self.names: deque[str] = deque(maxlen=_NAMES_KEPT)
        """Of those that it has started."""
        self._services: set[str] = set()
        self._with_many_hosts: set[str] = set()
        self._current: dict[str, SharedWriter] = {}
        """By service, or under `_ALL`."""
        self._terms: dict[SharedWriter, dict[str, int]] = {}
        """In which each service began to use it."""
        self._sharing = Counter[SharedWriter]()
        self._starting = asyncio.Lock()
        self._remembered_until = self._apart_until = 0

    def add(self, service: str, has_many_hosts: bool) -> None:
        self._services.add(service)
        if has_many_hosts:
            self._with_many_hosts.add(service)

    @contextlib.asynccontextmanager
    async def shared(self, service: str, term: int) -> AsyncIterator[SharedWriter]:
        async with self._starting:
            writer = self._usable(service, term) or await self._start(service, term)
        self._sharing[writer] += 1
        try:
            yield writer
        finally:
            self._sharing -= Counter([writer])
            if not self._sharing[writer]:
                del self._terms[writer]
                writer.close()

    def is_needlessly_apart(self, writer: SharedWriter) -> bool:
        return not self._are_apart() and writer is not self._current.get(_ALL)

    def _are_apart(self) -> bool:
        return len(self._services) > 1 and self.topics.log.now() < self._apart_until

    def _key(self, service: str) -> str:
        return service if self._are_apart() else _ALL

    def _usable(self, service: str, term: int) -> SharedWriter | None:
        """A writer that may have been fenced is never started again: its successors count on that."""
        writer = self._current.get(self._key(service))
        if writer is None or writer.error or writer not in self._terms:
            return None
        if self._terms[writer].setdefault(service, term) == term:
            return writer
        # Otherwise the other services would learn of it from a commit, whose handlers have run by then.
        writer.retire(f'It shared its writer with "{service}", whose group dropped this process.')
        del self._current[self._key(service)]
        return None

    async def _start(self, service: str, term: int) -> SharedWriter:
        """Its id is under the name of one of its services, so that it needs no ACL of its own."""
        key, name = self._key(service), self.topics.log.unique()
        if key == _ALL and len(self._services) > 1:
            name = f"{min(self._with_many_hosts or self._services)}.{SHARED}{name}"
        started = await self.topics.log.writer(transactional_id(self.topics.name(service, "state"), name))
        self.names.append(name)
        writer = self._current[key] = SharedWriter(name, started, self.metrics, self._note_failure)
        self._terms[writer] = {service: term}
        return writer

    def _note_failure(self) -> None:
        now = self.topics.log.now()
        if now < self._remembered_until:
            self._apart_until = now + APART_MS
        self._remembered_until = now + APART_MS
