"""Fetching for any number of readers, with one fetch under way at each leader. One's trouble does not stop another."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import OutOfRange
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import Retriable
from sagabus.log.kafka.directory import FRESH_FOR, Directory, Topic
from sagabus.log.kafka.feed import Receiver
from sagabus.log.kafka.fetch import FetchSession
from sagabus.log.kafka.pump import Pump, Route, note_failure

logger = logging.getLogger("sagabus")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_WITNESSES = "witnesses"


class Fetcher:
    def __init__(self, directory: Directory, connections: Callable[[], Cluster], pace: float = 0) -> None:
        self.taken = asyncio.Event()
        self._directory, self._connections, self._pace = directory, connections, pace
        self._readers: Route = {}
        self._topic_ids: dict[str, str] = {}
        self._sessions: dict[int, FetchSession] = {}
        self._fetching: dict[int, tuple[Pump, asyncio.Task[None]]] = {}
        self._reroute = asyncio.Event()
        self._troubled = False
        self._task: asyncio.Task[None] | None = None

    def add(self, reader: Receiver) -> None:
        self._readers = self._readers | {name: [*self._readers.get(name, ()), reader] for name in reader.fetched}
        self._reroute.set()
        self._task = self._task or asyncio.create_task(self._route())

    def remove(self, reader: Receiver) -> None:
        self._readers = _without(self._readers, reader)
        for pump, _ in self._fetching.values():
            pump.drop(reader)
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
        routes = [pump.route() for pump, task in self._fetching.values() if not task.done()]
        served = {(name, reader) for route in routes for name, each in route.items() for reader in each}
        return {name: [reader for reader in each if (name, reader) not in served] for name, each in readers.items()}

    def _follow(self, routes: dict[int, Route]) -> None:
        """A leader whose fetches go well, and whose partitions, readers and epochs are the same, is left alone."""
        epochs = {node: {each: self._directory.leadership(each).epoch for each in routes[node]} for node in routes}
        for node, (pump, task) in list(self._fetching.items()):
            if task.done() or pump.route() != routes.get(node) or self._sessions[node].leader_epochs != epochs[node]:
                task.cancel()
                self._sessions[node].reset()
                del self._fetching[node]
        for node in routes.keys() - self._fetching.keys():
            session = self._sessions.setdefault(node, FetchSession(self._connections(), node))
            session.leader_epochs = epochs[node]
            pump = Pump(session, routes[node], self.taken, self._trouble, self._pace)
            self._fetching[node] = pump, asyncio.create_task(pump.run())

    def _trouble(self, error: Exception, readers: Route, since: float) -> None:
        if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
            self._fail(error, readers)
        else:
            logger.debug("Reading again after: %s", error)
            note_failure(readers, since, error)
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
