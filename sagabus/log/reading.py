"""Reading for callers that can simply wait."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence

from sagabus.errors import Unavailable
from sagabus.log.base import Log, Record, TopicPartition

_SMALL_READ_TIMEOUT = 15


async def read(
    log: Log, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int] | None = None
) -> AsyncGenerator[tuple[TopicPartition, Sequence[Record]]]:
    """Committed records from `starts`, for ever or until every position has reached its end.

    It is the position that counts, because a partition may end in a marker or an aborted batch.
    """
    arrived = asyncio.Event()
    reader = log.reader(starts, arrived.set)
    try:
        while ends is None or any(reader.positions[partition] < end for partition, end in ends.items()):
            await arrived.wait()
            arrived.clear()
            for fetched in reader.take():
                yield fetched
    finally:
        reader.close()


async def read_all(log: Log, partitions: Sequence[TopicPartition]) -> list[Record]:
    """Everything in partitions that are known to be small."""
    starts, ends = await log.starts(partitions), await log.ends(partitions)
    try:
        async with asyncio.timeout(_SMALL_READ_TIMEOUT):
            return [record async for _, records in read(log, starts, ends) for record in records]
    except TimeoutError:
        raise Unavailable(f"Topic {partitions[0][0]} could not be read within {_SMALL_READ_TIMEOUT} s.") from None
