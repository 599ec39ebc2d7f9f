"""A set of connections to a cluster, and what is known of who leads what."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.protocol.coordination import FindCoordinatorRequest

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import Fenced, OutOfRange, TopicPartition
from sagabus.log.kafka.connect import connect
from sagabus.log.kafka.metadata import MetadataRequest
from sagabus.settings import Settings

T = TypeVar("T")

REQUEST_TIMEOUT = 10.0
GROUP, TRANSACTION = 0, 1

UNKNOWN_TOPIC, CONCURRENT_TRANSACTIONS = 3, 51
_OUT_OF_RANGE = 1
_FENCED = {47, 90}
NOT_ALLOWED = {29, 30, 31, 53}
# Leaders and coordinators that are moving or loading, and replicas that are catching up.
_PASSING = {UNKNOWN_TOPIC, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 41, CONCURRENT_TRANSACTIONS, 56, 74, 75, 78, 100}


class Passing(Unavailable):
    """The broker answered "not now" or "not me". The same request can safely be sent again."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Declined(Unavailable):
    """The broker said no, and would say so again to the same request."""


@dataclass(frozen=True)
class Topic:
    id: str
    leaders: dict[int, int]
    replicas: int


def check(code: int, what: object) -> None:
    """Raise what a response's error code means to a caller. `what` is the topic, group or id that it concerns."""
    if not code:
        return
    said = f"Kafka answered {errors.for_code(code).__name__} (code {code}) for {what}."
    if code in _PASSING:
        raise Passing(said, code)
    if code in NOT_ALLOWED:
        raise Refused(f"{said} Grant this user the ACLs that docs/security.md lists.")
    raise (Fenced if code in _FENCED else OutOfRange if code == _OUT_OF_RANGE else Declined)(said)


def by_topic(entries: Iterable[tuple[str, T]]) -> list[tuple[str, list[T]]]:
    topics = defaultdict(list)
    for topic, entry in entries:
        topics[topic].append(entry)
    return list(topics.items())


class Cluster:
    """A broker answers one request at a time on a connection, so each reader, writer and member has its own set."""

    def __init__(self, settings: Settings, timeout: float = REQUEST_TIMEOUT) -> None:
        self.brokers: dict[int, tuple[str, int]] = {}
        self._settings = settings
        self._timeout = timeout
        self._topics: dict[str, Topic] = {}
        self._coordinator: int | None = None
        self._connections: dict[tuple[str, int], Any] = {}
        self._connecting: dict[tuple[str, int], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_answered: tuple[str, int] | None = None

    async def send(self, node: int, request: Any) -> Any:
        if node not in self.brokers:
            raise Passing(f"Broker {node} is not in the cluster now.")
        return await self._send_to(self.brokers[node], request)

    async def send_to_any(self, request: Any) -> Any:
        known = [self._last_answered, *self.brokers.values(), *self._settings.addresses]
        problem = None
        for address in dict.fromkeys(filter(None, known)):
            try:
                response = await self._send_to(address, request)
            except Unavailable as error:
                problem = error
            else:
                self._last_answered = address
                return response
        raise Unavailable(
            f"No Kafka broker answers at {self._settings.brokers}. {problem} "
            "Start one with `sagabus broker`, or check SAGABUS_BROKERS and the TLS and SASL settings."
        )

    async def refresh(self, topics: Collection[str] | None) -> dict[str, Topic]:
        """Those of the topics that exist; every topic for None."""
        response = await self.send_to_any(MetadataRequest(topics))
        self.brokers = {node: (host, port) for node, host, port, *_ in response.brokers}
        found = {}
        for code, name, id, _, partitions, *_ in response.topics:
            if code != UNKNOWN_TOPIC:
                check(code, f"topic {name}")
                leaders = {partition: leader for _, partition, leader, *_ in partitions}
                found[name] = Topic("".join(f"{half % 2**64:016x}" for half in id), leaders, len(partitions[0][4]))
        self._topics.update(found)
        return found

    async def by_leader(self, partitions: Collection[TopicPartition]) -> dict[int, list[TopicPartition]]:
        if unknown := {topic for topic, _ in partitions if topic not in self._topics}:
            await self.refresh(unknown)
        nodes = defaultdict(list)
        for partition in partitions:
            topic = self._topics.get(partition[0])
            if topic is None or partition[1] not in topic.leaders:
                raise Passing(f"Kafka has no partition {partition[1]} of topic {partition[0]}.", UNKNOWN_TOPIC)
            nodes[topic.leaders[partition[1]]].append(partition)
        return nodes

    async def coordinator(self, kind: int, key: str) -> int:
        if self._coordinator is None:
            response = await self.send_to_any(FindCoordinatorRequest(key, kind))
            check(response.error_code, f'{"group" if kind == GROUP else "transactional id"} "{key}"')
            self.brokers[response.coordinator_id] = response.host, response.port
            self._coordinator = response.coordinator_id
        return self._coordinator

    async def insist(
        self, attempt: Callable[[], Awaitable[T]], on: type[Unavailable] = Passing, deadline: float = 0
    ) -> T:
        """Try again, with fresh routes, until that time of the loop; by default for as long as one request may take."""
        loop = asyncio.get_running_loop()
        deadline, pause = deadline or loop.time() + self._timeout, 0.001
        while True:
            try:
                return await attempt()
            except on as error:
                if loop.time() > deadline or isinstance(error, Declined | Fenced):
                    raise
                # The markers of the last transaction take about a millisecond; anything else needs a new route.
                if getattr(error, "code", 0) != CONCURRENT_TRANSACTIONS:
                    self.forget_routes()
                    pause = max(pause, 0.02)
            await asyncio.sleep(pause)
            pause = min(1.4 * pause, 0.25)

    def forget_routes(self) -> None:
        self._topics.clear()
        self._coordinator = None

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._connections.clear()

    async def _send_to(self, address: tuple[str, int], request: Any) -> Any:
        connection = self._connections.get(address)
        try:
            if connection is None or not connection.connected():
                connection = await self._connect(address)
            return await connection.send(request)
        except (OSError, errors.KafkaError) as error:  # a TimeoutError is an OSError
            if connection is not None:
                connection.close()
            self.forget_routes()
            if self._last_answered == address:
                self._last_answered = None
            raise Unavailable(f"The connection to {address[0]}:{address[1]} failed: {error!r}.") from None

    async def _connect(self, address: tuple[str, int]) -> Any:
        async with self._connecting[address]:
            connection = self._connections.get(address)
            if connection is None or not connection.connected():
                if connection is not None:
                    connection.close()
                connection = self._connections[address] = await connect(self._settings, *address, self._timeout)
            return connection
