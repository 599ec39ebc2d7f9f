"""Giving each accepted parcel its record, in order. One that still has none is mapped by the partition's next owner."""

import asyncio
from collections import deque
from collections.abc import Mapping

from sagabus.bridge.courier import Courier
from sagabus.bridge.deliveries import target_of
from sagabus.bridge.mapper import Call, Mapper
from sagabus.bridge.mappings import Sink
from sagabus.bridge.outcomes import Outcomes
from sagabus.bridge.parcels import Parcel, Parcels
from sagabus.bridge.transactions import EXPIRED
from sagabus.errors import BadInput
from sagabus.wire import headers as h
from sagabus.wire.codec import decode
from sagabus.wire.messages import Message
from sagabus.worker.batch import Batch

# Bounds the records that are made before their size is known.
_AT_ONCE = 200
# How long a stop waits for mappings.
_GRACE = 2


class Packer:
    def __init__(
        self, batch: Batch, sinks: Mapping[str, Sink], parcels: Parcels, outcomes: Outcomes, courier: Courier
    ) -> None:
        self._batch, self._sinks, self._parcels, self._outcomes = batch, sinks, parcels, outcomes
        self._courier = courier
        self.mapper = Mapper(batch, self._progressed)
        self._waiting: deque[tuple[Parcel, Message | None]] = deque(
            (parcel, None) for parcel in parcels if parcel.state == "accepted"
        )
        self._mapping: deque[tuple[Parcel, Sink, Call]] = deque()
        self._stopping: asyncio.TimerHandle | None = None

    def add(self, parcel: Parcel, command: Message) -> None:
        self._waiting.append((parcel, command))
        self.feed()

    def feed(self) -> None:
        """Call it when there may be room for more records."""
        while self._waiting and len(self._mapping) < _AT_ONCE and self._parcels.has_room_for_records():
            parcel, command = self._waiting.popleft()
            envelope = parcel.command
            try:
                if (sink := self._sinks.get(envelope.type)) is None:
                    raise BadInput(f'"{self._batch.service}" no longer has a sink for {envelope.type}.')
                command = decode(sink.takes, envelope.payload()) if command is None else command
                call = Call(sink, command, envelope, envelope.number(h.EXPIRES))
            except BadInput as error:
                self._outcomes.settle(parcel.reference, parcel.id, "unmappable", str(error))
                self._courier.notify()
            else:
                self._mapping.append((parcel, sink, call))
                self.mapper.add(call)

    def stop(self) -> None:
        self._stopping = self._stopping or asyncio.get_running_loop().call_later(_GRACE, self.mapper.close)

    def _progressed(self) -> None:
        while self._mapping and self._mapping[0][2].state != "waiting":
            self._pack(*self._mapping.popleft())
        self._courier.notify()
        self._batch.notify()
        self.feed()

    def _pack(self, parcel: Parcel, sink: Sink, call: Call) -> None:
        if call.state == "expired":
            return self._outcomes.settle(parcel.reference, parcel.id, "expired", EXPIRED)
        try:
            made = sink.checked(call.result())
            record = made.key, made.value, list(made.headers.items())
            target_of(self._batch, sink.topic, record)
            self._parcels.fill(parcel, sink.topic, record)
        except BadInput as error:
            self._outcomes.settle(parcel.reference, parcel.id, "unmappable", str(error))
