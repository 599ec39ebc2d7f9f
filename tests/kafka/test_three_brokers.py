"""A broker that is cut off from the controller, and only from it, goes on answering as the leader that it was.

The checks of a topic's replication are here too, because they need the same three brokers.
"""

import asyncio
import contextlib
import itertools
from functools import partial

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from sagabus import Client, Refused, Settings, Unavailable
from sagabus.log.kafka import KafkaLog, health, offsets
from sagabus.log.kafka.cluster import GROUP
from sagabus.log.kafka.cluster import Cluster as Connections
from sagabus.log.kafka.metadata import MetadataRequest
from sagabus.log.safety import safe_config
from sagabus.log.topics import CONFIGS
from sagabus.monitor.monitor import Monitor
from tests.kafka.services import counter
from tests.kafka.stage import Stage
from tests.log.test_conformance import take_until
from tests.support import until_async
from tests.support.cluster import Cluster
from tests.support.logs import Bench, rows

CONTROLLER, DEPOSED, THIRD = 1, 2, 3
# Each takes a moment on this cluster, and a leader stays where it was put.
QUICK = {"broker.session.timeout.ms": 3000, "auto.leader.rebalance.enable": False, "offsets.topic.num.partitions": 3}


class Three:
    def __init__(self, cluster):
        self.cluster = cluster

    def address(self, node):
        return self.cluster.brokers[node].address

    def bench(self, node, namespace):
        return Bench(KafkaLog(Settings(brokers=self.address(node))), namespace)

    async def ask(self, node, topics):
        """What that broker alone believes."""
        settings = Settings(brokers=self.address(node))
        with contextlib.closing(Connections(settings)) as cluster:
            return await cluster.connections.send(settings.addresses[0], MetadataRequest(topics))

    async def is_whole(self):
        views = [await self.ask(node, None) for node in self.cluster.brokers]
        partitions = [partition for view in views for topic in view.topics for partition in topic[4]]
        return all(len(view.brokers) == 3 for view in views) and all({*each[4]} == {*each[5]} for each in partitions)

    async def create(self, name, config, replicas=(DEPOSED, CONTROLLER, THIRD)):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address(CONTROLLER))
        await admin.start()
        try:
            response = await admin.create_topics([NewTopic(name, -1, -1, {0: list(replicas)}, config)])
        finally:
            await admin.close()
        assert not response.topic_errors[0][1], response

        async def all_know():
            return not any([(await self.ask(node, [name])).topics[0][0] for node in self.cluster.brokers])

        await until_async(all_know)
        return name, 0

    @contextlib.asynccontextmanager
    async def deposing(self, node=DEPOSED):
        async def is_replaced():
            views = [await self.ask(other, []) for other in self.cluster.brokers.keys() - {node}]
            return all(node not in [broker[0] for broker in view.brokers] for view in views)

        with self.cluster.switchboard.cutting_off(node):
            await until_async(is_replaced, 60)
            assert len((await self.ask(node, [])).brokers) == 3
            yield


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("three"), QUICK, controllers=[CONTROLLER]) as cluster:
        yield cluster


@pytest.fixture
async def three(cluster):
    cluster.start()
    await until_async((three := Three(cluster)).is_whole, 90)
    return three


@pytest.fixture
async def stage(three, namespace, tmp_path):
    async with Stage(three.address(CONTROLLER), namespace, tmp_path, partitions=1) as stage:
        yield stage


async def test_the_topics_of_a_service_are_made_safe(stage, three, caplog):
    await stage.start(counter)
    async with three.bench(CONTROLLER, stage.namespace) as bench:
        topics = await bench.log.describe(await stage.outside.topics(stage.namespace))
    assert {(each.replicas, each.min_in_sync, each.unclean_election) for each in topics.values()} == {(3, 2, False)}
    assert "kafka-configs.sh" not in caplog.text and "replication factor" not in caplog.text


@pytest.mark.parametrize(
    ("option", "value"), [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")]
)
async def test_a_topic_that_can_lose_commits_is_refused(stage, three, option, value):
    state, _ = await three.create(stage.topic("counter.state"), CONFIGS["state"] | {option: value})
    with pytest.raises(Refused, match=f"{state} has {option}={value}.*--topic {state} --add-config {option}="):
        await stage.start(counter)


async def test_a_topic_with_two_replicas_is_served_with_a_warning(stage, three, caplog):
    await three.create(stage.topic("counter.state"), CONFIGS["state"], [CONTROLLER, THIRD])
    await stage.start(counter)
    assert await stage.count("a") == [1]
    assert caplog.text.count("so writes stop while any replica is away") == 1
    assert caplog.text.count("a replication factor of 2, so losing a broker") == 1


async def test_workers_neither_wait_on_a_deposed_leader_nor_restore_from_it(stage, three, caplog):
    for channel in "state", "commands":
        await three.create(stage.topic(f"counter.{channel}"), CONFIGS[channel] | safe_config(3))
    first = await stage.start(counter)
    assert await stage.count("a") == [1]
    async with three.deposing():
        assert [await stage.count("a") for _ in range(5)] == [[2], [3], [4], [5], [6]]
        await first.stop()
        await stage.start(counter, disk="new-disk", brokers=three.address(DEPOSED))
        assert await stage.count("a") == [7]
    assert len(await stage.outside.read(stage.topic("counter.events"))) == 7
    assert "INPUT LOST" not in caplog.text


async def test_an_idle_reader_and_a_watermark_follow_the_new_leader(three, namespace, monkeypatch):
    partition = await three.create(f"{namespace}.topic", {})
    # So that only the other replicas can give the old leader away.
    monkeypatch.setattr(offsets, "FRESH_FOR", 1e12)
    async with three.bench(DEPOSED, namespace) as reading, three.bench(DEPOSED, namespace) as timing:
        await (await reading.writer()).write({partition: rows(b"before")})
        reader = reading.reader({partition: 0})
        assert await take_until(reader, partition, 1) == [b"before"]
        assert await timing.log.ends([partition]) == {partition: 1}
        async with three.deposing(), three.bench(CONTROLLER, namespace) as writing:
            await (await writing.writer()).write({partition: rows(b"after")})
            assert await timing.log.ends([partition]) == {partition: 2}
            assert await take_until(reader, partition, 2) == [b"after"]


async def test_a_member_leaves_a_deposed_coordinator_that_still_takes_its_heartbeats(three, namespace):
    topic, _ = await three.create(f"{namespace}.topic", {})
    for group in (f"{namespace}-{number}" for number in itertools.count()):
        with contextlib.closing(Connections(Settings(brokers=three.address(CONTROLLER)), 60)) as cluster:
            if (node := await cluster.retry(partial(cluster.coordinator, GROUP, group))) != CONTROLLER:
                break
    async with three.bench(node, group) as old, three.bench(CONTROLLER, group) as new:
        first = old.join(topic, 2)
        await until_async(lambda: first.share.assigned == {0, 1})
        async with three.deposing(node):
            second = new.join(topic, 2)
            second.stand_by({0: "warm", 1: "warm"})
            await until_async(lambda: second.alive() and len(first.share.assigned) < 2, 60)


async def test_the_monitor_waits_for_a_cluster_that_answers_but_cannot_create_its_changelog(
    stage, three, caplog, monkeypatch
):
    settings = stage.settings.model_copy(update={"state_dir": stage.folder})
    # A short timeout, so that a creation is given up sooner.
    monkeypatch.setattr(log := KafkaLog(settings), "_cluster", Connections(settings, 2))

    async def goes_on_until(condition):
        await until_async(lambda: running.done() or condition(), 120)
        assert not running.done(), running.exception()

    async with Client(settings, log=log) as bus:
        monitor = Monitor(bus, ["job"], "main", keep=10)
        with three.cluster.switchboard.cutting_off(CONTROLLER):
            running = asyncio.create_task(monitor.run())
            await goes_on_until(lambda: "The monitor waits for its topics" in caplog.text)
        await goes_on_until(lambda: monitor._feed)
        running.cancel()
        await asyncio.wait([running])


async def test_a_client_that_reaches_only_a_deposed_broker_does_not_believe_it(three, namespace, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0)
    partition = await three.create(f"{namespace}.topic", {})
    async with three.deposing(), three.bench(DEPOSED, namespace) as informed, three.bench(DEPOSED, namespace) as new:
        assert await informed.log.ends([partition]) == {partition: 0}
        for node in CONTROLLER, THIRD:
            three.cluster.brokers[node].kill()
        readers = informed.reader({partition: 0}), new.reader({partition: 0})
        assert "names leaders that have been replaced" in await until_async(readers[0].trouble)
        assert "may be cut off from its cluster" in await until_async(readers[1].trouble)
        with pytest.raises(Unavailable, match="too few of its in-sync replicas answer"):
            await new.log.ends([partition])
