"""Fetching for any number of readers, with one fetch under way at each leader. One's trouble does not stop another."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import OutOfRange, TopicPartition
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import Retriable, check
from sagabus.log.kafka.directory import FRESH_FOR, Directory, Topic
from sagabus.log.kafka.feed import NOWHERE, SHORT_WAIT_MS, WAIT_MS, Feed, Receiver
from sagabus.log.kafka.fetch import FetchSession

logger = logging.getLogger("sagabus")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_WITNESSES = "witnesses"

Route = dict[TopicPartition, list[Receiver]]
Feeds = dict[TopicPartition, Feed]


class Fetcher:
    def __init__(self, directory: Directory, connections: Callable[[], Cluster]) -> None:
        self.taken = asyncio.Event()
        self._directory, self._connections = directory, connections
        self._readers: Route = {}
        self._topic_ids: dict[str, str] = {}
        self._sessions: dict[int, FetchSession] = {}
        self._fetching: dict[int, tuple[Feeds, asyncio.Task[None]]] = {}
        self._reroute = asyncio.Event()
        self._troubled = False
        self._task: asyncio.Task[None] | None = None

    def add(self, reader: Receiver) -> None:
        self._readers = self._readers | {name: [*self._readers.get(name, ()), reader] for name in reader.fetched}
        self._reroute.set()
        self._task = self._task or asyncio.create_task(self._route())

    def remove(self, reader: Receiver) -> None:
        self._readers = _without(self._readers, reader)
        for feeds, _ in self._fetching.values():
            for partition in reader.fetched.keys() & feeds.keys():
                feeds[partition].readers = [each for each in feeds[partition].readers if each is not reader]
        self._topic_ids = {topic: self._topic_ids[topic] for topic, _ in self._readers if topic in self._topic_ids}
        self._reroute.set()
        if self._task and not self._readers:
            self._task.cancel()
            self._task = None
            self._follow({})

    async def _route(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._reroute.clear()
            self._troubled, readers, began = False, self._readers, time.monotonic()
            try:
                self._follow(await self._routes(readers))
            except Unavailable as error:
                self._trouble(error, self._unserved(readers), began)
            except Exception as error:
                self._trouble(error, readers, began)
            began = time.monotonic()
            # A deposed leader gives no error, only no more records, so the leaders are looked up now and then.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(FRESH_FOR):
                    await self._reroute.wait()
            if self._troubled:
                was_calm = time.monotonic() > began + _LONGEST_PAUSE
                pause = _FIRST_PAUSE if was_calm else min(2 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(pause)

    async def _routes(self, readers: Route) -> dict[int, Route]:
        topics = await self._look_up(readers)
        for name in {topic for topic, _ in readers}:
            # A topic that was never seen may be one that these brokers have yet to hear of.
            id = topics[name].id if name in topics else None
            if self._topic_ids.get(name, id) != id:
                del self._topic_ids[name]
                self._fail(OutOfRange(f"Topic {name} was deleted while it was being read."), _of(self._readers, name))
            elif id and _of(self._readers, name):
                self._topic_ids[name] = id
        self._note_witnesses()
        routes: dict[int, Route] = defaultdict(dict)
        # Readers may have gone meanwhile. One that has come to another partition waits for the next look.
        for partition in [each for each in readers if each in self._readers]:
            try:
                routes[self._directory.leadership(partition).leader][partition] = self._readers[partition]
            except Retriable as error:
                self._trouble(error, {partition: self._readers[partition]}, time.monotonic())
        return routes

    async def _look_up(self, readers: Route) -> dict[str, Topic]:
        """A topic that this user may not see fails its own readers, and no others."""
        names = {topic for topic, _ in readers}
        try:
            return await self._directory.refresh(names)
        except Refused as error:
            if len(names) == 1:
                self._fail(error, readers)
                return {}
        topics: dict[str, Topic] = {}
        for name in names:
            topics |= await self._look_up(_of(readers, name))
        return topics

    def _note_witnesses(self) -> None:
        """Fetches from a broker that is cut off together with this process go well, and bring nothing."""
        for reader in _each(self._readers):
            if sole := self._directory.sole_witness:
                cause = (
                    f"Only the broker at {sole[0]}:{sole[1]} answers, and it still counts on others, so it may be cut "
                    "off from its cluster and have no new records. Check the other brokers, and the network to them."
                )
                reader.health.failed(_WITNESSES, time.monotonic(), cause)
            else:
                reader.health.worked(_WITNESSES)

    def _unserved(self, readers: Route) -> Route:
        served = {
            (partition, reader)
            for feeds, task in self._fetching.values()
            if not task.done()
            for partition, feed in feeds.items()
            for reader in feed.readers
        }
        return {name: [reader for reader in each if (name, reader) not in served] for name, each in readers.items()}

    def _follow(self, routes: dict[int, Route]) -> None:
        """A leader whose fetches go well, and whose partitions, readers and epochs are the same, is left alone."""
        epochs = {node: {each: self._directory.leadership(each).epoch for each in routes[node]} for node in routes}
        for node, (feeds, task) in list(self._fetching.items()):
            if (
                task.done()
                or _route_of(feeds) != routes.get(node)
                or self._sessions[node].leader_epochs != epochs[node]
            ):
                task.cancel()
                self._sessions[node].reset()
                del self._fetching[node]
        for node in routes.keys() - self._fetching.keys():
            session = self._sessions.setdefault(node, FetchSession(self._connections(), node))
            session.leader_epochs = epochs[node]
            feeds = {partition: Feed(partition, readers) for partition, readers in routes[node].items()}
            self._fetching[node] = feeds, asyncio.create_task(self._fetch(session, feeds))

    async def _fetch(self, session: FetchSession, feeds: Feeds) -> None:
        recovering = any(name in reader.health.failing for name, feed in feeds.items() for reader in feed.readers)
        # A feed whose readers all wait at one offset costs nothing until a response names it.
        unsettled = dict(feeds)
        while True:
            wait_ms = SHORT_WAIT_MS if recovering else WAIT_MS
            for partition, feed in list(unsettled.items()):
                if (patience := feed.aim()) == WAIT_MS:
                    del unsettled[partition]
                wait_ms = min(wait_ms, patience)
                session.move(partition, feed.offset)
            if not session.offsets:
                self.taken.clear()
                await self.taken.wait()
                continue
            began = time.monotonic()
            try:
                response = await session.fetch(wait_ms)
            except Exception as error:
                return self._trouble(error, _route_of(feeds), began)
            self._deliver(response.topics, feeds, unsettled)
            if response.throttle_time_ms and not response.topics:
                recovering = True
                cause = "This client is over its quota, and gets nothing. Raise the quota."
                _note_failure(_route_of(feeds), began, cause)
            elif recovering:
                recovering = False
                for partition, feed in feeds.items():
                    for reader in feed.readers:
                        reader.health.worked(partition)

    def _deliver(self, topics: Any, feeds: Feeds, unsettled: Feeds) -> None:
        for topic, results in topics:
            for number, code, end, _, _, aborted, _, data in results:
                if (feed := feeds.get(name := (topic, number))) is None or feed.offset == NOWHERE:
                    continue
                unsettled[name] = feed
                try:
                    if code:
                        check(code, f"topic {topic} at offset {feed.offset}")
                    feed.deliver(end, data or b"", aborted or [])
                except Exception as error:
                    concerned = feed.readers if isinstance(error, Retriable) else feed.at_offset()
                    feed.readers = [reader for reader in feed.readers if reader not in concerned]
                    self._trouble(error, {name: concerned}, time.monotonic())

    def _trouble(self, error: Exception, readers: Route, since: float) -> None:
        if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
            self._fail(error, readers)
        else:
            logger.debug("Reading again after: %s", error)
            _note_failure(readers, since, error)
            self._troubled = True
            self._reroute.set()

    def _fail(self, error: Exception, readers: Route) -> None:
        for reader in _each(readers):
            reader.fail(error)
            self.remove(reader)


def _each(readers: Route) -> list[Receiver]:
    return list(dict.fromkeys([reader for each in readers.values() for reader in each]))


def _of(readers: Route, topic: str) -> Route:
    return {partition: each for partition, each in readers.items() if partition[0] == topic}


def _without(readers: Route, gone: Receiver) -> Route:
    left = {partition: [reader for reader in each if reader is not gone] for partition, each in readers.items()}
    return {partition: each for partition, each in left.items() if each}


def _route_of(feeds: Feeds) -> Route:
    return {partition: feed.readers for partition, feed in feeds.items() if feed.readers}


def _note_failure(readers: Route, since: float, cause: object) -> None:
    for (topic, number), each in readers.items():
        for reader in each:
            reader.health.failed((topic, number), since, f"Partition {number} of {topic} cannot be fetched. {cause}")
