"""The topics of the in-memory log, and what has been committed to them."""

from collections.abc import Collection, Iterable

from sagabus.log.base import Log, TopicSpec
from sagabus.log.memory import MemoryCluster
from sagabus.wire.envelope import Envelope
from sagabus.worker.service import Service


async def create_foreign(log: Log, services: Iterable[Service], partitions: int) -> None:
    """The topics of bridges, which in production belong to others. One that a test has made stays as it is."""
    names = sorted({name for each in services for name in (*each.foreign_reads, *each.foreign_writes)})
    await log.create([TopicSpec(name, partitions, {}) for name in names])


def committed(cluster: MemoryCluster, *channels: str) -> list[Envelope]:
    """From every topic of these kinds, in the order that they were written."""
    return written(cluster, {topic for topic in cluster.topics if topic.rpartition(".")[2] in channels})


def written(cluster: MemoryCluster, topics: Collection[str]) -> list[Envelope]:
    found = [
        (record.serial, Envelope.of(topic, number, record))
        for (topic, number), partition in cluster.partitions.items()
        if topic in topics
        for record in partition.committed(0, partition.stable_end())
    ]
    return [envelope for _, envelope in sorted(found, key=lambda pair: pair[0])]
