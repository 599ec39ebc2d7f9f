"""Writing a partition's parcels once, outside any transaction: a consumer at `read_uncommitted` sees aborted ones too.

1. The oldest parcels for each target partition commit as a delivery, with the stamp of the write to come.
2. Only then are they written.
3. The delivery is deleted, and its parcels are settled, in the commit that holds the next deliveries.

Whoever finds a delivery repeats it under its stamp, so Kafka takes one of the writes: the first owner's, however late,
or a successor's.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection

from sagabus.bridge.deliveries import BATCH_BYTES, Delivery, Item, target_of
from sagabus.bridge.outcomes import DeliveryOutcome, Outcomes
from sagabus.bridge.parcels import Parcel, Parcels
from sagabus.bridge.transactions import EXPIRED
from sagabus.errors import BadInput, Unavailable
from sagabus.log.base import TopicPartition, Unfit, Writer
from sagabus.wire import headers as h
from sagabus.worker.batch import Batch

# Half of the default `producer.id.expiration.ms`, after which a broker would take a repeat for a new write.
_REPEATABLE_HOURS = 12
_UNKNOWN = (
    "Its record may or may not be in partition {1} of {0}, and will not be written again. {why} "
    "Look there, and write the record yourself if it is missing."
)


class Courier:
    def __init__(self, batch: Batch, parcels: Parcels, outcomes: Outcomes) -> None:
        self._batch, self._log, self._parcels, self._outcomes = batch, batch.topics.log, parcels, outcomes
        self._inherited = Delivery.stored(batch.table)
        here = {(item.reference, item.id) for delivery in self._inherited for item in delivery.items}
        taken = {(each.reference, each.id) for each in parcels if each.state == "mapped" and each.record is None}
        self._elsewhere = taken - here
        self._writer: Writer | None = None
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        if self._inherited or any(parcels):
            self.notify()

    def notify(self) -> None:
        """Call it when a parcel may have become free to go."""
        if not self._task and not self._error:
            self._task = asyncio.create_task(self._run())

    def is_busy(self) -> bool:
        return self._task is not None

    def awaits_another_partition(self) -> bool:
        """Whether a repartition has left parcels here whose delivery is elsewhere, and still unsettled."""
        self._elsewhere = {names for names in self._elsewhere if self._parcels.get(*names)}
        return bool(self._elsewhere)

    def check(self) -> None:
        if self._error:
            raise self._error

    async def close(self) -> None:
        """A write that is cut short is its successor's to repeat."""
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        self._drop_writer()

    async def _run(self) -> None:
        try:
            while self._inherited:
                await self._repeat(self._inherited.pop())
            while any(parcel.record for parcel in self._parcels):
                # A deploy may have removed the sink that made a parcel.
                await self._batch.topics.require_foreign(
                    {parcel.topic for parcel in self._parcels if parcel.record} - self._batch.topics.known.keys()
                )
                writer = self._writer = self._writer or await self._log.writer()
                if not (deliveries := self._load(writer)):
                    break
                await self._batch.committed()
                await self._write(writer, deliveries)
        except Exception as error:
            self._error = error
        finally:
            self._task = None
            self._batch.notify()

    def _load(self, writer: Writer) -> list[Delivery]:
        """A parcel goes only if all earlier ones of its reference are settled, or are in the same delivery."""
        deliveries: dict[TopicPartition, Delivery] = {}
        sizes, most = Counter[TopicPartition](), dict[TopicPartition, int]()
        going: dict[str, TopicPartition] = {}
        held: set[str] = set()
        for parcel in self._parcels:
            if parcel.record is None or parcel.reference in held:
                held.add(parcel.reference)
                continue
            item = Item(parcel.reference, parcel.id, parcel.record)
            if (target := self._target(parcel, item)) is None:
                continue
            sizes[target] += item.size
            is_full = target in deliveries and (
                len(deliveries[target].items) >= most[target]
                or sizes[target] > min(BATCH_BYTES, self._batch.topics.known[parcel.topic].max_bytes)
            )
            if is_full or going.setdefault(parcel.reference, target) != target:
                held.add(parcel.reference)
                continue
            if target not in deliveries:
                deliveries[target] = Delivery(target, writer.stamp(target), self._batch.now())
                most[target] = parcel.most_in_batch
            deliveries[target].items.append(item)
            parcel.record = None
            self._parcels.save(parcel)
        for delivery in deliveries.values():
            delivery.save(self._batch.table)
        return list(deliveries.values())

    def _target(self, parcel: Parcel, item: Item) -> TopicPartition | None:
        """None if the parcel, or its topic, has changed so that it is not to be written. It is then settled."""
        if 0 < parcel.command.number(h.EXPIRES) <= self._batch.now():
            self._outcomes.settle(item.reference, item.id, "expired", EXPIRED)
            return None
        try:
            return target_of(self._batch, parcel.topic, item.record)
        except BadInput as error:
            self._outcomes.settle(item.reference, item.id, "refused", str(error))
            return None

    async def _write(self, writer: Writer, deliveries: list[Delivery]) -> None:
        if any(map(self._is_too_old, deliveries)):
            raise Unavailable("This process was stalled for hours before it could write to its sinks.")
        try:
            await self._send(writer, deliveries)
        except Unfit as refusal:
            self._drop_writer()
            for delivery in deliveries:
                if delivery.target in refusal.unwritten:
                    self._take_back(delivery, refusal)
                else:
                    await self._repeat(delivery)
            await self._batch.topics.require_foreign({delivery.target[0] for delivery in deliveries})
        else:
            for delivery in deliveries:
                self._settle(delivery, "written")

    async def _repeat(self, delivery: Delivery) -> None:
        with contextlib.closing(await self._log.writer()) as writer:
            if self._is_too_old(delivery):
                why = f"The bridge was interrupted while it wrote, over {_REPEATABLE_HOURS} hours before it went on."
                return self._settle(delivery, "unknown", _UNKNOWN.format(*delivery.target, why=why))
            writer.resume(delivery.target, delivery.stamp)
            try:
                await self._send(writer, [delivery])
            except Unfit as refusal:
                # A broker checks a batch against the topic's present settings before it looks for an earlier copy.
                why = f"Its write was interrupted, and the repeat was refused. {refusal}"
                return self._settle(delivery, "unknown", _UNKNOWN.format(*delivery.target, why=why))
        self._settle(delivery, "written")

    async def _send(self, writer: Writer, deliveries: Collection[Delivery]) -> None:
        try:
            await writer.write({delivery.target: delivery.records for delivery in deliveries})
        except Unfit:
            raise
        except Unavailable as error:
            topics = ", ".join(sorted({delivery.target[0] for delivery in deliveries}))
            raise Unavailable(f"A sink cannot write to {topics}, and keeps its records. {error}") from None

    def _take_back(self, delivery: Delivery, refusal: Unfit) -> None:
        if len(delivery.items) == 1:
            return self._settle(delivery, "refused", f"{refusal} Change the sink's record, or the topic's settings.")
        delivery.delete(self._batch.table)
        for item in delivery.items:
            if parcel := self._parcels.get(item.reference, item.id):
                parcel.record, parcel.most_in_batch = item.record, len(delivery.items) // 2
                self._parcels.save(parcel)

    def _settle(self, delivery: Delivery, outcome: DeliveryOutcome, why: str = "") -> None:
        delivery.delete(self._batch.table)
        for item in delivery.items:
            self._outcomes.settle(item.reference, item.id, outcome, why)
        self._batch.notify()

    def _is_too_old(self, delivery: Delivery) -> bool:
        return self._batch.now() - delivery.made > _REPEATABLE_HOURS * 3_600_000

    def _drop_writer(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
