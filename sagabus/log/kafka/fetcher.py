"""Fetching for any number of readers, with one fetch under way at each leader. One's trouble does not stop another."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from sagabus.errors import Unavailable
from sagabus.log.base import OutOfRange, TopicPartition
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import Retriable, check
from sagabus.log.kafka.directory import FRESH_FOR, Directory
from sagabus.log.kafka.fetch import FetchSession
from sagabus.log.kafka.health import Health

logger = logging.getLogger("sagabus")

# A fetch returns as soon as there is a record, so this only sets the cost of being idle.
_WAIT_MS = 4000
# A fetch cannot be called back, so one that leaves out a full reader must end soon by itself.
_SHORT_WAIT_MS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_WITNESSES = "witnesses"


class Receiver(Protocol):
    fetched: dict[TopicPartition, int]
    room: int
    health: Health

    def receive(self, partition: TopicPartition, end: int, data: bytes, aborted: list[tuple[int, int]]) -> None: ...

    def fail(self, error: Exception) -> None: ...


Route = dict[TopicPartition, Receiver]


class Fetcher:
    def __init__(self, directory: Directory, connections: Callable[[], Cluster]) -> None:
        self.taken = asyncio.Event()
        self._directory, self._connections = directory, connections
        self._readers: Route = {}
        self._topic_ids: dict[str, str] = {}
        self._sessions: dict[int, FetchSession] = {}
        self._fetching: dict[int, tuple[Route, asyncio.Task[None]]] = {}
        self._reroute = asyncio.Event()
        self._troubled = False
        self._task: asyncio.Task[None] | None = None

    def add(self, reader: Receiver) -> None:
        self._readers |= dict.fromkeys(reader.fetched, reader)
        self._reroute.set()
        self._task = self._task or asyncio.create_task(self._route())

    def remove(self, reader: Receiver) -> None:
        self._readers = {partition: each for partition, each in self._readers.items() if each is not reader}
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
            self._troubled, readers, began = False, dict(self._readers), time.monotonic()
            try:
                self._follow(await self._routes(readers))
            except Unavailable as error:
                self._trouble(error, readers if isinstance(error, OutOfRange) else self._unserved(readers), began)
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
        names = {topic for topic, _ in readers}
        topics = await self._directory.refresh(names)
        for name in names:
            # A topic that was never seen may be one that these brokers have yet to hear of.
            id = topics[name].id if name in topics else None
            if self._topic_ids.get(name, id) != id:
                raise OutOfRange(f"Topic {name} was deleted while it was being read.")
            if id:
                self._topic_ids[name] = id
        self._note_witnesses()
        routes: dict[int, Route] = defaultdict(dict)
        for partition, reader in readers.items():
            try:
                routes[self._directory.leadership(partition).leader][partition] = reader
            except Retriable as error:
                self._trouble(error, {partition: reader}, time.monotonic())
        return routes

    def _note_witnesses(self) -> None:
        """Fetches from a broker that is cut off together with this process go well, and bring nothing."""
        for reader in set(self._readers.values()):
            if sole := self._directory.sole_witness:
                cause = (
                    f"Only the broker at {sole[0]}:{sole[1]} answers, and it still counts on others, so it may be cut "
                    "off from its cluster and have no new records. Check the other brokers, and the network to them."
                )
                reader.health.failed(_WITNESSES, time.monotonic(), cause)
            else:
                reader.health.worked(_WITNESSES)

    def _unserved(self, readers: Route) -> Route:
        served = {partition for route, task in self._fetching.values() if not task.done() for partition in route}
        return {partition: reader for partition, reader in readers.items() if partition not in served}

    def _follow(self, routes: dict[int, Route]) -> None:
        """A leader whose fetches go well, and whose partitions and their epochs are the same, is left alone."""
        epochs = {node: {each: self._directory.leadership(each).epoch for each in routes[node]} for node in routes}
        for node, (route, task) in list(self._fetching.items()):
            if task.done() or route != routes.get(node) or self._sessions[node].leader_epochs != epochs[node]:
                task.cancel()
                self._sessions[node].reset()
                del self._fetching[node]
        for node in routes.keys() - self._fetching.keys():
            session = self._sessions.setdefault(node, FetchSession(self._connections(), node))
            session.leader_epochs = epochs[node]
            self._fetching[node] = routes[node], asyncio.create_task(self._fetch(session, routes[node]))

    async def _fetch(self, session: FetchSession, route: Route) -> None:
        recovering = any(partition in reader.health.failing for partition, reader in route.items())
        while route:
            # Each takes its turn at the front, where a batch of any size is returned. In a session, Kafka's job.
            first = next(iter(route))
            route[first] = route.pop(first)
            positions = {name: reader.fetched[name] for name, reader in route.items() if reader.room > 0}
            if not positions:
                self.taken.clear()
                await self.taken.wait()
                continue
            wait_ms = _WAIT_MS if len(positions) == len(route) and not recovering else _SHORT_WAIT_MS
            began = time.monotonic()
            try:
                response = await session.fetch(positions, wait_ms)
            except Exception as error:
                return self._trouble(error, route, began)
            self._deliver(response.topics, route, positions)
            if response.throttle_time_ms and not response.topics:
                recovering = True
                _note_failure(route, began, "This client is over its quota, and gets nothing. Raise the quota.")
            elif recovering:
                recovering = False
                for partition, reader in route.items():
                    reader.health.worked(partition)

    def _deliver(self, topics: Any, route: Route, positions: dict[TopicPartition, int]) -> None:
        for topic, results in topics:
            for number, code, end, _, _, aborted, _, data in results:
                if (name := (topic, number)) in route:
                    try:
                        if code:
                            check(code, f"topic {topic} at offset {positions[name]}")
                        route[name].receive(name, end, data, aborted or [])
                    except Exception as error:
                        self._trouble(error, {name: route.pop(name)}, time.monotonic())

    def _trouble(self, error: Exception, readers: Route, since: float) -> None:
        if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
            for reader in dict.fromkeys(readers.values()):
                reader.fail(error)
                self.remove(reader)
        else:
            logger.debug("Reading again after: %s", error)
            _note_failure(readers, since, error)
            self._troubled = True
            self._reroute.set()


def _note_failure(readers: Route, since: float, cause: object) -> None:
    for (topic, number), reader in readers.items():
        reader.health.failed((topic, number), since, f"Partition {number} of {topic} cannot be fetched. {cause}")
