"""Following events as they are committed, outside any group and with no stored offsets."""

import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagabus.errors import BadInput
from sagabus.log.base import TopicPartition
from sagabus.log.reading import read
from sagabus.log.topics import Topics
from sagabus.wire import headers as h
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, Event, is_message, members, spec_of
from sagabus.wire.routing import home_of

logger = logging.getLogger("sagabus")

# A recorded answer that is sent again follows the first within this many events, as a rule.
_REMEMBERED = 50_000


@dataclass(frozen=True)
class Received:
    """An event that `Client.subscribe` yields, with the ids and user headers of its record."""

    event: Any
    process_id: str
    transaction_id: str
    headers: dict[str, str]


@contextlib.asynccontextmanager
async def subscription(
    topics: Topics, events: Any, senders: Sequence[str], stream: str | None, from_start: bool
) -> AsyncIterator[AsyncIterator[Received]]:
    classes = {}
    for cls in members(events):
        if not is_message(cls, Event):
            raise BadInput(f"{cls!r} is not an Event class with a `type=`. Subscribe to one, or to a union of them.")
        spec = spec_of(cls)
        if spec.service == BUILT_IN and not senders:
            raise BadInput(
                f'Every service sends {cls.__name__}. Say whose: `subscribe({cls.__name__}, of="checkout")`.'
            )
        for sender in senders or [spec.service]:
            classes[topics.name(*home_of(spec, sender)), spec.type] = cls
    names = {topic for topic, _ in classes}
    await topics.require(names)
    partitions = [(topic, number) for topic in sorted(names) for number in range(topics.partitions)]
    starts = await (topics.log.starts if from_start else topics.log.ends)(partitions)

    async def received() -> AsyncGenerator[Received]:
        async with contextlib.aclosing(envelopes(topics, starts)) as arriving:
            async for envelope in arriving:
                if (cls := classes.get((envelope.topic, envelope.type))) and stream in (None, envelope.text(h.STREAM)):
                    try:
                        event, process_id = decode(cls, envelope.payload()), envelope.process_id()
                    except BadInput as error:
                        logger.warning("A subscriber passes over the record at %s: %r", envelope.origin(), str(error))
                    else:
                        yield Received(
                            event, process_id, envelope.text(h.TRANSACTION_ID), h.user_headers(envelope.headers)
                        )

    async with contextlib.aclosing(received()) as iterator:
        yield iterator


async def envelopes(topics: Topics, starts: Mapping[TopicPartition, int]) -> AsyncGenerator[Envelope]:
    """Committed records from these offsets on, without those that repeat a recent one's id."""
    older: set[str] = set()
    recent: set[str] = set()
    async with contextlib.aclosing(read(topics.log, starts)) as fetches:
        async for (topic, number), records in fetches:
            for record in records:
                envelope = Envelope.of(topic, number, record)
                if (identity := envelope.identity()) not in recent and identity not in older:
                    if len(recent) >= _REMEMBERED:
                        older, recent = recent, set()
                    recent.add(identity)
                    yield envelope
