"""Reading the replies to this client from the one partition of a service's `replies` that it picked."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Final

from sagabus.client.flags import Alarms, Flag
from sagabus.client.records import check_name
from sagabus.errors import BadInput, Conflict, HandlerError, NotFound, Refused, Unavailable
from sagabus.log.base import OutOfRange, Record, TopicPartition
from sagabus.log.reading import read
from sagabus.log.topics import Topics
from sagabus.wire import headers as h
from sagabus.wire.builtin import Errored
from sagabus.wire.codec import decode
from sagabus.wire.messages import Message
from sagabus.wire.requests import Rejected
from sagabus.wire.routing import key_hash

_REJECTIONS: Final = {
    "not-found": NotFound,
    "conflict": Conflict,
    "refused": Refused,
    "bad-input": BadInput,
    "unavailable": Unavailable,
}


class Slot:
    """Where the replies to one request arrive. A later one replaces an earlier, until it is settled."""

    __slots__ = ("arrived", "body", "ending_key", "error", "key", "reply_to", "type")

    def __init__(self, key: bytes, reply_to: bytes) -> None:
        self.key, self.reply_to = key, reply_to
        self.arrived = Flag()
        self.type, self.body = "", b""
        self.error: Exception | None = None
        self.ending_key = b""
        """Once the tracker has said that it waits, the outcome comes under this key."""

    def is_settled(self) -> bool:
        """Whether it holds a last word. A conflict is one: what follows it is about somebody else's run."""
        if self.type == "sagabus.rejected":
            return decode(Rejected, self.body).kind != "not-found"
        return self.type not in ("", "sagabus.waiting")

    def read(self, expected: Mapping[str, type[Message]]) -> Message:
        if self.error:
            raise self.error.with_traceback(None)
        if cls := expected.get(self.type):
            return decode(cls, self.body)
        if self.type == "sagabus.rejected":
            rejected = decode(Rejected, self.body)
            raise _REJECTIONS[rejected.kind](rejected.message)
        if self.type == "sagabus.error":
            raise HandlerError(decode(Errored, self.body).message)
        raise BadInput(f"The reply is a {self.type!r}, which this program does not declare. Update its schemas.")


class Replies:
    def __init__(self, topics: Topics, id: str) -> None:
        self.slots: dict[bytes, Slot] = {}
        self.alarms = Alarms()
        self._waiting: dict[bytes, set[Slot]] = {}
        self._topics, self._id = topics, id
        self._count = 0
        self._addresses: dict[str, bytes] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._opening = asyncio.Lock()

    async def slot(self, service: str) -> Slot:
        """The caller drops it when done."""
        if service not in self._addresses:
            async with self._opening:
                if service not in self._addresses:
                    await self._listen(service)
        self._count += 1
        key = f"{self._id}-{self._count}".encode()
        slot = self.slots[key] = Slot(key, self._addresses[service] + key)
        return slot

    def drop(self, slot: Slot) -> None:
        self.slots.pop(slot.key, None)
        if slot.ending_key and (others := self._waiting.get(slot.ending_key)):
            others.discard(slot)
            if not others:
                self._waiting.pop(slot.ending_key, None)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks, self._addresses = [], {}
        self._fail(Unavailable("The client was closed before the reply came."), b"")

    async def _listen(self, service: str) -> None:
        check_name(service)
        topic = self._topics.name(service, "replies")
        await self._topics.require([topic])
        partition = topic, key_hash(self._id.encode()) % self._topics.partitions
        # The end is taken before any request is sent, so no reply can come before it.
        ends = await self._topics.log.ends([partition])
        self._addresses[service] = f"{service} {partition[1]} ".encode()
        self._tasks.append(asyncio.create_task(self._follow(service, ends)))

    async def _follow(self, service: str, starts: dict[TopicPartition, int]) -> None:
        try:
            async with aclosing(read(self._topics.log, starts)) as fetches:
                async for _, records in fetches:
                    for record in records:
                        if slot := self.slots.get(record.key or b""):
                            self._deliver(slot, record)
                        elif self._waiting:
                            for slot in list(self._waiting.pop(record.key or b"", ())):
                                self._deliver(slot, record)
        except Exception as error:
            self._fail(
                Unavailable(f"{error} Ask again.") if isinstance(error, OutOfRange) else error,
                self._addresses.pop(service),
            )

    def _deliver(self, slot: Slot, record: Record) -> None:
        if not slot.is_settled():
            slot.type = h.last(record.headers, h.TYPE).decode(errors="replace")
            slot.body = record.value or b""
            slot.arrived.set()
            # Not before: until then its start may yet be refused, and the outcome be that of somebody else's run.
            if slot.type == "sagabus.waiting" and slot.ending_key:
                self._waiting.setdefault(slot.ending_key, set()).add(slot)

    def _fail(self, error: Exception, address: bytes) -> None:
        for slot in list(self.slots.values()):
            if slot.reply_to.startswith(address) and not slot.is_settled():
                slot.error = error
                slot.arrived.set()
