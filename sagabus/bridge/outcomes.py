"""What became of a parcel: told to those who asked, by the partition that has its reference."""

from typing import Literal

import orjson

from sagabus.bridge.parcels import Parcels
from sagabus.bridge.transactions import Transactions
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import Rejected, ReplyTo
from sagabus.worker.batch import Batch

DeliveryOutcome = Literal["written", "expired", "unmappable", "refused", "unknown"]


class Outcomes:
    def __init__(self, batch: Batch, parcels: Parcels, transactions: Transactions) -> None:
        self._batch, self._parcels, self._transactions = batch, parcels, transactions
        self.origin = batch.topics.name(batch.service, "state")
        """A bridge has no input from this topic, so as an origin it marks an outcome from another partition."""

    def settle(self, reference: str, id: str, outcome: DeliveryOutcome, why: str = "") -> None:
        if (parcel := self._parcels.get(reference, id)) is None:
            return self._forward(reference, id, outcome, why)
        self._parcels.remove(parcel)
        transactions, asked = self._transactions, parcel.askers[-1]
        if outcome == "written":
            transactions.written(reference, parcel.askers)
        elif transactions.is_answered(reference, id) and outcome == "unknown":
            return  # the service has replied, so it was written
        elif outcome == "unknown":
            transactions.doubt(reference, parcel.askers, why)
            self._batch.dead_letter(parcel.command, why)
        elif outcome == "expired":
            transactions.forget(reference, asked)
            transactions.refuse(parcel.askers, why)
        else:
            transactions.forget(reference, asked)
            is_tracked = id.startswith(h.TRACKED)
            # As in a participant, a command that cannot be read is one dead letter, however often it is tried.
            if outcome == "refused" or not is_tracked or parcel.command.number(h.ATTEMPT) <= 1:
                self._batch.dead_letter(parcel.command, why)
            if is_tracked:
                transactions.refuse([asked], why)
            for to in filter(None, (each.reply_to for each in parcel.askers)):
                self._batch.reply_with(ReplyTo(*to), Rejected(kind="bad-input", message=why))

    def receive(self, envelope: Envelope) -> None:
        reference, id, outcome, why = orjson.loads(envelope.value or b"")
        if self._parcels.get(reference, id):
            self.settle(reference, id, outcome, why)

    def _forward(self, reference: str, id: str, outcome: DeliveryOutcome, why: str) -> None:
        """A repartition keeps a delivery whole, and so can part it from some of its parcels."""
        batch = self._batch
        headers: h.Headers = [(h.ORIGIN, f"{self.origin} {batch.partition} 0 {batch.now()}".encode())]
        value = orjson.dumps([reference, id, outcome, why])
        batch.send(batch.topics.name(batch.service, "forwarded"), reference.encode(), value, headers)
