"""Real processes whose plain mappings block, and the manual's recipe for Avro and Protobuf."""

import asyncio
import json
import shutil

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from sagabus import Command
from tests.bridge import refunds_pb2
from tests.bridge.gated import Pass
from tests.bridge.registry import REGISTERED_ID, avro, schema_registry
from tests.kafka.services import FOLDER
from tests.kafka.stage import COUNTER, KEYS, Stage
from tests.support import until_async
from tests.support.outside import header
from tests.support.processes import PATIENCE, ROOT
from tests.test_docs import FENCE

GATED = "tests.bridge.gated"


class PayBack(Command, type="billing.pay-back"):
    order: str
    cents: int


@pytest.fixture
async def stage(broker, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    async with Stage(broker.address, namespace, tmp_path) as stage:
        stage.producer = await stage.enter_async_context(AIOKafkaProducer(bootstrap_servers=broker.address))
        yield stage


async def records(stage, topic, count, type=""):
    """Once there are at least that many. Aborted ones are among those of a sink."""

    async def enough():
        read = await stage.outside.read(topic, "read_committed" if type else "read_uncommitted")
        found = [each for each in read if not type or header(each, "ce_type") == type]
        return found if len(found) >= count else None

    return await until_async(enough, PATIENCE)


async def test_blocked_mappings_hold_up_only_their_partition_and_survive_a_rebalance_a_stop_and_a_crash(stage):
    inbound, outbound, journal = f"{stage.namespace}-in", f"{stage.namespace}-out", stage.journal
    for topic in inbound, outbound:
        await stage.outside.create(topic, 2)
    given = [[], []]

    async def give(partition, *gates):
        for gate in gates:
            given[partition].append(text := f"{len(given[partition])} {gate}".strip())
            await stage.bus.send(Pass(text=text), KEYS[partition])
            if gate:  # once the source is blocked, its partition reads no more commands
                await blocked(first, "sink", partition + 1)
            await stage.producer.send_and_wait(inbound, text.encode(), KEYS[partition].encode(), partition)

    async def arrived(expected):
        count = sum(map(len, expected))
        events = await records(stage, stage.topic("gated.events"), count, "gated.passed")
        written = await records(stage, outbound, count)
        for number, texts in enumerate(expected):
            assert [json.loads(each.value)["text"] for each in events if each.partition == number] == texts
            assert [each.value.decode() for each in written if each.partition == number] == texts

    async def blocked(process, side, partitions):
        await until_async(lambda: journal.of(str(process.pid)).count(side) >= partitions, PATIENCE)

    first = await stage.spawn(GATED, COUNTER)
    await give(0, "", "", "gate", "")
    await give(1, "", "")
    await arrived([given[0][:2], given[1]])
    assert await stage.count(*KEYS) == [1, 1]

    await give(1, "gate", "")
    await blocked(first, "source", 2)
    second = stage.processes.start(GATED)
    await blocked(second, "sink", 1)
    assert first.metric("sagabus_partition_restarts_total") == 0

    assert await asyncio.to_thread(first.stop) == 0
    await blocked(second, "source", 2)
    await blocked(second, "sink", 2)
    await arrived([given[0][:2], given[1][:2]])

    second.kill()
    journal.open("gate")
    second.start()
    await give(0, "")
    await give(1, "")
    await arrived(given)
    assert not await stage.outside.read(stage.topic("gated.dead"))


async def test_the_manuals_recipe_reads_avro_and_writes_protobuf_through_an_outage(stage, tmp_path):
    blocks = FENCE.finditer((ROOT / "docs/existing-topics.md").read_text())
    (tmp_path / "billing.py").write_text(next(block[3] for block in blocks if block[3].startswith("# billing.py\n")))
    shutil.copy(refunds_pb2.__file__, tmp_path)
    for topic in "billing-charges", "billing-refunds":
        await stage.outside.create(topic, 1)
        stage.push_async_callback(stage.outside.delete, topic)
    registry = stage.enter_context(schema_registry())
    registry.outage = 503, "<html>Service Unavailable</html>"
    process = await stage.spawn("billing", cwd=tmp_path, SCHEMA_REGISTRY_URL=registry.url)
    stage.callback(process.kill)

    good = [avro("17", cents) for cents in range(20)]
    bad = [b'{"orderNo": "17"}', avro("17", 1, schema_id=9), avro("17", 1)[:-1]]
    for value in *good[:10], *bad, None, *good[10:]:
        await stage.producer.send_and_wait("billing-charges", value, b"17")
    # The source's topic is read by partition 0, whose other input waits with it.
    for cents in range(20):
        await stage.bus.send(PayBack(order=KEYS[1], cents=cents), KEYS[1])
    await until_async(lambda: process.metric("sagabus_partition_stalled", reason="mapping") == 2, PATIENCE)
    assert not process.ready() and "HTTP status code 503" in process.output
    registry.outage = None

    events = await records(stage, stage.topic("billing.events"), 20, "billing.charged")
    assert [json.loads(each.value) for each in events] == [{"order": "17", "cents": cents} for cents in range(20)]
    written = [each.value for each in await records(stage, "billing-refunds", 20)]
    context = SerializationContext("billing-refunds", MessageField.VALUE)
    requests = [ProtobufDeserializer(refunds_pb2.RefundRequest)(value, context) for value in written]
    assert [(each.order_no, each.cents) for each in requests] == [(KEYS[1], cents) for cents in range(20)]
    assert {value[:5] for value in written} == {b"\0" + REGISTERED_ID.to_bytes(4)}
    assert [each.value for each in await stage.outside.read(stage.topic("billing.dead"))] == bad
    await until_async(process.ready, PATIENCE)
