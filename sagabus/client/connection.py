"""What every call of a client shares: its log, its writer, its replies, and one request with one reply."""

import asyncio
import math
import os
from collections.abc import Callable, Mapping
from typing import cast

from sagabus.client.records import Draft, client_source, draft
from sagabus.client.replies import Replies
from sagabus.client.sender import Sender
from sagabus.errors import Unavailable
from sagabus.log.base import Log
from sagabus.log.topics import Topics
from sagabus.offload import PerProcess
from sagabus.plan.durations import Duration, in_seconds
from sagabus.settings import Settings
from sagabus.wire import headers as h
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.routing import Channel


class Connection:
    def __init__(self, logs: Callable[[], Log], settings: Settings) -> None:
        self.log = log = logs()
        self.topics = Topics(log, settings.namespace, settings.partitions)
        self.source = client_source(settings.namespace)
        self.sender = Sender(self.topics)
        self._id, self._count = log.unique(), 0
        self.replies = Replies(self.topics, self._id)
        self._pid = os.getpid()
        self._forked = PerProcess(lambda: Connection(logs, settings))
        self.declared: dict[str, set[type[Message]]] = {}
        """By saga: the classes that its definitions name, where this program has them."""

    def in_this_process(self) -> Connection:
        """A forked child shares nothing with its parent: with the same ids, its commands would pass for duplicates."""
        return self if os.getpid() == self._pid else self._forked.get()

    def next_id(self) -> str:
        self._count += 1
        return f"{self._id}-{self._count}"

    def request(self, service: str, key: str, message: Message, channel: Channel = "queries") -> Draft:
        return draft(self.source, self.next_id(), message, key, service, channel)

    async def ask[M: Message](
        self, record: Draft, reply: type[M], timeout: Duration | None, partition: int | None = None
    ) -> M:
        return cast(M, await self.exchange(record, {spec_of(reply).type: reply}, timeout, partition))

    async def exchange(
        self,
        record: Draft,
        expected: Mapping[str, type[Message]],
        timeout: Duration | None,
        partition: int | None = None,
    ) -> Message:
        slot, sent, timeout = None, False, in_seconds(timeout)
        try:
            async with asyncio.timeout(timeout):
                slot = await self.replies.slot(record.service)
                record.headers.append((h.REPLY_TO, slot.reply_to))
                await self.sender.send(record, partition)
                sent = True
                await slot.arrived.wait()
        except TimeoutError:
            if not sent:
                raise Unavailable(
                    f'Kafka did not take the request to "{record.service}" within {timeout:g} s, though it still may. '
                    "Check the brokers, or give it longer."
                ) from None
            later = "" if record.channel == "queries" else " The request is kept, and is carried out when it is read."
            raise Unavailable(
                f'"{record.service}" did not answer within {timeout:g} s. Check that it is running in namespace '
                f'"{self.topics.namespace}".{later}'
            ) from None
        finally:
            if slot:
                self.replies.drop(slot)
        return slot.read(expected)

    async def close(self) -> None:
        await self.sender.close()
        await self.replies.close()
        await self.log.close()


def countdown(timeout: Duration | None) -> Callable[[], float]:
    """For a call that takes several requests: the seconds that are left of its `timeout`."""
    clock = asyncio.get_running_loop().time
    end = math.inf if timeout is None else clock() + in_seconds(timeout)
    return lambda: max(0, end - clock())
