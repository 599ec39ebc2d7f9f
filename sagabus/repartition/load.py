"""Writing what was packed into state and forwarded topics that are new and empty."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import aclosing

from sagabus.log.base import TopicPartition
from sagabus.log.topics import Topics
from sagabus.repartition.pack import Packed
from sagabus.repartition.scratch import Scratch
from sagabus.worker import checkpoint
from sagabus.worker.checkpoint import Checkpoint


async def load(
    topics: Topics, scratch: Scratch, start: int, services: Mapping[str, Packed], replaced: Collection[str]
) -> None:
    written: Counter[TopicPartition] = Counter()
    async with aclosing(scratch.cargo(start)) as cargo:
        async for destination, record in cargo:
            await scratch.write(destination, record)
            written[destination] += 1
    await scratch.flush()
    for service, packed in services.items():
        state, forwarded = topics.name(service, "state"), topics.name(service, "forwarded")
        ends = await topics.log.ends([(forwarded, number) for number in range(topics.partitions)])
        for number, first in enumerate(_checkpoints(topics, packed, replaced)):
            first.rows, first.carried = written[state, number], ends[forwarded, number]
            await scratch.write((state, number), (checkpoint.KEY, first.encode(), []))


def _checkpoints(topics: Topics, packed: Packed, replaced: Collection[str]) -> list[Checkpoint]:
    """Each begins where the packing stopped reading. A topic that was replaced is read from its beginning."""
    ids = {topic: id for topic, id in packed.topic_ids.items() if topic not in replaced}
    checkpoints = [
        Checkpoint(
            topics.log.unique(), topics.partitions, topic_ids=ids, clean=packed.clean, suspect_time=packed.suspect_time
        )
        for _ in range(topics.partitions)
    ]
    for key, offset in packed.offsets.items():
        topic, number = key.split()
        if topic not in replaced:
            checkpoints[int(number) % topics.partitions].offsets[key] = offset
    return checkpoints
