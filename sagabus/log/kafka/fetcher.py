"""Fetching for any number of readers, with one fetch under way at each leader. One's trouble does not stop another."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from sagabus.errors import Unavailable
from sagabus.log.base import OutOfRange, TopicPartition
from sagabus.log.kafka.cluster import Cluster, check
from sagabus.log.kafka.fetch import FetchSession

logger = logging.getLogger("sagabus")

# A fetch returns as soon as there is a record, so this only sets the cost of being idle.
_WAIT_MS = 4000
# A fetch cannot be called back, so one that leaves out a full reader must end soon by itself.
_WAIT_WHILE_FULL_MS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Receiver(Protocol):
    fetched: dict[TopicPartition, int]
    room: int

    def receive(self, partition: TopicPartition, end: int, data: bytes, aborted: list[tuple[int, int]]) -> None: ...

    def fail(self, error: Exception) -> None: ...


Route = dict[TopicPartition, Receiver]


class Fetcher:
    def __init__(self, connections: Callable[[], Cluster]) -> None:
        self.taken = asyncio.Event()
        self._connections, self._metadata = connections, connections()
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
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE
        while True:
            self._reroute.clear()
            self._troubled, readers = False, dict(self._readers)
            try:
                self._follow(await self._routes(readers))
            except Exception as error:
                self._trouble(error, readers)
            began = clock()
            await self._reroute.wait()
            if self._troubled:
                pause = _FIRST_PAUSE if clock() > began + _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(pause)

    async def _routes(self, readers: Route) -> dict[int, Route]:
        cluster, names = self._metadata, {topic for topic, _ in readers}
        try:
            topics = await cluster.refresh(names)
            for name in names:
                # A topic that was never seen may be one that this broker has yet to hear of.
                id = topics[name].id if name in topics else None
                if self._topic_ids.get(name, id) != id:
                    raise OutOfRange(f"Topic {name} was deleted while it was being read.")
                if id:
                    self._topic_ids[name] = id
            leaders = await cluster.by_leader(readers)
        finally:
            cluster.close()
        for node in leaders:
            self._sessions.setdefault(node, FetchSession(self._connections(), node)).cluster.brokers = cluster.brokers
        return {node: {partition: readers[partition] for partition in led} for node, led in leaders.items()}

    def _follow(self, routes: dict[int, Route]) -> None:
        """A leader whose fetches go well, and whose partitions are the same, is left alone."""
        for node, (route, task) in list(self._fetching.items()):
            if task.done() or route != routes.get(node):
                task.cancel()
                self._sessions[node].reset()
                del self._fetching[node]
        for node in routes.keys() - self._fetching.keys():
            self._fetching[node] = routes[node], asyncio.create_task(self._fetch(self._sessions[node], routes[node]))

    async def _fetch(self, session: FetchSession, route: Route) -> None:
        try:
            while route:
                # Each takes its turn at the front, where a batch of any size is returned. In a session, Kafka's job.
                first = next(iter(route))
                route[first] = route.pop(first)
                if positions := {name: reader.fetched[name] for name, reader in route.items() if reader.room > 0}:
                    await self._fetch_once(session, route, positions)
                else:
                    self.taken.clear()
                    await self.taken.wait()
        except Exception as error:
            self._trouble(error, route)

    async def _fetch_once(self, session: FetchSession, route: Route, positions: dict[TopicPartition, int]) -> None:
        wait_ms = _WAIT_MS if len(positions) == len(route) else _WAIT_WHILE_FULL_MS
        for topic, results in await session.fetch(positions, wait_ms):
            for number, code, end, _, _, aborted, _, data in results:
                name = topic, number
                try:
                    if code:
                        check(code, f"topic {topic} at offset {positions[name]}")
                    route[name].receive(name, end, data, aborted or [])
                except Exception as error:
                    self._trouble(error, {name: route.pop(name)})

    def _trouble(self, error: Exception, readers: Route) -> None:
        if isinstance(error, OutOfRange) or not isinstance(error, Unavailable):
            for reader in dict.fromkeys(readers.values()):
                reader.fail(error)
                self.remove(reader)
        else:
            logger.debug("Reading again after: %s", error)
            self._troubled = True
            self._reroute.set()
