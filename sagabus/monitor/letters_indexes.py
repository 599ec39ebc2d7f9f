"""The monitor's index of each service's dead letters. They read Kafka only while somebody asks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from aiohttp import web

from sagabus.client import Client, dead
from sagabus.errors import NotFound, Refused, SagabusError, Unavailable
from sagabus.monitor.inputs import MONITOR

# For each service. A letter takes about 0.7 kB here, more with a long reason of its own.
MOST_LETTERS = 200_000
_READ_SECONDS = 8
_COUNT_EVERY_MS = 1000
_COUNT_PATIENCE = 0.5


class Indexes:
    def __init__(self, bus: Client, sagas: Sequence[str]) -> None:
        self._bus, self._sagas, self._now = bus, sagas, bus.connection.log.now
        self._indexes: dict[str, dead.Index] = {}
        self._counts: dict[str, Any] = {"current_at": None, "services": {}, "note": "They have not been read yet."}
        self._counting: asyncio.Task[None] | None = None
        self._count_again_at = 0

    async def of(self, service: str) -> dead.Index:
        """Read up to now."""
        index = self._indexes.setdefault(service, dead.Index(self._bus, service, MOST_LETTERS))
        try:
            async with _in_time():
                await index.refresh()
        except NotFound, Refused:
            self._indexes.pop(service, None)
            raise
        except BaseException:
            if not index.shelf:  # a name that a caller made up must not be kept
                self._indexes.pop(service, None)
            raise
        return index

    async def services(self) -> list[str]:
        async with _in_time():
            return await dead.services(self._bus)

    async def of_all(self, services: Sequence[str]) -> tuple[list[dead.Index], list[str]]:
        """Those that may be read, and why each other may not. Kafka lists no topic that is wholly forbidden."""
        indexes, denials = [], []
        names = sorted({*services, *self._sagas})
        for name, found in zip(names, await asyncio.gather(*map(self.of, names), return_exceptions=True), strict=True):
            if isinstance(found, dead.Index):
                indexes.append(found)
            elif isinstance(found, Refused):
                denials.append(f'The dead letters of "{name}" cannot be read. {found}')
            elif not isinstance(found, NotFound):
                raise found
        return indexes, denials

    async def counts(self) -> dict[str, Any]:
        """The last that were taken, if Kafka is slow to give new ones."""
        if self._counting is None or (self._counting.done() and self._now() >= self._count_again_at):
            self._counting = asyncio.create_task(self._count())
        await asyncio.wait([self._counting], timeout=_COUNT_PATIENCE)
        return self._counts

    def close(self) -> None:
        if self._counting:
            self._counting.cancel()

    async def _count(self) -> None:
        began = self._now()
        self._count_again_at = began + _COUNT_EVERY_MS
        try:
            indexes, denials = await self.of_all(await self.services())
        except SagabusError as error:
            self._counts = self._counts | {"note": str(error)}
            return
        self._counts = {
            "current_at": None if denials else began,
            "services": {
                each.service: {"open": each.shelf.states["open"], "total": len(each.shelf)} for each in indexes
            },
            "note": note(indexes, denials),
        }


INDEXES = web.AppKey("indexes", Indexes)


def note(indexes: Sequence[dead.Index], denials: Sequence[str]) -> str:
    return " ".join(filter(None, [*denials, *(index.note() for index in indexes)]))


async def kept(app: web.Application) -> AsyncIterator[None]:
    with contextlib.closing(Indexes(app[MONITOR].bus, app[MONITOR].sagas)) as app[INDEXES]:
        yield


@contextlib.asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    """An index keeps what it has read, so the next request goes on from there."""
    try:
        async with asyncio.timeout(_READ_SECONDS):
            yield
    except TimeoutError:
        raise Unavailable(
            f"The dead letters could not be read within {_READ_SECONDS} s. Check Kafka; if there are many, ask again."
        ) from None
