"""Services written on aiokafka's own producer and consumer, which are running before sagabus is."""

import asyncio
import contextlib
import json

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from sagabus import Client, Settings
from sagabus.log.reading import read_all
from tests.support import until_async
from tests.support.processes import Processes

PARTITIONS = {"orders": 5, "payments": 3, "parcels": 1, "refunds": 4}


@contextlib.asynccontextmanager
async def existing_services(address, prefix, seen):
    """Every order is paid. Every third cannot be shipped. A refund is made for whoever asks."""

    async def send(topic, value):
        await producer.send_and_wait(prefix + topic, value if isinstance(value, bytes) else json.dumps(value).encode())

    async def serve():
        async for record in consumer:
            topic = record.topic.removeprefix(prefix)
            with contextlib.suppress(ValueError):
                data = json.loads(record.value)
                if topic == "orders":
                    await send("payments", {"kind": "payment", "no": data["no"]})
                elif topic == "refunds":
                    await send("payments", {"kind": "refund", "no": data["no"], "receipt": f"R{data['no']}"})
                elif data["kind"] == "payment":
                    await send("parcels", b"%d;%b" % (data["no"], b"OK" if data["no"] % 3 else b"LOST"))
                seen.append((topic, data["no"]))

    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic(prefix + name, count, 1) for name, count in PARTITIONS.items()])
    await admin.close()
    consumer = AIOKafkaConsumer(
        *(prefix + name for name in ("orders", "payments", "refunds")),
        bootstrap_servers=address,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        metadata_max_age_ms=1000,
    )
    async with AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True) as producer, consumer:
        serving = asyncio.create_task(serve())
        yield send
        serving.cancel()


async def test_a_running_choreography_gains_tracking_and_compensation(broker, namespace, tmp_path):
    settings = Settings(brokers=broker.address, namespace=namespace, partitions=2, session_timeout=3)
    prefix, seen = f"{namespace}-", []
    async with existing_services(broker.address, prefix, seen) as send, Client(settings) as bus:
        await send("orders", {"no": 999})
        await until_async(lambda: ("payments", 999) in seen, 60)
        with Processes(tmp_path, settings, LEGACY_PREFIX=prefix) as processes:
            process = processes.start("tests.bridge.legacy")
            await until_async(process.ready, 120)
            await send("orders", b"\xff not JSON")
            for number in range(30):
                await send("orders", {"no": number})
                if number == 15:
                    await until_async(lambda: any(topic == "refunds" for topic, _ in seen), 60)
                    process.restart()

            async def ended():
                counts = await bus.counts("orders", 120)
                return counts["completed"] + counts["compensated"] == 30

            await until_async(ended, 120)
            assert {run.process_id: run.status async for run in bus.runs("orders")} == {
                f"order-{number}": "completed" if number % 3 else "compensated" for number in range(30)
            }
        assert sorted(number for topic, number in seen if topic == "refunds") == list(range(0, 30, 3))
        (letter,) = await read_all(bus.connection.log, [(f"{namespace}.legacy.dead", n) for n in range(2)])
        assert letter.value == b"\xff not JSON" and b"not JSON" in dict(letter.headers)["sagabus_reason"]
