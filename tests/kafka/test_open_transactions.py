"""A transaction that stays open holds up every reader behind it, so they say so."""

import asyncio
import contextlib

import pytest
from aiokafka import AIOKafkaProducer

from sagabus import Settings, Unavailable
from sagabus.broker import Broker
from sagabus.log.kafka import KafkaLog, health
from sagabus.worker import restore
from tests.kafka.services import Count, counter
from tests.kafka.stage import KEYS, PATIENCE
from tests.support import until_async
from tests.support.logs import Bench, rows


@contextlib.asynccontextmanager
async def open_transaction(stage, topic):
    options = {"transactional_id": f"{stage.namespace}-outsider", "transaction_timeout_ms": 600_000}
    async with AIOKafkaProducer(bootstrap_servers=stage.settings.brokers, **options) as producer:
        await producer.begin_transaction()
        sent = await producer.send_and_wait(topic, b"{}", key=b"outsider", partition=0)
        yield f"Partition 0 of {topic} cannot be read past offset {sent.offset}, where a transaction stays open"
        await producer.abort_transaction()


async def test_a_worker_whose_input_is_held_up_is_not_ready_until_the_transaction_ends(stage, monkeypatch):
    running = await stage.start(counter)
    monkeypatch.setattr(health, "TRANSACTION_PATIENCE", 1)
    async with open_transaction(stage, stage.topic("counter.commands")) as words:
        await until_async(lambda: words in " ".join(running.app.troubles()), PATIENCE)
    await running.ready()
    await stage.bus.call(Count(), KEYS[0], timeout=PATIENCE)


async def test_a_takeover_that_is_held_up_names_the_transaction_and_goes_on_when_it_ends(stage, monkeypatch, caplog):
    await (await stage.start(counter)).stop()
    monkeypatch.setattr(restore, "SETTLING_PATIENCE", 0.5)
    async with open_transaction(stage, stage.topic("counter.state")) as words:
        running = stage.launch(counter)
        await until_async(lambda: words in " ".join(running.app.troubles()), PATIENCE)
        assert words in caplog.text
    await stage.bus.call(Count(), KEYS[0], timeout=PATIENCE)


@pytest.mark.long
async def test_a_broker_that_is_stopped_amid_commits_leaves_no_transaction_open(java, tmp_path, namespace):
    """It fails now and then on Kafka 4.4, which can also drop a marker as it starts. See docs/production.md."""
    broker = Broker(tmp_path / "broker")

    async def commit_until_it_fails(writer, partition):
        with contextlib.suppress(Unavailable):
            while True:
                await writer.write({partition: rows(b"row")})

    async def have_all_committed():
        return min((await bench.log.ends(partitions)).values()) > 10

    async def is_settled():
        with contextlib.suppress(Unavailable):
            for number in range(len(partitions)):
                await bench.writer(f"writer-{number}")
            return {each: await bench.log.stable_end(each) for each in partitions} == await bench.log.ends(partitions)

    with contextlib.ExitStack() as stack:
        stack.callback(broker.kill)
        await asyncio.to_thread(broker.start)
        async with Bench(KafkaLog(Settings(brokers=broker.address)), namespace) as bench:
            partitions = [await bench.partition(f"topic-{number}") for number in range(12)]
            writers = [await bench.writer(f"writer-{number}") for number in range(len(partitions))]
            commits = asyncio.gather(*map(commit_until_it_fails, writers, partitions))
            await until_async(have_all_committed)
            await asyncio.to_thread(broker.stop)
            await asyncio.to_thread(broker.start)
            commits.cancel()
            await until_async(is_settled, 30)
