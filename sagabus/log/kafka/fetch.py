"""Incremental fetches (KIP-227): requests and responses name only the partitions in which something has changed."""

from collections.abc import Mapping
from typing import Any

from aiokafka.protocol.api import Request
from aiokafka.protocol.fetch import FetchRequest_v11

from sagabus.log.base import TopicPartition
from sagabus.log.kafka.cluster import Cluster, by_topic
from sagabus.log.kafka.codes import check
from sagabus.log.kafka.feed import NOWHERE
from sagabus.log.kafka.offsets import READ_COMMITTED

# Bounds the memory that a backlog takes. Kafka returns the first batch whole, even if it is larger.
PARTITION_BYTES = 192 * 1024

_NONE = -1
_OPEN_SESSION, _NO_SESSION = 0, -1
_EPOCHS = 2**31 - 1


class _FetchRequest(Request[FetchRequest_v11]):  # type: ignore[misc]
    API_KEY = 1

    def __init__(self, *fields: Any) -> None:
        self._fields = fields

    def build(self, request_struct_class: type[FetchRequest_v11]) -> FetchRequest_v11:
        return request_struct_class(*self._fields)


class FetchSession:
    """What one broker remembers of our positions. After an error, or a change of leader epoch, it must be reset."""

    def __init__(self, cluster: Cluster, node: int) -> None:
        self._cluster, self._node = cluster, node
        self.leader_epochs: Mapping[TopicPartition, int] = {}
        """A broker that is at another epoch answers with an error, not from a log that may be stale (KIP-320)."""
        self._id = self._epoch = 0
        self.offsets: dict[TopicPartition, int] = {}
        self._moved: dict[TopicPartition, int] = {}
        """What the broker has yet to be told."""

    def reset(self) -> None:
        """The id is kept: the next fetch then frees this session's place on the broker, as it opens another."""
        self._cluster.close()
        self._epoch, self.offsets, self._moved = _OPEN_SESSION, {}, {}

    def move(self, partition: TopicPartition, offset: int) -> None:
        """To `NOWHERE`, to leave the partition out."""
        if self.offsets.get(partition, NOWHERE) != offset:
            self._moved[partition] = self.offsets[partition] = offset
            if offset == NOWHERE:
                del self.offsets[partition]

    async def fetch(self, wait_ms: int) -> Any:
        offsets, epochs = self.offsets, self.leader_epochs
        # A broker has room for only so many sessions, and one partition gains nothing from one.
        epoch = self._epoch if self._id else _OPEN_SESSION if len(offsets) > 1 else _NO_SESSION
        if epoch > _OPEN_SESSION:
            news = self._moved
        else:
            # Each takes its turn at the front, where a batch of any size is returned. In a session, Kafka's job.
            first = next(iter(offsets))
            offsets[first] = offsets.pop(first)
            news = offsets
        self._moved = {}
        moved = by_topic(
            (name[0], (name[1], epochs[name], offset, _NONE, PARTITION_BYTES))
            for name, offset in news.items()
            if offset != NOWHERE
        )
        forgotten = by_topic(name for name, offset in news.items() if offset == NOWHERE)
        most = len(offsets) * PARTITION_BYTES
        request = _FetchRequest(_NONE, wait_ms, 1, most, READ_COMMITTED, self._id, epoch, moved, forgotten, "")
        response = await self._cluster.send(self._node, request)
        check(response.error_code, "a fetch")
        self._id = response.session_id
        self._epoch = self._epoch % _EPOCHS + 1 if self._id else _OPEN_SESSION
        return response
