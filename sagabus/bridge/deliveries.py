"""One Kafka batch for one partition of a sink's topic, stored whole so that anyone can repeat it exactly."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sagabus.bridge.parcels import record_from_row, record_to_row
from sagabus.errors import BadInput, TooLarge
from sagabus.log.base import Outgoing, Stamp, TopicPartition
from sagabus.wire.envelope import record_size
from sagabus.wire.routing import key_hash
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key, unpack
from sagabus.worker.table import Table

_DELIVERY = "v"
# Well under the size at which a writer begins a second batch, which would have a stamp of its own.
BATCH_BYTES = 512 * 1024


class Item(NamedTuple):
    reference: str
    id: str
    record: Outgoing

    @classmethod
    def from_row(cls, row: list[Any]) -> Self:
        reference, id, record = row
        return cls(reference, id, record_from_row(record))

    @property
    def size(self) -> int:
        """No less than it takes in the batch. Its names count too, since the delivery's row holds them."""
        return record_size(*self.record) + len(self.reference) + len(self.id)


@dataclass
class Delivery:
    target: TopicPartition
    stamp: Stamp
    made: int
    items: list[Item] = field(default_factory=list)

    @classmethod
    def stored(cls, table: Table) -> list[Self]:
        rows = (unpack(value) for _, value in table.committed.scan(_DELIVERY.encode()))
        return [
            cls((topic, number), Stamp(*stamp), made, list(map(Item.from_row, items)))
            for topic, number, stamp, made, items in rows
        ]

    @property
    def records(self) -> list[Outgoing]:
        return [item.record for item in self.items]

    def save(self, table: Table) -> None:
        items = [[item.reference, item.id, record_to_row(item.record)] for item in self.items]
        table.put(self._key(), [*self.target, list(self.stamp), self.made, items])

    def delete(self, table: Table) -> None:
        table.delete(self._key())

    def _key(self) -> bytes:
        return row_key(_DELIVERY, self.items[0].reference, self.items[0].id)


def target_of(batch: Batch, topic: str, record: Outgoing) -> TopicPartition:
    """Raises `BadInput` for a record that the topic is known to refuse."""
    info, key = batch.topics.known[topic], record[0]
    if (size := record_size(*record)) > info.max_bytes:
        raise TooLarge(f"A record of {size:,} bytes is over the max.message.bytes of {topic}, {info.max_bytes:,}.")
    if key is None and "compact" in info.cleanup_policy:
        raise BadInput(f"Topic {topic} is compacted, and so takes no record without a key. Give it one.")
    return topic, (batch.partition if key is None else key_hash(key)) % info.partitions
