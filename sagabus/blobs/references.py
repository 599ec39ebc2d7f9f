"""Which blobs a namespace still refers to: in a stored run, a schedule, keyed state, a message or a dead letter."""

import asyncio
import re
from collections.abc import AsyncIterator, Set
from contextlib import aclosing

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import Log, Record, TopicPartition
from sagabus.log.reading import read
from sagabus.log.topics import Topics, channel_of
from sagabus.wire.blob import DIGEST

_DIGEST = re.compile(DIGEST.encode())
_PATIENCE = 60


async def referred_to(topics: Topics, digests: Set[str]) -> set[str]:
    """Those of the digests that any record holds. Of a table, only the rows as they now are count."""
    partitions = await _partitions(topics)
    positions: dict[TopicPartition, int] = {}
    rows: dict[tuple[TopicPartition, bytes | None], set[str]] = {}
    found: set[str] = set()
    # A reference may move from a partition that is still to be read to one that has been. The second round finds it.
    for partition in partitions * 2 if digests else ():
        is_table = channel_of(partition[0]) == "state"
        async for record in _further(topics.log, partition, positions):
            held = _digests_in(record) & digests
            if not is_table:
                found |= held
            elif held:
                rows[partition, record.key] = held
            else:
                rows.pop((partition, record.key), None)
    return found.union(*rows.values())


async def _partitions(topics: Topics) -> list[TopicPartition]:
    """Tables come first: what leaves a table goes on in a message, which stays for days."""
    visible = await topics.log.partition_counts()
    counts = {name: count for name, count in visible.items() if name.startswith(f"{topics.namespace}.")}
    services = [name.split(".")[1] for name in counts if channel_of(name) == "meta"]
    if not services:
        raise Refused(f'No service has run in namespace "{topics.namespace}", so nothing was swept. Check its name.')
    if f"{topics.namespace}.repartition" in counts:
        raise Refused("The namespace is being repartitioned, so nothing was swept. Finish that first.")
    if hidden := [table for service in services if (table := topics.name(service, "state")) not in counts]:
        raise Refused(
            f"Topic {hidden[0]} cannot be seen, so nothing was swept. Let this user read the whole namespace."
        )
    names = sorted(counts, key=lambda name: channel_of(name) != "state")
    return [(name, number) for name in names for number in range(counts[name])]


async def _further(log: Log, partition: TopicPartition, positions: dict[TopicPartition, int]) -> AsyncIterator[Record]:
    """From where the last reading ended, to the present end."""
    start = max((await log.starts([partition]))[partition], positions.get(partition, 0))
    ends = await log.ends([partition])
    positions |= ends
    async with aclosing(read(log, {partition: start}, ends)) as batches:
        while start < ends[partition]:
            try:
                _, records = await asyncio.wait_for(anext(batches), _PATIENCE)
            except StopAsyncIteration:
                return
            except TimeoutError:
                raise Unavailable(
                    f"Topic {partition[0]} gave nothing for {_PATIENCE} s, so nothing was swept."
                ) from None
            for record in records:
                yield record


def _digests_in(record: Record) -> set[str]:
    """A compensation carries the original answer in a header."""
    texts = [record.value, *(value for _, value in record.headers)]
    return {digest.decode() for text in texts if text for digest in _DIGEST.findall(text)}
