"""Copying one service's rows and unread input to the scratch topic, each labelled with its new partition."""

from contextlib import aclosing, closing
from dataclasses import dataclass, field

from sagabus.log.base import Record, TopicPartition
from sagabus.log.meta import Meta
from sagabus.log.topics import CONFIGS, Topics, channel_of
from sagabus.repartition.scratch import Scratch
from sagabus.repartition.unread import Span, by_time
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope, record_size
from sagabus.wire.marks import letter_key
from sagabus.wire.routing import key_hash
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint, offset_key
from sagabus.worker.inputs import resume
from sagabus.worker.pins import pinned, recreated
from sagabus.worker.restore import restore
from sagabus.worker.rows import routing_key_of
from sagabus.worker.state_store import StateStore
from sagabus.worker.store import MemoryStore, Stores
from sagabus.worker.table import Table

_FORWARDED_BYTES = int(CONFIGS["forwarded"]["max.message.bytes"])


@dataclass
class Packed:
    """What a service's new checkpoints are made of."""

    rows: int = 0
    records: int = 0
    clean: bool = True
    suspect_time: int = 0
    offsets: dict[str, int] = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)


def check_pins(topics: Topics, meta: Meta, service: str) -> None:
    """A move adopts the topics that it makes, which must not hide that someone else has replaced one."""
    for name, fact in pinned(meta).items():
        found = topics.known.get(name)
        if found.id != fact["id"] if found else channel_of(name) == "state":
            raise recreated(service, name)


class Packer:
    """`topics` knows every topic of the namespace, and no other. The caller has fenced the service's workers."""

    def __init__(self, topics: Topics, meta: Meta, service: str, scratch: Scratch, count: int) -> None:
        self._topics, self._log, self._meta, self._service = topics, topics.log, meta, service
        self._scratch, self._count = scratch, count
        self._state, self._forwarded = topics.name(service, "state"), topics.name(service, "forwarded")
        # What was forwarded before is older than whatever the same key still has on its way there.
        names = [self._forwarded, topics.name(service, "commands"), *sorted(pinned(meta).keys() - {self._state})]
        self._inputs = [name for name in dict.fromkeys(names) if name in topics.known]
        self._packed = Packed()

    async def pack(self, stores: Stores) -> Packed:
        check_pins(self._topics, self._meta, self._service)
        partitions = range(self._partitions_of(self._state))
        checkpoints = {number: await self._pack_rows(number, stores) for number in partitions}
        positions: dict[TopicPartition, int] = {}
        for number in range(max(len(partitions), *map(self._partitions_of, self._inputs))):
            positions |= await self._positions(number, checkpoints.get(number) or Checkpoint("", self._count))
        ends = await self._log.ends(positions)
        for topic in self._inputs:
            await self._pack_input({each: (positions[each], ends[each]) for each in positions if each[0] == topic})
            self._packed.topic_ids[topic] = self._topics.known[topic].id
        self._packed.offsets |= {offset_key(partition): end for partition, end in ends.items()}
        return self._packed

    async def pack_dead_letters(self) -> None:
        topic = self._topics.name(self._service, "dead")
        partitions = [(topic, number) for number in range(self._partitions_of(topic))]
        starts, ends = await self._log.starts(partitions), await self._log.ends(partitions)
        async with aclosing(by_time(self._log, {each: (starts[each], ends[each]) for each in partitions})) as letters:
            async for number, letter in letters:
                headers = [header for header in letter.headers if header[0] != h.LETTER]
                headers.append((h.LETTER, letter_key(Envelope.of(topic, number, letter)).encode()))
                await self._scratch.stow((topic, number % self._count), (letter.key, letter.value, headers))

    def _partitions_of(self, topic: str) -> int:
        return self._topics.known[topic].partitions if topic in self._topics.known else 0

    async def _pack_rows(self, number: int, stores: Stores) -> Checkpoint | None:
        state_id = self._topics.known[self._state].id
        with closing(stores.open(self._service, number)) as opened:
            store = StateStore(opened)
            checkpoint = await restore(self._log, (self._state, number), store, lambda _: None, state_id)
            for key, value in store.scan(b""):
                await self._scratch.stow((self._state, key_hash(routing_key_of(key)) % self._count), (key, value, []))
                self._packed.rows += 1
        stores.destroy(self._service, number)
        return checkpoint

    async def _positions(self, number: int, checkpoint: Checkpoint) -> dict[TopicPartition, int]:
        """Where a worker would take up this partition's inputs."""
        as_it_was = Topics(self._log, self._topics.namespace, checkpoint.partitions)
        as_it_was.known = self._topics.known
        inputs = [(topic, number) for topic in self._inputs if number < self._partitions_of(topic)]
        positions, _ = await resume(as_it_was, self._meta, self._service, inputs, checkpoint)
        packed = self._packed
        # The new partitions mix the old ones, so a doubt about one is a doubt about all.
        packed.clean &= checkpoint.clean and not checkpoint.suspect_offsets
        packed.suspect_time = max(packed.suspect_time, checkpoint.suspect_time)
        # Those of foreign topics stay as they are.
        packed.offsets |= checkpoint.offsets
        packed.topic_ids |= checkpoint.topic_ids
        return positions

    async def _pack_input(self, spans: dict[TopicPartition, Span]) -> None:
        topic = next(iter(spans))[0]
        async with aclosing(by_time(self._log, spans)) as records:
            async for number, record in records:
                await self._carry(topic, number, record)
                self._packed.records += 1

    async def _carry(self, topic: str, number: int, record: Record) -> None:
        key, value, headers = record.key, record.value, list(record.headers)
        envelope = Envelope.of(topic, number, record)
        if topic != self._forwarded:
            headers = [header for header in headers if header[0] != h.ORIGIN] + [(h.ORIGIN, envelope.origin().encode())]
        if record_size(key, value, headers) > _FORWARDED_BYTES:
            return await self._dead_letter(envelope)
        partition = key_hash(key or envelope.headers.get(h.PROCESS_ID) or b"") % self._count
        await self._scratch.stow((self._forwarded, partition), (key, value, headers))

    async def _dead_letter(self, envelope: Envelope) -> None:
        batch = Batch(self._topics, self._service, 0, Table(StateStore(MemoryStore())), bool, lambda: None)
        batch.dead_letter(envelope, "The record is too large to be handled, or carried to another partition.")
        for destination, (letter,) in batch.records.items():
            await self._scratch.stow(destination, letter)
