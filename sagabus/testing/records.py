"""Looking at what has been committed to the in-memory log."""

from sagabus.log.memory import MemoryCluster
from sagabus.wire.envelope import Envelope


def committed(cluster: MemoryCluster, *channels: str) -> list[Envelope]:
    """From every topic of these kinds, in the order that they were written."""
    found = [
        (record.serial, Envelope.of(topic, number, record))
        for (topic, number), partition in cluster.partitions.items()
        if topic.rpartition(".")[2] in channels
        for record in partition.committed(0, partition.stable_end())
    ]
    return [envelope for _, envelope in sorted(found, key=lambda pair: pair[0])]
