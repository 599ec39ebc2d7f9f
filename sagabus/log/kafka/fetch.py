"""Incremental fetches (KIP-227): requests and responses name only the partitions in which something has changed."""

from collections.abc import Mapping
from typing import Final

from sagabus.log.base import TopicPartition
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import check
from sagabus.log.kafka.feed import NOWHERE
from sagabus.log.kafka.packed import Fetch, Fetched

# Bounds the memory that a backlog takes. Kafka returns the first batch whole, even if it is larger.
PARTITION_BYTES: Final = 192 * 1024

_OPEN_SESSION: Final = 0
_NO_SESSION: Final = -1
_EPOCHS: Final = 0x7FFFFFFF


class FetchSession:
    """What one broker remembers of our positions. After an error, or a change of leader epoch, it must be reset."""

    def __init__(self, cluster: Cluster, node: int) -> None:
        self._cluster, self._node = cluster, node
        self.leader_epochs: Mapping[TopicPartition, int] = {}
        """A broker that is at another epoch answers with an error, not from a log that may be stale (KIP-320)."""
        self._id = self._epoch = 0
        self.offsets: dict[TopicPartition, int] = {}
        self._moved: dict[TopicPartition, int] = {}
        self._forgotten: list[TopicPartition] = []
        """These two are what the broker has yet to be told."""

    def reset(self) -> None:
        """The id is kept: the next fetch then frees this session's place on the broker, as it opens another."""
        self._cluster.close()
        self._epoch, self.offsets, self._moved, self._forgotten = _OPEN_SESSION, {}, {}, []

    def move(self, partition: TopicPartition, offset: int) -> None:
        """To `NOWHERE`, to leave the partition out."""
        if self.offsets.get(partition, NOWHERE) == offset:
            return
        if offset == NOWHERE:
            del self.offsets[partition]
            self._moved.pop(partition, None)
            self._forgotten.append(partition)
        else:
            self._moved[partition] = self.offsets[partition] = offset
            if partition in self._forgotten:
                self._forgotten.remove(partition)

    async def fetch(self, wait_ms: int) -> Fetched:
        offsets, moved, forgotten = self.offsets, self._moved, self._forgotten
        self._moved, self._forgotten = {}, []
        # A broker has room for only so many sessions, and one partition gains nothing from one.
        epoch = self._epoch if self._id else _OPEN_SESSION if len(offsets) > 1 else _NO_SESSION
        if epoch <= _OPEN_SESSION:
            # Each takes its turn at the front, where a batch of any size is returned. In a session, Kafka's job.
            first = next(iter(offsets))
            offsets[first] = offsets.pop(first)
            moved, forgotten = offsets, []
        most = len(offsets) * PARTITION_BYTES, PARTITION_BYTES
        request = Fetch((self._id, epoch), wait_ms, most, moved, self.leader_epochs, forgotten)
        response: Fetched = await self._cluster.send(self._node, request)
        check(response.error_code, "a fetch")
        self._id = response.session
        self._epoch = self._epoch % _EPOCHS + 1 if self._id else _OPEN_SESSION
        return response
