"""Topics and offsets on Kafka, and the maker of its readers, writers and members."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from weakref import WeakValueDictionary

from aiokafka.protocol.admin import DescribeConfigsRequest

from sagabus.log.base import TopicInfo, TopicPartition, TopicSpec
from sagabus.log.kafka.access import forbidden
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import Retriable, check
from sagabus.log.kafka.creation import create_topics
from sagabus.log.kafka.fetcher import Fetcher
from sagabus.log.kafka.group import KafkaMembership
from sagabus.log.kafka.offsets import EARLIEST, LATEST, list_offsets
from sagabus.log.kafka.packed import READ_COMMITTED, READ_UNCOMMITTED
from sagabus.log.kafka.reader import KafkaReader
from sagabus.log.kafka.writer import KafkaWriter, RequestLimit
from sagabus.log.safety import MIN_IN_SYNC, UNCLEAN_ELECTION
from sagabus.settings import Settings

_TOPIC_RESOURCE = 2
_DESCRIBED = ["max.message.bytes", "cleanup.policy", MIN_IN_SYNC, UNCLEAN_ELECTION]


class KafkaLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster = Cluster(settings)
        self._directory = self._cluster.directory
        self._request_limit = RequestLimit()
        self._fetchers: WeakValueDictionary[str, Fetcher] = WeakValueDictionary()

    def now(self) -> int:
        return int(time.time() * 1000)

    def unique(self) -> str:
        return secrets.token_hex(12)

    async def partition_counts(self) -> dict[str, int]:
        topics = await self._cluster.retry(partial(self._directory.refresh, None))
        return {name: len(topic.leaders) for name, topic in topics.items()}

    async def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        return await self._cluster.retry(partial(self._describe, topics))

    async def forbidden(self, topics: Collection[str]) -> set[str]:
        return await forbidden(self._cluster, topics)

    async def create(self, topics: Collection[TopicSpec]) -> None:
        await self._cluster.retry(partial(self._create, topics))

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets(partitions, EARLIEST)

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._offsets(partitions, LATEST)

    async def stable_end(self, partition: TopicPartition) -> int:
        return (await self._offsets([partition], LATEST, READ_COMMITTED))[partition]

    async def writer(self, transactional_id: str | None = None) -> KafkaWriter:
        writer = KafkaWriter(self._connections(), transactional_id, self._request_limit)
        try:
            await writer.start()
        except BaseException:
            writer.close()
            raise
        return writer

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = "", pace: float = 0
    ) -> KafkaReader:
        fetcher = Fetcher(self._directory, self._connections, pace)
        return KafkaReader(self._fetchers.setdefault(shared, fetcher) if shared else fetcher, positions, notify)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> KafkaMembership:
        return KafkaMembership(self._settings, group, topic, partitions, notify)

    async def close(self) -> None:
        self._cluster.close()

    def _connections(self) -> Cluster:
        return Cluster(self._settings, directory=self._directory)

    async def _describe(self, names: Collection[str]) -> dict[str, TopicInfo]:
        topics = await self._directory.refresh(names)
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, _DESCRIBED) for name in topics])
        described = {}
        for code, _, _, name, entries in (await self._directory.ask(request)).resources if topics else ():
            check(code, f"the configuration of topic {name}")
            config, topic = {entry[0]: entry[1] for entry in entries}, topics[name]
            described[name] = TopicInfo(
                len(topic.leaders),
                topic.id,
                int(config["max.message.bytes"]),
                config["cleanup.policy"],
                topic.replicas,
                int(config[MIN_IN_SYNC]) if config.get(MIN_IN_SYNC) else None,
                config.get(UNCLEAN_ELECTION) == "true",
                len(self._directory.brokers),
            )
        return described

    async def _create(self, topics: Collection[TopicSpec]) -> None:
        """Repeated as a whole: ZooKeeper says that a topic exists for as long as its deletion is under way."""
        await create_topics(self._cluster, topics)
        names = {topic.name for topic in topics}
        if len(await self._directory.refresh(names)) < len(names):
            raise Retriable("The new topics have not appeared in Kafka's metadata.")

    async def _offsets(
        self, partitions: Collection[TopicPartition], which: int, isolation: int = READ_UNCOMMITTED
    ) -> dict[TopicPartition, int]:
        return await self._cluster.retry(partial(list_offsets, self._cluster, partitions, which, isolation))
