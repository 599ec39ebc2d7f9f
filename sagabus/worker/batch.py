"""What a service can do within a partition's next transaction."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Final, Literal

from sagabus.errors import Unavailable
from sagabus.log.base import Outgoing, TopicPartition
from sagabus.log.topics import Topics
from sagabus.tally import Tally
from sagabus.wire import headers as h
from sagabus.wire.builtin import clip
from sagabus.wire.envelope import Envelope, record_size
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import key_hash
from sagabus.worker.rows import row_key
from sagabus.worker.table import Table

logger = logging.getLogger("sagabus")

DELAYED: Final = "d"


class Batch:
    def __init__(
        self,
        topics: Topics,
        service: str,
        partition: int,
        table: Table,
        alive: Callable[[], bool],
        notify: Callable[[], None],
    ) -> None:
        self.topics, self.service, self.partition, self.table = topics, service, partition, table
        self.now, self.source = topics.log.now, h.source_of(topics.namespace, service)
        self.alive = alive
        """Whether the partition is certain to be still ours. No outside effect may begin otherwise."""
        self.notify = notify
        """Call it after adding to the batch from a task."""
        self.handover: Literal["clean", "interrupted", "crashed"] = "clean"
        """Unless it was clean, the last owner may have begun handlers whose answers were never committed."""
        self.suspect_time = 0
        """The same goes for an owner before that, and for what was due by this time."""
        self.records: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        self.replays: dict[bytes, None] = {}
        """The `sagabus_replay` of each record that was taken here since the last flush."""
        self.tally = Tally()
        self.after_commit: list[Callable[[], object]] = []
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once nothing more will commit."""
        self._partitions = topics.partitions
        self._replies = topics.name(service, "replies")

    def send(self, topic: str, key: bytes, value: bytes, headers: h.Headers) -> None:
        """To a topic of the namespace. Payloads and headers have limits that keep this within the topic's."""
        self.records[topic, key_hash(key) % self._partitions].append((key, value, headers))

    def reply_with(self, to: ReplyTo, message: Message) -> None:
        self.reply(to, spec_of(type(message)).type, message.model_dump_json().encode())

    def reply(self, to: ReplyTo, type: str, value: bytes) -> None:
        headers = h.cloud_event(self.source, f"{to.key} {type} {self.partition}", type, to.key, to.key)[:5]
        self.records[self._replies, to.partition % self._partitions].append((to.key.encode(), value, headers))

    def reply_to(self, envelope: Envelope) -> ReplyTo | None:
        if h.REPLY_TO not in envelope.headers:
            return None
        to = ReplyTo.parse(envelope.text(h.REPLY_TO))
        return to if to.service == self.service else None

    def owns(self, routing_key: str) -> bool:
        return key_hash(routing_key.encode()) % self._partitions == self.partition

    def forward(self, envelope: Envelope, routing_key: str, changed: dict[str, bytes]) -> None:
        """To that key's partition of this service, with these headers changed."""
        self._not_taken(envelope)
        changed[h.ORIGIN] = envelope.origin().encode()
        headers = [*(header for header in envelope.all_headers() if header[0] not in changed), *changed.items()]
        self.send(self.topics.name(self.service, "forwarded"), routing_key.encode(), envelope.payload(), headers)

    def admit(self, envelope: Envelope, routing_key: str) -> bool:
        """Whether to handle the record here and now. If not, it has been forwarded to its partition, or deferred."""
        if not self.owns(routing_key):
            envelope.check_size()
            self.forward(envelope, routing_key, {h.PROCESS_ID: envelope.process_id().encode()})
            return False
        if h.NOT_BEFORE in envelope.headers and (time := envelope.number(h.NOT_BEFORE)) > self.now():
            self.defer(envelope, routing_key, time)
            return False
        return True

    def defer(self, envelope: Envelope, routing_key: str, time: int) -> None:
        """Deliver it again at that time, once all input written before then has been delivered."""
        envelope.check_size()
        key = row_key(DELAYED, routing_key, envelope.identity())
        if self.table.raw(key) is None:
            self.table.put(key, envelope.to_row(), time)

    def defer_once(self, envelope: Envelope, routing_key: str, time: int) -> bool:
        """As `defer`, unless this is that second delivery. Returns whether it is deferred."""
        if first := h.NOT_BEFORE not in envelope.headers:
            envelope.headers[h.NOT_BEFORE] = b"0"
            self.defer(envelope, routing_key, time)
        return first

    def dead_letter(self, envelope: Envelope, reason: str) -> None:
        topic = self.topics.name(self.service, "dead")
        key, value, headers = envelope.key, envelope.value, envelope.all_headers()
        size = record_size(key, value, headers)
        if size + 8192 > self.topics.known[topic].max_bytes:
            key, value, headers = key and key[:1024], value and value[:65536], []
            reason += f" Its {size:,} bytes do not fit here: this is its beginning, and the whole is at its origin."
        self._not_taken(envelope)
        headers = [header for header in headers if header[0] not in (h.ORIGIN, h.REASON, h.REPLAY, h.LETTER)]
        headers += [(h.ORIGIN, envelope.origin().encode()), (h.REASON, clip(reason).encode())]
        self.records[topic, self.partition].append((key, value, headers))
        self.tally.counts["dead_letters", self.service] += 1
        logger.warning("Dead letter from %s: %r", envelope.origin(), clip(reason), extra=envelope.log_fields())

    async def committed(self) -> None:
        """Returns once all that is in the batch now has committed."""
        future = asyncio.get_running_loop().create_future()
        self.after_commit.append(lambda: future.set_result(None))
        self.notify()
        await asyncio.wait([future, self.lost], return_when=asyncio.FIRST_COMPLETED)
        if not future.done():
            raise Unavailable("The partition was interrupted before this could commit.")

    def _not_taken(self, envelope: Envelope) -> None:
        self.replays.pop(envelope.headers.get(h.REPLAY) or b"", None)
