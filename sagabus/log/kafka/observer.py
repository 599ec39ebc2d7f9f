"""What Kafka can tell an outsider about consumer groups and their input, without a write."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetFetchRequest

from sagabus.log.base import TopicPartition
from sagabus.log.kafka.cluster import GROUP, Cluster
from sagabus.log.kafka.codes import check
from sagabus.log.kafka.offsets import LATEST, list_offsets
from sagabus.log.kafka.packed import READ_COMMITTED
from sagabus.log.kafka.shares import read_share
from sagabus.settings import Settings


class Group(NamedTuple):
    members: int
    assigned: frozenset[int]
    """Empty during a rebalance."""
    reported: dict[TopicPartition, int]
    """Members report their offsets every few seconds, and when they leave."""


class KafkaObserver:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster = Cluster(settings)
        self._groups: dict[str, Cluster] = {}
        """A cluster remembers one coordinator."""

    async def group(self, name: str) -> Group:
        """One that has never existed is empty."""
        if name not in self._groups:
            self._groups[name] = Cluster(self._settings, directory=self._cluster.directory)
        return await self._groups[name].retry(partial(_describe, self._groups[name], name))

    async def stable_ends(self, topics: Collection[str]) -> dict[TopicPartition, int]:
        """How far each partition can be read, for those of the topics that exist."""
        return await self._cluster.retry(partial(self._stable_ends, topics))

    def close(self) -> None:
        for cluster in self._cluster, *self._groups.values():
            cluster.close()

    async def _stable_ends(self, names: Collection[str]) -> dict[TopicPartition, int]:
        topics = await self._cluster.directory.refresh(names)
        partitions = [(name, number) for name, topic in topics.items() for number in topic.leaders]
        return await list_offsets(self._cluster, partitions, LATEST, READ_COMMITTED)


async def _describe(cluster: Cluster, name: str) -> Group:
    node = await cluster.coordinator(GROUP, name)
    ((code, _, _, _, _, members, *_),) = (await cluster.send(node, DescribeGroupsRequest([name]))).groups
    check(code, f'group "{name}"')
    offsets = await cluster.send(node, OffsetFetchRequest(name, None))
    check(offsets.error_code, f'group "{name}"')
    shares = [read_share(share) for *_, share in members if share]
    return Group(
        len(members),
        frozenset(each for share in shares for each in share.assigned),
        {(topic, number): offset for topic, each in offsets.topics for number, offset, *_ in each if offset >= 0},
    )
