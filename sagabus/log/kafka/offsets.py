"""Where partitions begin and end, by a leader that is shown to be the leader still.

A leader epoch alone (KIP-320) protects only a client that has heard of the newer one. So the question also goes to the
other in-sync replicas. They give no offset, but one that knows of a later epoch says so.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.offset import OffsetResponse_v5
from aiokafka.protocol.types import Array, Int8, Int32, Int64, Schema, String

from sagabus.errors import SagabusError
from sagabus.log.base import TopicPartition
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import OLD_LEADER_EPOCH, Retriable, check
from sagabus.log.kafka.connections import outcome
from sagabus.log.kafka.directory import FRESH_FOR, Leadership
from sagabus.log.kafka.packed import by_topic

LATEST, EARLIEST = -1, -2
_CLIENT = -1


class _Request(RequestStruct):  # type: ignore[misc]
    """aiokafka's own gives the epoch 64 bits."""

    API_KEY = 2
    API_VERSION = 5
    RESPONSE_TYPE = OffsetResponse_v5
    _PARTITIONS = Array(("partition", Int32), ("leader_epoch", Int32), ("timestamp", Int64))
    SCHEMA = Schema(
        ("replica", Int32),
        ("isolation", Int8),
        ("topics", Array(("topic", String("utf-8")), ("partitions", _PARTITIONS))),
    )


class _ListOffsets(Request[_Request]):  # type: ignore[misc]
    API_KEY = 2

    def __init__(self, isolation: int, topics: Any) -> None:
        self._fields = _CLIENT, isolation, topics

    def build(self, request_struct_class: type[_Request]) -> _Request:
        return request_struct_class(*self._fields)


async def list_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], which: int, isolation: int
) -> dict[TopicPartition, int]:
    places = await cluster.directory.locate(partitions, since=max(0, time.monotonic() - FRESH_FOR))
    questions = defaultdict(list)
    for (topic, number), place in places.items():
        for node in {place.leader, *place.in_sync}:
            questions[node].append((topic, (number, place.epoch, which)))
    asked = {cluster.begin(node, _ListOffsets(isolation, by_topic(each))): node for node, each in questions.items()}
    offsets, heard, silence = {}, Counter[TopicPartition](), ""
    while unsure := [name for name, place in places.items() if name not in offsets or heard[name] < _quorum(place)]:
        if not asked:
            topic, number = unsure[0]
            raise Retriable(
                f"Broker {places[topic, number].leader} says that it leads partition {number} of topic {topic}, but "
                f"too few of its in-sync replicas answer to confirm that. {silence}"
            )
        for task in (await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED))[0]:
            node, response = asked.pop(task), outcome(task)
            if isinstance(response, SagabusError):
                if any(place.leader == node for place in places.values()):
                    raise response
                silence = str(response)
                continue
            for topic, results in response.topics:
                for number, code, _, offset, _ in results:
                    heard[topic, number] += 1
                    if places[topic, number].leader == node or code == OLD_LEADER_EPOCH:
                        check(code, f"topic {topic}")
                        offsets[topic, number] = offset
    return offsets


def _quorum(place: Leadership) -> int:
    """One of three or more may be silent: with min.insync.replicas=2, it cannot have taken a write by itself.

    One of two may not. If it has only died, the wait ends when the controller takes it out of sync.
    """
    count = len(place.in_sync)
    return count - 1 if count > 2 else count
