"""Topics and offsets on Kafka, and the maker of its readers, writers and members."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from weakref import WeakValueDictionary

from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.offset import OffsetRequest

from sagabus.errors import Refused
from sagabus.log.base import TopicInfo, TopicPartition, TopicSpec
from sagabus.log.kafka.access import forbidden
from sagabus.log.kafka.cluster import NOT_ALLOWED, REQUEST_TIMEOUT, Cluster, Passing, by_topic, check
from sagabus.log.kafka.fetch import READ_COMMITTED
from sagabus.log.kafka.fetcher import Fetcher
from sagabus.log.kafka.group import KafkaMembership
from sagabus.log.kafka.reader import KafkaReader
from sagabus.log.kafka.writer import KafkaWriter
from sagabus.settings import Settings

_TOPIC_RESOURCE = 2
_EXISTS = 36
_INVALID_REQUESTS = {17, 37, 38, 40, 44}
_LATEST, _EARLIEST = -1, -2
_READ_UNCOMMITTED = 0
_REPLICAS = 3


class KafkaLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster = Cluster(settings)
        self._fetchers: WeakValueDictionary[str, Fetcher] = WeakValueDictionary()

    def now(self) -> int:
        return int(time.time() * 1000)

    def unique(self) -> str:
        return secrets.token_hex(12)

    async def partition_counts(self) -> dict[str, int]:
        topics = await self._cluster.insist(partial(self._cluster.refresh, None))
        return {name: len(topic.leaders) for name, topic in topics.items()}

    async def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        return await self._cluster.insist(partial(self._describe, topics))

    async def forbidden(self, topics: Collection[str]) -> set[str]:
        return await forbidden(self._cluster, topics)

    async def create(self, topics: Collection[TopicSpec]) -> None:
        await self._cluster.insist(partial(self._create, topics))
        await self._cluster.insist(partial(self._await_topics, [topic.name for topic in topics]))

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._cluster.insist(partial(self._offsets, partitions, _EARLIEST))

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._cluster.insist(partial(self._offsets, partitions, _LATEST))

    async def stable_end(self, partition: TopicPartition) -> int:
        return (await self._cluster.insist(partial(self._offsets, [partition], _LATEST, READ_COMMITTED)))[partition]

    async def writer(self, transactional_id: str | None = None) -> KafkaWriter:
        writer = KafkaWriter(self._connections(), transactional_id)
        try:
            await writer.start()
        except BaseException:
            writer.close()
            raise
        return writer

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = ""
    ) -> KafkaReader:
        fetcher = Fetcher(self._connections)
        return KafkaReader(self._fetchers.setdefault(shared, fetcher) if shared else fetcher, positions, notify)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> KafkaMembership:
        return KafkaMembership(self._settings, group, topic, partitions, notify)

    async def close(self) -> None:
        self._cluster.close()

    def _connections(self) -> Cluster:
        cluster = Cluster(self._settings)
        cluster.brokers = dict(self._cluster.brokers)
        return cluster

    async def _describe(self, names: Collection[str]) -> dict[str, TopicInfo]:
        topics = await self._cluster.refresh(names)
        request = DescribeConfigsRequest(
            [(_TOPIC_RESOURCE, name, ["max.message.bytes", "cleanup.policy"]) for name in topics]
        )
        described = {}
        for code, _, _, name, entries in (await self._cluster.send_to_any(request)).resources if topics else ():
            check(code, f"the configuration of topic {name}")
            config = {entry[0]: entry[1] for entry in entries}
            topic = topics[name]
            described[name] = TopicInfo(
                len(topic.leaders), topic.id, int(config["max.message.bytes"]), config["cleanup.policy"]
            )
        return described

    async def _create(self, topics: Collection[TopicSpec]) -> None:
        existing = await self._cluster.refresh(None)
        # Other topics show the cluster's size even while a broker is down.
        replicas = min(_REPLICAS, max([len(self._cluster.brokers), *(topic.replicas for topic in existing.values())]))
        safety = {"min.insync.replicas": str(min(2, replicas)), "unclean.leader.election.enable": "false"}
        wanted = [(t.name, t.partitions, replicas, (), list({**safety, **t.config}.items())) for t in topics]
        response = await self._cluster.send_to_any(CreateTopicsRequest(wanted, int(900 * REQUEST_TIMEOUT), False))
        for name, code, message in response.topic_errors:
            if code in _INVALID_REQUESTS:
                raise Refused(f"Kafka will not create topic {name}: {message} Create it as docs/wire.md describes.")
            if code in NOT_ALLOWED:
                raise Refused(
                    f"Topic {name} does not exist, and this user may not create it. "
                    "Have an administrator run `sagabus topics --create MODULE...`."
                )
            if code != _EXISTS:
                check(code, f"creating topic {name}")

    async def _await_topics(self, names: list[str]) -> None:
        if len(await self._cluster.refresh(names)) < len(names):
            raise Passing("The new topics have not appeared in Kafka's metadata.")

    async def _offsets(
        self, partitions: Collection[TopicPartition], which: int, isolation: int = _READ_UNCOMMITTED
    ) -> dict[TopicPartition, int]:
        offsets = {}
        for node, led in (await self._cluster.by_leader(partitions)).items():
            request = OffsetRequest(-1, isolation, by_topic((topic, (number, which)) for topic, number in led))
            for topic, results in (await self._cluster.send(node, request)).topics:
                for number, code, _, offset, *_ in results:
                    check(code, f"topic {topic}")
                    offsets[topic, number] = offset
        return offsets
