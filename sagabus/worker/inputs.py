"""Where a partition's inputs are taken up again, and which of their records an earlier owner may have begun."""

import logging

from sagabus.log.base import TopicPartition
from sagabus.log.meta import Meta
from sagabus.log.topics import Topics
from sagabus.worker.checkpoint import Checkpoint, offset_key
from sagabus.worker.pins import check_count, pinned, recreated

logger = logging.getLogger("sagabus")


async def resume(
    topics: Topics, meta: Meta, service: str, inputs: list[TopicPartition], checkpoint: Checkpoint
) -> tuple[dict[TopicPartition, int], int]:
    """The positions to read from, and the count of offsets that were lost. Updates the checkpoint."""
    check_count(topics, service, checkpoint.partitions)
    for topic in {topic for topic, _ in inputs}:
        _check_id(topics, meta, service, topic, checkpoint)
    starts, ends = await topics.log.starts(inputs), await topics.log.ends(inputs)
    positions, lost = {}, 0
    for partition in inputs:
        start, end, key = starts[partition], ends[partition], offset_key(partition)
        stored = checkpoint.offsets.get(key, start)
        position = positions[partition] = min(max(stored, start), end)
        if position != stored:
            lost += abs(position - stored)
            logger.error(
                'INPUT LOST: "%s" had read partition %d of %s up to offset %d, but it now holds only %d to %d. '
                "Trackers send unanswered commands again; starts and signals among the lost records must be sent "
                "again by their senders. Raise the topic's retention above your longest outage.",
                *(service, partition[1], partition[0], stored, start, end),
            )
        if not checkpoint.clean:
            checkpoint.suspect_offsets[key] = end
        if checkpoint.suspect_offsets.get(key, 0) <= position:
            checkpoint.suspect_offsets.pop(key, None)
    if not checkpoint.clean:
        checkpoint.suspect_time = topics.log.now()
    return positions, lost


def _check_id(topics: Topics, meta: Meta, service: str, topic: str, checkpoint: Checkpoint) -> None:
    id = topics.known[topic].id
    if checkpoint.topic_ids.setdefault(topic, id) != id:
        if not pinned(meta)[topic]["adopted"]:
            raise recreated(service, topic)
        checkpoint.topic_ids[topic] = id
        for offsets in checkpoint.offsets, checkpoint.suspect_offsets:
            for key in [key for key in offsets if key.startswith(f"{topic} ")]:
                del offsets[key]
