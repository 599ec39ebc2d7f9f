"""Mapping a partition's records. A command and its reply meet in the partition of their reference."""

from collections.abc import Mapping

from sagabus.bridge.courier import Courier
from sagabus.bridge.mapper import Mapper
from sagabus.bridge.mappings import Sink, Source
from sagabus.bridge.outcomes import Outcomes
from sagabus.bridge.packer import Packer
from sagabus.bridge.parcels import Parcel, Parcels
from sagabus.bridge.reader import SourceReader
from sagabus.bridge.records import Mapped
from sagabus.bridge.transactions import Asked, Transactions
from sagabus.errors import BadInput
from sagabus.log.base import Reader
from sagabus.participant.refusals import refuse
from sagabus.wire import headers as h
from sagabus.wire.builtin import NO_HANDLER
from sagabus.wire.codec import decode, encode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Message, service_of, spec_of
from sagabus.wire.routing import check_key, digest, home_of, routing_key
from sagabus.worker.batch import Batch
from sagabus.worker.service import Processor


class BridgeProcessor(Processor):
    def __init__(
        self,
        batch: Batch,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        retention: int,
        beginnings: Mapping[str, Mapping[int, int]],
    ) -> None:
        self._batch, self._sources, self._sinks, self._beginnings = batch, sources, sinks, beginnings
        self._transactions = Transactions(batch, retention)
        self._parcels = Parcels(batch.table)
        self._outcomes = Outcomes(batch, self._parcels, self._transactions)
        self._courier = Courier(batch, self._parcels, self._outcomes)
        self._packer = Packer(batch, sinks, self._parcels, self._outcomes, self._courier)
        self._source_mapper = Mapper(batch, batch.notify)
        self._answers = {answer for sink in sinks.values() for answer in sink.answers}
        # A bridge does not read this topic, so as an origin it tells a mapped record from a raw one.
        self._mapped = batch.topics.name(batch.service, "events")

    def read_through(self, reader: Reader) -> Reader:
        self._reader = SourceReader(reader, self._batch, self._source_mapper, self._sources, self._beginnings)
        return self._reader if self._sources else reader

    def receive(self, envelope: Envelope) -> None:
        if source := self._sources.get(envelope.topic):
            self._from_source(envelope, source)
        elif envelope.topic == self._mapped:
            self._reply(envelope)
        elif envelope.topic == self._outcomes.origin:
            self._outcomes.receive(envelope)
            self._courier.notify()
        elif sink := self._sinks.get(envelope.type):
            self._to_sink(envelope, sink)
        else:
            envelope.payload()
            known = ", ".join(sorted(self._sinks)) or "none"
            why = f'"{self._batch.service}" has no sink for {envelope.type[:200]!r}. Its commands: {known}.'
            refuse(self._batch, envelope, BadInput(why), [NO_HANDLER])

    def wake(self, key: bytes, until: int) -> None:
        # A row that was put again in this batch has a later time.
        if key not in self._batch.table.changed:
            self._batch.table.delete(key)

    def flush(self) -> None:
        self._courier.check()
        self._source_mapper.check()
        self._packer.mapper.check()
        self._packer.feed()

    def before_commit(self) -> None:
        self._parcels.before_commit()

    def has_room(self) -> bool:
        # An outcome from another partition comes as input, and the parcels behind it cannot go until it is read.
        return self._parcels.has_room() or self._courier.awaits_another_partition()

    def is_busy(self) -> bool:
        return self._courier.is_busy() or self._packer.mapper.is_busy()

    def trouble(self) -> str:
        return self._source_mapper.trouble() or self._packer.mapper.trouble()

    def stop(self) -> None:
        self._source_mapper.close()
        self._packer.stop()

    async def abandon(self, patience: float) -> None:
        self._source_mapper.close()
        self._packer.mapper.close()
        await self._courier.close()

    def _from_source(self, envelope: Envelope, source: Source) -> None:
        found = source.checked(self._reader.result_for(envelope))
        # All are checked before any is sent.
        made = [(each.message, self._envelope(envelope, each, index)) for index, each in enumerate(found)]
        for message, mapped in made:
            if mapped.type in self._answers:
                self._reply(mapped)
            else:
                self._publish(self._batch.topics.name(*home_of(spec_of(type(message)), "")), mapped)

    def _envelope(self, read: Envelope, mapped: Mapped[Message], index: int) -> Envelope:
        spec, process_id = spec_of(type(mapped.message)), check_key(mapped.process_id)
        if mapped.idempotency_key is None:
            id = digest(self._batch.service, read.origin(), str(index))
        else:
            id = digest(
                self._batch.service, spec.type, process_id, check_key(mapped.idempotency_key, "The idempotency key")
            )
        headers = h.cloud_event(self._batch.source, id, spec.type, process_id, id)
        headers += h.encoded(h.propagated(read.headers, ()))
        key, value = routing_key(mapped.message, spec, process_id).encode(), encode(mapped.message)
        return Envelope(self._mapped, read.partition, read.offset, read.timestamp, key, value, dict(headers))

    def _reply(self, envelope: Envelope) -> None:
        reference = envelope.routing_key()
        if self._batch.admit(envelope, reference) and not self._transactions.answer(reference, envelope):
            # Nobody here asked for it, so it is an event like any other.
            self._publish(self._batch.topics.name(service_of(envelope.type), "events"), envelope)

    def _publish(self, topic: str, envelope: Envelope) -> None:
        self._batch.send(topic, envelope.routing_key().encode(), envelope.payload(), list(envelope.headers.items()))

    def _to_sink(self, envelope: Envelope, sink: Sink) -> None:
        batch, asked = self._batch, Asked.of(envelope, self._batch, sink.answers)
        try:
            command = decode(sink.takes, envelope.payload())
            reference = sink.reference_of(command) or envelope.routing_key()
            if batch.admit(envelope, reference):
                self._accept(reference, asked, envelope, sink, command)
        except BadInput as error:
            refuse(batch, envelope, error)

    def _accept(self, reference: str, asked: Asked, envelope: Envelope, sink: Sink, command: Message) -> None:
        if parcel := self._parcels.get(reference, asked.id):
            self._parcels.ask_again(parcel, asked)
            self._transactions.ask_again(reference, asked)
        elif self._transactions.is_undone_by_another(reference, asked, envelope, sink):
            return
        elif self._transactions.may_write(reference, asked, envelope):
            self._parcels.add(parcel := Parcel(reference, [asked], envelope, sink.topic))
            self._transactions.accept(reference, asked, envelope)
            self._packer.add(parcel, command)
