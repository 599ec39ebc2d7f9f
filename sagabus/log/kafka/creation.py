"""Creating topics with safe settings, on clusters that allow them and on those that decide some for themselves."""

import logging
from collections.abc import Collection

from aiokafka.protocol.admin import CreateTopicsRequest

from sagabus.errors import Refused
from sagabus.log.base import TopicSpec
from sagabus.log.kafka.cluster import REQUEST_TIMEOUT, Cluster
from sagabus.log.kafka.codes import NOT_ALLOWED, check
from sagabus.log.safety import REPLICAS, safe_config

logger = logging.getLogger("sagabus")

_EXISTS = 36
_BAD_CONFIG = {40, 44}
_INVALID = {17, 37, 38, *_BAD_CONFIG}
# Managed clusters refuse these, and say so in no common form, so they are left out in this order. Segments only bound
# a restore. What the cluster chooses for the other two is checked when a service starts.
_DISPENSABLE = (("segment.bytes", "segment.ms"), ("unclean.leader.election.enable",), ("min.insync.replicas",))


async def create_topics(cluster: Cluster, topics: Collection[TopicSpec]) -> None:
    existing = await cluster.directory.refresh(None)
    # Other topics show the cluster's size even while a broker is down.
    replicas = min(REPLICAS, max([len(cluster.directory.brokers), *(each.replicas for each in existing.values())]))
    wanted = {topic.name: (topic.partitions, {**safe_config(replicas), **topic.config}) for topic in topics}
    left_out: set[str] = set()
    objections: dict[str, str] = {}
    for options in (), *_DISPENSABLE:
        left_out.update(options)
        entries = [
            (name, count, replicas, (), [each for each in config.items() if each[0] not in left_out])
            for name, (count, config) in wanted.items()
        ]
        response = await cluster.send_to_controller(CreateTopicsRequest(entries, int(900 * REQUEST_TIMEOUT), False))
        for name, code, message in response.topic_errors:
            if code in _BAD_CONFIG:
                objections[name] = message
                continue
            _check_created(name, code, message)
            if (dropped := left_out & wanted.pop(name)[1].keys()) and not code:
                logger.info(
                    "Topic %s has the cluster's own %s. Kafka said: %s",
                    *(name, ", ".join(sorted(dropped)), objections[name]),
                )
        if not wanted:
            return
    name = min(wanted)
    raise _refused(name, objections[name])


def _check_created(name: str, code: int, message: str) -> None:
    if code in _INVALID:
        raise _refused(name, message)
    if code in NOT_ALLOWED:
        raise Refused(
            f"Topic {name} does not exist, and this user may not create it. "
            "Have an administrator run `sagabus topics --create MODULE...`."
        )
    if code != _EXISTS:
        check(code, f"creating topic {name}")


def _refused(name: str, message: str) -> Refused:
    return Refused(f"Kafka will not create topic {name}: {message} Create it as docs/wire.md describes.")
