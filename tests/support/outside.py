"""What an operator or another program does to a cluster, through aiokafka's own clients and none of our code."""

import contextlib

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest, DeleteAclsRequest, DeleteGroupsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.memory_records import MemoryRecords

from tests.support.waiting import until_async

_TOPIC, _LITERAL, _ALL, _WRITE, _DENY, _ALLOW = 2, 3, 2, 4, 2, 3
_NOT_HERE, _NOT_COORDINATOR = (3, 6), 16


class Outside:
    def __init__(self, address: str) -> None:
        self.address = address

    async def read(self, topic: str, isolation: str = "read_committed") -> list:
        """Every committed record. Waits for open transactions to end."""
        ends, records = await self.ends(topic), []
        async with AIOKafkaConsumer(
            bootstrap_servers=self.address,
            isolation_level=isolation,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
        ) as consumer:
            consumer.assign(list(ends))

            async def has_all():
                for fetched in (await consumer.getmany(timeout_ms=50)).values():
                    records.extend(fetched)
                return all([await consumer.position(partition) >= end for partition, end in ends.items()])

            await until_async(has_all, 120, f"the end of {topic}")
        return records

    async def ends(self, topic: str) -> dict[TopicPartition, int]:
        async with self._admin() as admin:
            (described,) = await admin.describe_topics([topic])
        async with AIOKafkaConsumer(bootstrap_servers=self.address) as consumer:
            return await consumer.end_offsets([TopicPartition(topic, p["partition"]) for p in described["partitions"]])

    async def batches(self, topic: str, partition: int = 0) -> list:
        """A partition as it is stored, with its markers and aborted batches."""
        batches = []
        while True:
            offset = batches[-1].next_offset if batches else 0
            response = await self._to_leader(FetchRequest(0, 0, 2**24, 0, [(topic, [(partition, offset, 2**24)])]))
            stored = MemoryRecords(response.topics[0][1][0][-1] or b"")
            if not stored.has_next():
                return batches
            while stored.has_next():
                batches.append(stored.next_batch())

    async def produce(self, topic: str, batch: bytes) -> None:
        """To partition 0, byte for byte."""
        response = await self._to_leader(ProduceRequest(None, -1, 30_000, [(topic, [(0, batch)])]))
        assert not response.topics[0][1][0][1], response

    async def topics(self, prefix: str) -> list[str]:
        async with self._admin() as admin:
            return sorted(name for name in await admin.list_topics() if name.startswith(prefix))

    async def create(self, topic: str, partitions: int, config: dict[str, str] | None = None) -> None:
        async def is_created():  # with ZooKeeper, the name of a deleted topic stays taken for a moment
            async with self._admin() as admin:
                response = await admin.create_topics([NewTopic(topic, partitions, 1, topic_configs=config)])
            return not response.topic_errors[0][1]

        await until_async(is_created)
        await until_async(lambda: self.topics(topic))

    async def delete(self, topic: str) -> None:
        async with self._admin() as admin:
            response = await admin.delete_topics([topic])
        assert not response.topic_error_codes[0][1], response

        async def is_gone():  # the controller answers before the broker has heard
            return topic not in await self.topics(topic)

        await until_async(is_gone)

    async def configure(self, topic: str, config: dict[str, str]) -> None:
        """Replaces the topic's whole configuration."""
        async with self._admin() as admin:
            (response,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, config)])
            assert not response.resources[0][0], response

            async def shows():
                (described,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
                return config.items() <= {entry[:2] for entry in described.resources[0][4]}

            await until_async(shows)

    async def add_partitions(self, topics: list[str], total: int) -> None:
        async with self._admin() as admin:
            await admin.create_partitions({topic: NewPartitions(total) for topic in topics})

            async def shows():
                return all(len(topic["partitions"]) == total for topic in await admin.describe_topics(topics))

            await until_async(shows)

    async def truncate(self, topic: str) -> None:
        """Moves each partition's start to its end, as retention does."""
        ends = await self.ends(topic)
        async with self._admin() as admin:
            await admin.delete_records({partition: RecordsToDelete(end) for partition, end in ends.items()})

    async def group_offsets(self, group: str) -> dict[TopicPartition, int]:
        async with self._admin() as admin:
            return {p: each.offset for p, each in (await admin.list_consumer_group_offsets(group)).items()}

    async def set_group_offsets(self, group: str, offsets: dict[TopicPartition, int]) -> None:
        async with AIOKafkaConsumer(bootstrap_servers=self.address, group_id=group, enable_auto_commit=False) as member:
            member.assign(list(offsets))
            await member.commit(offsets)

    async def delete_group(self, group: str) -> None:
        codes = {response.results[0][1] for response in await self._to_all(DeleteGroupsRequest([group]))}
        assert codes - {_NOT_COORDINATOR} == {0}

    async def deny_writes(self, topic: str) -> None:
        for operation, permission in (_ALL, _ALLOW), (_WRITE, _DENY):
            request = CreateAclsRequest(_TOPIC, topic, _LITERAL, "User:*", "*", operation, permission)
            response = await self._send(request)
            assert not response.creation_responses[0][0], response

    async def hide(self, topic: str) -> None:
        response = await self._send(CreateAclsRequest(_TOPIC, topic, _LITERAL, "User:*", "*", _ALL, _DENY))
        assert not response.creation_responses[0][0], response

    async def allow_writes(self, topic: str) -> None:
        response = await self._send(DeleteAclsRequest(_TOPIC, topic, _LITERAL, "User:*", "*", _WRITE, _DENY))
        assert not response.filter_responses[0][0], response

    async def _to_leader(self, request):
        """A follower refuses a write, and answers a fetch with what it has so far."""
        served = [each for each in await self._to_all(request) if each.topics[0][1][0][1] not in _NOT_HERE]
        return max(served, key=lambda response: len(response.encode()))

    async def _to_all(self, request):
        return [await self._send(request, address) for address in self.address.split(",")]

    async def _send(self, request, address=""):
        host, port = (address or self.address.split(",")[0]).split(":")
        with contextlib.closing(await create_conn(host, int(port))) as connection:
            return await connection.send(request)

    @contextlib.asynccontextmanager
    async def _admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()


def header(record, name: str) -> str:
    return dict(record.headers).get(name, b"").decode()
