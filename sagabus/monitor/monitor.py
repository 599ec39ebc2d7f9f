"""The life of the Faust app: recover the table, feed it, and begin again after each rebalance."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from sagabus.client import Client
from sagabus.errors import NotFound, Unavailable
from sagabus.log.starting import set_up_patiently
from sagabus.monitor.feed import Feed
from sagabus.monitor.hub import Hub
from sagabus.monitor.services import Services
from sagabus.monitor.table import changelog_of, faust_app

logger = logging.getLogger("sagabus")

_RECOVERING = "The monitor is recovering its table."


class Monitor:
    def __init__(self, bus: Client, sagas: Sequence[str], name: str, keep: int) -> None:
        self.bus, self.sagas = bus, list(dict.fromkeys(sagas))
        self.hub = Hub()
        self.services = Services(bus, self.sagas, lambda: self.feed)
        self._name, self._keep = name, keep
        self._feed: Feed | None = None
        self._feeding: asyncio.Task[None] | None = None
        self._deployed: set[str] = set()
        self._why_not = _RECOVERING
        self._started = bus.connection.log.now()
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._app, self._table = faust_app(bus.settings, name)
        self._channel = self._app.channel()
        self._app.agent(self._channel, name="progress")(self._agent)
        self._app.on_partitions_revoked.connect(self._revoked)
        self._app.on_rebalance_complete.connect(self._recovered)

    @property
    def feed(self) -> Feed:
        """Raises `Unavailable` while there is no table to show."""
        if self._feed is None:
            raise Unavailable(self._why_not)
        return self._feed

    @property
    def current_at(self) -> int:
        """When the table was last known to be whole, or else when this process began."""
        return (self._feed and self._feed.current_at) or self._started

    async def require_deployed(self, service: str, noun: str = "Saga") -> None:
        """Before a tracker or a lock is asked: asking creates topics."""
        topics = self.bus.connection.topics
        if service not in self._deployed and not await topics.log.describe([topics.name(service, "state")]):
            raise NotFound(f'{noun} "{service}" has never run in namespace "{topics.namespace}". Check both names.')
        self._deployed.add(service)

    async def run(self) -> None:
        """Until cancelled."""
        log, changelog = self.bus.connection.log, changelog_of(self._table)
        await set_up_patiently(log, "The monitor", changelog.name, lambda: log.create([changelog]))
        running = [asyncio.create_task(job) for job in (self._run_faust(), self.services.run())]
        try:
            done, _ = await asyncio.wait([*running, self._failed], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._stop_feeding()
            for task in running:
                task.cancel()
            await self._app.stop()

    async def _run_faust(self) -> None:
        try:
            await self._app.start()
            await self._app.wait_until_stopped()
        except Exception as error:
            raise Unavailable(f"Faust could not start: {error!r}. Check Kafka, and start again.") from error
        raise Unavailable(f"Faust has stopped: {self._app.crash_reason!r}. Check Kafka, and start again.")

    async def _agent(self, stream: Any) -> None:
        async for fetched in stream:
            if (feed := self._feed) and fetched.feed is feed:
                try:
                    self.hub.publish(feed.apply(fetched))
                except Exception as error:  # Faust would go on with the next, and leave the table wrong
                    self._fail(error)

    async def _revoked(self, *_: Any, **__: Any) -> None:
        # Recovery is about to write to the table.
        self._stop_feeding()

    async def _recovered(self, *_: Any, **__: Any) -> None:
        self._stop_feeding()
        if self._app.assignor.assigned_actives():
            self._feeding = asyncio.create_task(self._keep_feeding())
        else:
            self._why_not = f'Another monitor is named "{self._name}". This one stands by; to run both, give --name.'
            logger.warning(self._why_not)

    async def _keep_feeding(self) -> None:
        while True:
            feed = Feed(self._table, self.bus.connection.topics, self.sagas, self._keep)
            try:
                await feed.resume()
                self._feed = feed
                await feed.run(self._channel)
            except Unavailable as error:
                logger.warning("The monitor starts reading again. %s", error)
                await asyncio.sleep(1)
            except Exception as error:
                return self._fail(error)

    def _stop_feeding(self) -> None:
        self._feed, self._why_not = None, _RECOVERING
        if self._feeding:
            self._feeding.cancel()

    def _fail(self, error: Exception) -> None:
        self._stop_feeding()
        if not self._failed.done():
            self._failed.set_exception(error)
