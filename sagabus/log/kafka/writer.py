"""Writing records: one transaction per call, or plain idempotent writes."""

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.protocol.transaction import InitProducerIdRequest

from sagabus.errors import Unavailable
from sagabus.log.base import Fenced, Outgoing, Stamp, TopicPartition, Unfit, misplaced
from sagabus.log.kafka.cluster import REQUEST_TIMEOUT, Cluster
from sagabus.log.kafka.codes import Declined, Retriable, check
from sagabus.log.kafka.packed import AddPartitions, Commit, Produce, identity
from sagabus.log.kafka.packer import Batches, Packer

TRANSACTION_TIMEOUT = 30
# Far under the 100 MiB past which a broker drops the connection.
_REQUEST_BYTES = 16 * 1024 * 1024
# What Kafka's Java client keeps to by default, and so what every cluster takes.
_MODEST_REQUEST_BYTES = 1_000_000

# The broker gives up on its replicas a little before we would give up on the broker.
_REPLICATION_MS = int(900 * REQUEST_TIMEOUT)
_NOT_ATTEMPTED, _DUPLICATE = 55, 46
# A corrupt batch, one too large for the topic or for its segments, and an invalid record.
_UNFIT = {2, 10, 18, 87}


class _Unfit(Unfit, Declined):
    """As a `Declined`, it is not sent again."""


class RequestLimit:
    """A broker does not tell its limit: it closes the connection. Writers share what they learn from that."""

    bytes = _REQUEST_BYTES


class KafkaWriter:
    def __init__(self, cluster: Cluster, transactional_id: str | None, limit: RequestLimit) -> None:
        self._cluster, self._limit = cluster, limit
        self._id = transactional_id
        self._packer = Packer(transactional_id is not None, -1, -1)
        self._identity = b""
        self._sends: dict[TopicPartition, int] = {}
        self._expected: dict[TopicPartition, int] = {}
        self._spent = False
        # After a broken connection the first request may still arrive, and would then belong to the next transaction.
        # So a transactional writer begins no other.
        self._retry_on = Retriable if transactional_id else Unavailable

    async def start(self) -> None:
        await self._cluster.retry(self._initialise)

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        if self._spent:
            raise Unavailable("This writer had an error. Start another.")
        self._spent = True
        self._sends.clear()
        batches = {partition: self._packer.pack(partition, each) for partition, each in records.items() if each}
        offsets: dict[TopicPartition, int] = {}
        if self._id and batches:
            await self._cluster.retry(partial(self._enlist, list(batches)))
        while batches:
            await self._cluster.retry(partial(self._produce, batches, offsets), self._retry_on)
        # Only here, once every batch is acknowledged: Kafka would commit a transaction that lost one.
        if self._id and offsets:
            await self._commit()
        self._spent = False
        return offsets

    def expect(self, partition: TopicPartition, offset: int) -> None:
        self._expected[partition] = offset

    def is_held_back(self) -> bool:
        return self._cluster.connections.has_muted()

    async def wait_for_quota(self) -> None:
        await self._cluster.connections.wait_for_quota()

    def stamp(self, partition: TopicPartition) -> Stamp:
        return Stamp(self._packer.producer, self._packer.epoch, self._packer.sequences.get(partition, 0))

    def resume(self, partition: TopicPartition, stamp: Stamp) -> None:
        self._packer = Packer(False, stamp.producer, stamp.epoch)
        self._packer.sequences[partition] = stamp.sequence

    def close(self) -> None:
        self._spent = True
        self._cluster.close()

    async def _initialise(self) -> None:
        request = InitProducerIdRequest(self._id, 1000 * TRANSACTION_TIMEOUT)
        response = await (self._to_coordinator(request) if self._id else self._cluster.directory.ask(request))
        check(response.error_code, f'transactional id "{self._id}"' if self._id else "a new writer")
        self._packer = Packer(self._id is not None, response.producer_id, response.producer_epoch)
        self._identity = identity(self._id, response.producer_id, response.producer_epoch)

    async def _enlist(self, partitions: list[TopicPartition]) -> None:
        response = await self._to_coordinator(AddPartitions(self._identity, partitions))
        for topic, code in response.refusals:
            if code != _NOT_ATTEMPTED:
                check(code, f"topic {topic}")

    async def _produce(self, batches: dict[TopicPartition, Batches], offsets: dict[TopicPartition, int]) -> None:
        """Send the next batch of each partition, and take those that were acknowledged off their queues."""
        leaders = await self._cluster.by_leader(batches)
        sends = [self._send(node, partitions, batches) for node, partitions in leaders.items()]
        responses = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends, return_exceptions=True)
        refusals, unfit = [], {}
        for response in responses:
            if isinstance(response, BaseException):
                raise response
            for partition, code, base_offset in response.results:
                if code and code != _DUPLICATE:
                    if code in _UNFIT:
                        unfit[partition] = f"{errors.for_code(code).__name__} (code {code}) for topic {partition[0]}"
                    refusals.append((code, f"topic {partition[0]}"))
                    continue
                if self._expected and (at := self._expected.pop(partition, base_offset)) != base_offset:
                    raise misplaced(partition, at, base_offset)
                queue = batches[partition]
                offsets[partition] = base_offset + queue.popleft()[1] - 1
                if not queue:
                    del batches[partition]
        if unfit:
            raise _Unfit(f"Kafka answered {min(unfit.values())}.", [each for each in unfit if self._sends[each] == 1])
        if refusals:
            check(*refusals[0])

    def _send(
        self, node: int, partitions: list[TopicPartition], batches: dict[TopicPartition, Batches]
    ) -> Coroutine[Any, Any, Any]:
        """The next batches of as many of the partitions as one request takes."""
        chosen: dict[TopicPartition, bytes] = {}
        size = 0
        for partition in partitions:
            data = batches[partition][0][0]
            if chosen and size + len(data) > self._limit.bytes:
                break
            chosen[partition], size = data, size + len(data)
            self._sends[partition] = self._sends.get(partition, 0) + 1
        request = Produce(self._id, _REPLICATION_MS, chosen)
        if size <= _MODEST_REQUEST_BYTES:
            return self._cluster.send(node, request)
        return self._send_large(node, request, size)

    async def _send_large(self, node: int, request: Any, size: int) -> Any:
        try:
            return await self._cluster.send(node, request)
        except Retriable:
            raise
        except Unavailable as error:
            self._limit.bytes = _MODEST_REQUEST_BYTES
            raise Unavailable(
                f"{error} The request had {size:,} bytes, and a broker closes the connection on one that is over its "
                "socket.request.max.bytes. From now on, only a single larger record makes a request of over 1 MB."
            ) from None

    async def _commit(self) -> None:
        """A commit that was once asked for is seen through, and never left for a successor to abort.

        A coordinator that crashes and is soon back acts on a decision that it had not replicated. If the next
        coordinator were told to abort meanwhile, some partitions would commit and the others would not.
        """
        deadline = time.monotonic() + TRANSACTION_TIMEOUT
        try:
            await self._cluster.retry(self._end)
        except Declined, Fenced:
            raise
        except Unavailable as trouble:
            await self._cluster.retry(self._end, Unavailable, deadline)
            raise Unavailable(f"{trouble} The commit went through when it was sent again.") from None

    async def _end(self) -> None:
        if code := (await self._to_coordinator(Commit(self._identity))).error_code:
            check(code, f'transactional id "{self._id}"')

    def _to_coordinator(self, request: Any) -> Coroutine[Any, Any, Any]:
        return self._cluster.send_to_transactions(self._id or "", request)
