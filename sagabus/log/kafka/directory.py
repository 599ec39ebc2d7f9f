"""Which brokers there are and who leads what, by the newest word of several brokers.

A broker that is cut off from the controller goes on answering from what it last knew, and cannot tell that it does. It
gives itself away only to a client that also asks another: its leader epochs are lower, and the other does not list it.
"""

import random
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sagabus.errors import Unavailable
from sagabus.log.base import TopicPartition
from sagabus.log.kafka.codes import UNKNOWN_TOPIC, Retriable, check
from sagabus.log.kafka.connections import Address, Connections
from sagabus.log.kafka.metadata import MetadataRequest
from sagabus.log.kafka.survey import Survey
from sagabus.settings import Settings

FRESH_FOR = 5.0
"""Less than the 9 s after which Kafka replaces a broker that it does not hear from."""
# In a large cluster the brokers that are asked change, but so slowly that few connections are open.
_ROTATE_EVERY = 60


class Leadership(NamedTuple):
    leader: int
    epoch: int
    in_sync: list[int]


@dataclass(frozen=True)
class Topic:
    id: str
    leaders: dict[int, Leadership]
    replicas: int


class _View:
    """What one broker says."""

    def __init__(self, source: Address, response: Any) -> None:
        self.source, self.cluster, self.controller = source, response.cluster_id, response.controller_id
        self.brokers: dict[int, Address] = {node: (host, port) for node, host, port, *_ in response.brokers}
        self.codes: dict[str, int] = {}
        self.topics: dict[str, Topic] = {}
        for code, name, id, _, partitions, *_ in response.topics:
            if not code and partitions:
                leaders = {n: Leadership(leader, epoch, in_sync) for _, n, leader, epoch, _, in_sync, *_ in partitions}
                self.topics[name] = Topic(
                    "".join(f"{half % 2**64:016x}" for half in id), leaders, len(partitions[0][4])
                )
            elif code != UNKNOWN_TOPIC:
                self.codes[name] = code

    def is_behind(self, topics: dict[str, Topic]) -> bool:
        return any(
            number in other.leaders and leadership.epoch < other.leaders[number].epoch
            for name, topic in self.topics.items()
            if (other := topics.get(name)) and other.id == topic.id
            for number, leadership in topic.leaders.items()
        )

    def is_disowned_by(self, other: _View) -> bool:
        # A bootstrap address may be an alias, which no broker lists.
        return self.source in self.brokers.values() and self.source not in other.brokers.values()


class Directory:
    def __init__(self, settings: Settings, connections: Connections) -> None:
        self.brokers: dict[int, Address] = {}
        self.controller = -1
        self.sole_witness: Address | None = None
        """A broker that lists others, of which none answered. It may be cut off, together with this process."""
        self._bootstrap, self._connections = settings.addresses, connections
        self._survey = Survey(connections, settings.brokers)
        self._turn = random.randrange(2**16)
        self._trusted: list[Address] = []
        self._surveyed = 0.0
        self._topics: dict[str, Topic] = {}
        """The newest that has been seen. It outlasts `doubt`, so that nothing older takes its place."""
        self._confirmed: dict[str, float] = {}

    def doubt(self) -> None:
        """After an error: ask again before the next use."""
        self._confirmed.clear()
        self._trusted = []

    async def refresh(self, names: Collection[str] | None) -> dict[str, Topic]:
        """Those of the topics that exist; every topic for None."""
        views = self._newest(await self._views(MetadataRequest(names)))
        found = _merged(views)
        now = self._surveyed = time.monotonic()
        self._trusted, self.controller = [view.source for view in views], views[0].controller
        self.brokers = {node: address for view in reversed(views) for node, address in view.brokers.items()}
        for name in set(self._topics if names is None else names) - found.keys():
            self._topics.pop(name, None)
            self._confirmed.pop(name, None)
        self._topics |= found
        self._confirmed |= dict.fromkeys(found, now)
        return found

    async def locate(
        self, partitions: Collection[TopicPartition], since: float = 0
    ) -> dict[TopicPartition, Leadership]:
        """What was last confirmed before `since`, on the monotonic clock, is asked for again."""
        confirmed = self._confirmed
        if unsure := {topic for topic, _ in partitions if confirmed.get(topic, -1) < since}:
            await self.refresh(unsure)
        return {partition: self.leadership(partition) for partition in partitions}

    def leadership(self, partition: TopicPartition) -> Leadership:
        name, number = partition
        topic = self._topics.get(name)
        if topic is None or (leadership := topic.leaders.get(number)) is None:
            raise Retriable(f"Kafka has no partition {number} of topic {name}.", UNKNOWN_TOPIC)
        if leadership.leader < 0:
            raise Retriable(f"Partition {number} of topic {name} has no leader. Start the brokers that hold it.")
        return leadership

    def address(self, node: int) -> Address:
        if node not in self.brokers:
            raise Retriable(f"Broker {node} is not in the cluster now.")
        return self.brokers[node]

    async def ask(self, request: Any) -> Any:
        """Any broker that is not known to be out of date."""
        if self._trusted and time.monotonic() < self._surveyed + FRESH_FOR:
            try:
                return await self._connections.send(self._trusted[0], request)
            except Unavailable:
                self.doubt()
        await self.refresh([])
        try:
            return await self._connections.send(self._trusted[0], request)
        except Unavailable as error:
            self.doubt()
            raise Retriable(str(error)) from None

    async def _views(self, request: Any) -> list[_View]:
        views = await self._ask_around(request, self.brokers)
        if not views[0].brokers.keys() <= self.brokers.keys() and len(views[0].brokers) > 1:
            views = await self._ask_around(request, self.brokers | views[0].brokers)
        self.sole_witness = views[0].source if len(views) == 1 and len(views[0].brokers) > 1 else None
        return views

    async def _ask_around(self, request: Any, brokers: dict[int, Address]) -> list[_View]:
        chosen = sorted(brokers.values())
        turn = (self._turn + int(time.monotonic() / _ROTATE_EVERY)) % (len(chosen) or 1)
        chosen = chosen[turn:] + chosen[:turn]
        if len(chosen) < len(self._bootstrap):
            chosen += [address for address in self._bootstrap if address not in chosen]
        views = [_View(*answer) for answer in (await self._survey.ask(request, chosen, self._bootstrap)).items()]
        return [view for view in views if view.cluster == views[0].cluster]

    def _newest(self, views: list[_View]) -> list[_View]:
        known = [self._topics, *(view.topics for view in views)]
        current = [view for view in views if not any(view.is_behind(each) for each in known if each is not view.topics)]
        if not current:
            host, port = views[0].source
            raise Retriable(
                f"The broker at {host}:{port} names leaders that have been replaced, and no broker that knows better "
                "answers. It may be cut off from the controller. If the cluster was restored from a backup, restart "
                "this process."
            )
        return [view for view in current if not any(map(view.is_disowned_by, current))] or current


def _merged(views: list[_View]) -> dict[str, Topic]:
    """A topic or a partition exists as soon as one of them has heard of it."""
    found: dict[str, Topic] = {}
    for view in views:
        for name, code in view.codes.items():
            check(code, f"topic {name}")
        for name, topic in view.topics.items():
            if found.setdefault(name, topic).id != topic.id:
                raise Retriable(f"Topic {name} was deleted and created again, and not every broker has heard of it.")
            if len(topic.leaders) > len(found[name].leaders):
                found[name] = topic
    return found
