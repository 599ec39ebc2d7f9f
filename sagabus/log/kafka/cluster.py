"""Sending requests to leaders, coordinators and the controller, and again when those have moved."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Final

from aiokafka.protocol.coordination import FindCoordinatorRequest

from sagabus.errors import Unavailable
from sagabus.log.base import Fenced, TopicPartition
from sagabus.log.kafka.codes import CONCURRENT_TRANSACTIONS, Declined, Retriable, check
from sagabus.log.kafka.connections import Asking, Connections
from sagabus.log.kafka.directory import Directory
from sagabus.settings import Settings

REQUEST_TIMEOUT: Final = 10.0
GROUP: Final = 0
TRANSACTION: Final = 1


class Cluster:
    """A broker answers one request at a time on a connection, so each reader, writer and member has its own set.

    Those on one event loop can share a directory, which then uses the connections of the one that made it.
    """

    def __init__(
        self, settings: Settings, timeout: float = REQUEST_TIMEOUT, directory: Directory | None = None
    ) -> None:
        self.connections = Connections(settings, timeout)
        self.directory = directory or Directory(settings, self.connections)
        self._spare = Connections(settings, timeout)
        self._timeout = timeout
        self._coordinator: int | None = None
        self._look_again_at = 0.0

    async def send(self, node: int, request: Any) -> Any:
        try:
            return await self.connections.send(self.directory.address(node), request)
        except Unavailable:
            self.forget_routes()
            raise

    def begin(self, node: int, request: Any) -> Asking:
        return self.connections.keep(asyncio.create_task(self.send(node, request)))

    async def send_to_controller(self, request: Any) -> Any:
        """With ZooKeeper no other broker changes topics. With KRaft, Kafka names one that passes the request on."""
        await self.directory.refresh([])
        if self.directory.controller < 0:
            raise Retriable("The cluster has no controller now.")
        return await self.send(self.directory.controller, request)

    async def send_to_transactions(self, id: str, request: Any) -> Any:
        """To the id's coordinator. A quota on bytes that mutes the connection must not keep a transaction open."""
        node = self._coordinator
        address = self.directory.address(await self.coordinator(TRANSACTION, id) if node is None else node)
        try:
            return await (self._spare if self.connections.is_muted(address) else self.connections).send(
                address, request
            )
        except Unavailable:
            self.forget_routes()
            raise

    async def by_leader(self, partitions: Collection[TopicPartition]) -> dict[int, list[TopicPartition]]:
        nodes: dict[int, list[TopicPartition]] = {}
        for partition, leadership in (await self.directory.locate(partitions)).items():
            nodes.setdefault(leadership.leader, []).append(partition)
        return nodes

    async def coordinator(self, kind: int, key: str) -> int:
        if self._coordinator is None:
            return await self._find_coordinator(kind, key)
        if kind == GROUP and time.monotonic() > self._look_again_at:
            # A deposed coordinator cannot commit, but it accepts heartbeats for ever. They do not wait for this.
            self._look_again_at = time.monotonic() + self._timeout
            self.connections.keep(asyncio.create_task(self._look_again(key)))
        return self._coordinator

    async def retry[T](
        self, attempt: Callable[[], Awaitable[T]], on: type[Unavailable] = Retriable, deadline: float = 0
    ) -> T:
        """Try again, with fresh routes, until that monotonic time; by default for as long as one request may take."""
        deadline, pause = deadline or time.monotonic() + self._timeout, 0.001
        while True:
            try:
                return await attempt()
            except on as error:
                # The markers of the last transaction take about a millisecond; anything else needs a new route.
                if getattr(error, "code", 0) != CONCURRENT_TRANSACTIONS:
                    self.forget_routes()
                    pause = max(pause, 0.02)
                if time.monotonic() > deadline or isinstance(error, Declined | Fenced):
                    raise
            await asyncio.sleep(pause)
            pause = min(1.4 * pause, 0.25)

    def forget_routes(self) -> None:
        self.directory.doubt()
        self._coordinator = None

    def close(self) -> None:
        self.connections.close()
        self._spare.close()

    async def _look_again(self, group: str) -> None:
        await self.directory.refresh([])
        await self._find_coordinator(GROUP, group)

    async def _find_coordinator(self, kind: int, key: str) -> int:
        response = await self.directory.ask(FindCoordinatorRequest(key, kind))
        check(response.error_code, f'{"group" if kind == GROUP else "transactional id"} "{key}"')
        node: int = response.coordinator_id
        self.directory.brokers[node] = response.host, response.port
        self._coordinator, self._look_again_at = node, time.monotonic() + self._timeout
        return node
