"""Fetch after fetch from one leader, for as long as its partitions and their readers stay the same."""

import asyncio
import time
from collections.abc import Callable

from sagabus.log.base import TopicPartition
from sagabus.log.kafka.codes import Retriable, check
from sagabus.log.kafka.feed import NOWHERE, SHORT_WAIT_MS, WAIT_MS, Feed, Receiver
from sagabus.log.kafka.fetch import FetchSession
from sagabus.log.kafka.packed import FetchedPartition

Route = dict[TopicPartition, list[Receiver]]


class Pump:
    def __init__(
        self,
        session: FetchSession,
        route: Route,
        taken: asyncio.Event,
        trouble: Callable[[Exception, Route, float], None],
        pace: float,
    ) -> None:
        """`trouble` is given an error, the readers that it concerns, and when the attempt began."""
        self._session, self._taken, self._trouble, self._pace = session, taken, trouble, pace
        self._feeds = {partition: Feed(partition, readers) for partition, readers in route.items()}
        self._unsettled = dict(self._feeds)
        """The others have all of their readers waiting at one offset, and cost nothing until a response names them."""

    def route(self) -> Route:
        return {partition: feed.readers for partition, feed in self._feeds.items() if feed.readers}

    def drop(self, reader: Receiver) -> None:
        for partition in reader.fetched:
            if (feed := self._feeds.get(partition)) is not None:
                feed.readers = [each for each in feed.readers if each is not reader]

    async def run(self) -> None:
        """Until a fetch fails as a whole."""
        recovering = any(name in reader.health.failing for name, each in self.route().items() for reader in each)
        while True:
            wait_ms = self._aim(SHORT_WAIT_MS if recovering else WAIT_MS)
            if not self._session.offsets:
                self._taken.clear()
                await self._taken.wait()
                continue
            began = time.monotonic()
            try:
                response = await self._session.fetch(wait_ms)
            except Exception as error:
                self._trouble(error, self.route(), began)
                return
            for result in response.results:
                self._deliver(result)
            if response.throttle_time_ms and not response.results:
                recovering = True
                note_failure(self.route(), began, "This client is over its quota, and gets nothing. Raise the quota.")
            elif recovering:
                recovering = False
                self._note_recovery()
            if self._pace and response.results and not any(feed.is_behind for feed in self._feeds.values()):
                await asyncio.sleep(self._pace)

    def _aim(self, wait_ms: int) -> int:
        for feed in list(self._unsettled.values()):
            if (patience := feed.aim()) == WAIT_MS:
                del self._unsettled[feed.partition]
            wait_ms = min(wait_ms, patience)
            self._session.move(feed.partition, feed.offset)
        return wait_ms

    def _deliver(self, result: FetchedPartition) -> None:
        feed = self._feeds.get(result.partition)
        if feed is None or feed.offset == NOWHERE:
            return
        self._unsettled[feed.partition] = feed
        try:
            if result.code:
                check(result.code, f"topic {feed.partition[0]} at offset {feed.offset}")
            feed.deliver(result)
        except Exception as error:
            concerned = feed.readers if isinstance(error, Retriable) else feed.at_offset()
            feed.readers = [reader for reader in feed.readers if reader not in concerned]
            self._trouble(error, {feed.partition: concerned}, time.monotonic())

    def _note_recovery(self) -> None:
        for partition, feed in self._feeds.items():
            for reader in feed.readers:
                reader.health.worked(partition)


def note_failure(readers: Route, since: float, cause: object) -> None:
    for (topic, number), each in readers.items():
        for reader in each:
            reader.health.failed((topic, number), since, f"Partition {number} of {topic} cannot be fetched. {cause}")
