"""Reading what a service has not read yet, in an order that keeps each key's."""

import heapq
from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack, aclosing

from sagabus.log.base import Log, Record, TopicPartition
from sagabus.log.reading import read

Span = tuple[int, int]


async def by_time(log: Log, spans: Mapping[TopicPartition, Span]) -> AsyncGenerator[tuple[int, Record]]:
    """The records of one topic's partitions, each with its partition's number.

    Merged by time, because a key has records in two partitions once some were added by hand.
    """
    async with AsyncExitStack() as stack:
        streams = {
            partition[1]: await stack.enter_async_context(aclosing(_within(log, partition, span)))
            for partition, span in spans.items()
        }
        heads: list[tuple[int, int, Record]] = []

        async def advance(number: int) -> None:
            if (record := await anext(streams[number], None)) is not None:
                heapq.heappush(heads, (record.timestamp, number, record))

        for number in streams:
            await advance(number)
        while heads:
            _, number, record = heapq.heappop(heads)
            yield number, record
            await advance(number)


async def _within(log: Log, partition: TopicPartition, span: Span) -> AsyncGenerator[Record]:
    async with aclosing(read(log, {partition: span[0]}, {partition: span[1]})) as fetches:
        async for _, records in fetches:
            for record in records:
                if record.offset < span[1]:
                    yield record
