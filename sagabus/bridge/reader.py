"""Holding a partition's input back until its sources have mapped it.

The positions pass only what has been given out. So a record whose mapping is in flight, or fails, is still unread to
the commit, to the timers and to the partition's next owner.
"""

import contextlib
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sagabus.bridge.mapper import Call, Mapper
from sagabus.bridge.mappings import Source
from sagabus.bridge.records import Record
from sagabus.errors import BadInput
from sagabus.log import base
from sagabus.log.base import Reader, TopicPartition
from sagabus.wire.envelope import Envelope
from sagabus.wire.headers import UNREADABLE
from sagabus.worker.batch import Batch

# No more is read while this much is held, so the backlog of an outage stays in Kafka.
_MOST_RECORDS = 4000
_MOST_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class _Held:
    partition: TopicPartition
    record: base.Record
    size: int
    call: Call | None


class SourceReader:
    def __init__(
        self,
        reader: Reader,
        batch: Batch,
        mapper: Mapper,
        sources: Mapping[str, Source],
        beginnings: Mapping[str, Mapping[int, int]],
    ) -> None:
        self._reader, self._notify, self._mapper = reader, batch.notify, mapper
        self._sources, self._beginnings = sources, beginnings
        self._forwarded = batch.topics.name(batch.service, "forwarded")
        self._held: deque[deque[_Held]] = deque()
        """Each is of one partition."""
        self._count = self._bytes = 0
        self._given: dict[object, Call] = {}
        self.positions = dict(reader.positions)

    def take(self) -> list[tuple[TopicPartition, Sequence[base.Record]]]:
        while self._count < _MOST_RECORDS and self._bytes < _MOST_BYTES and (taken := self._reader.take()):
            self._held += (deque(self._hold(name, each) for each in records) for name, records in taken if records)
        ready = self._release()
        self._given = {_identity(each.call.envelope): each.call for each in ready if each.call}
        self.positions = self._reader.positions | {
            run[0].partition: run[0].record.offset for run in reversed(self._held)
        }
        if not ready:
            return []
        self._notify()
        return [(ready[0].partition, [each.record for each in ready])]

    def result_for(self, envelope: Envelope) -> object:
        """What the source returned for a record of the last take. Raises `BadInput` if the record is at fault."""
        return self._given[_identity(envelope)].result() if self._is_to_be_mapped(envelope) else None

    def lag(self) -> int:
        return self._reader.lag() + sum(at - self.positions[name] for name, at in self._reader.positions.items())

    def trouble(self) -> str:
        return self._reader.trouble()

    def close(self) -> None:
        self._reader.close()

    def _hold(self, partition: TopicPartition, record: base.Record) -> _Held:
        envelope, call = Envelope.of(*partition, record), None
        if envelope.topic == self._forwarded:  # it may be a source's dead letter that is replayed
            with contextlib.suppress(BadInput):
                envelope.restore_origin()
        if self._is_to_be_mapped(envelope):
            call = Call(self._sources[envelope.topic], Record(envelope.value, envelope.key, envelope.headers), envelope)
            self._mapper.add(call)
        size = len(record.value or b"") + len(record.key or b"")
        size += sum(len(name) + len(value or b"") for name, value in record.headers)
        self._count, self._bytes = self._count + 1, self._bytes + size
        return _Held(partition, record, size, call)

    def _is_to_be_mapped(self, envelope: Envelope) -> bool:
        return (
            envelope.topic in self._sources
            and envelope.offset >= self._beginnings.get(envelope.topic, {}).get(envelope.partition, 0)
            and not (envelope.value is None and envelope.text(UNREADABLE))
        )

    def _release(self) -> list[_Held]:
        ready, run = [], self._held[0] if self._held else deque()
        while run and (run[0].call is None or run[0].call.state != "waiting"):
            ready.append(run.popleft())
        if ready and not run:
            self._held.popleft()
        self._count, self._bytes = self._count - len(ready), self._bytes - sum(each.size for each in ready)
        return ready


def _identity(envelope: Envelope) -> object:
    """With the value, since two replays of one record may differ in it."""
    return envelope.topic, envelope.partition, envelope.offset, envelope.value
