"""What only ZooKeeper, two brokers or an old release can show. `python -m tests.oldest` runs it."""

import contextlib

import pytest

from sagabus import Refused, Settings
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.admin import KafkaAdmin
from tests.kafka.services import FOLDER, counter
from tests.kafka.stage import KEYS, Stage
from tests.oldest.cluster import OLDEST, TOO_OLD, ZooKeeperCluster
from tests.support.logs import Bench


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with ZooKeeperCluster(tmp_path_factory.mktemp("two"), OLDEST) as cluster:
        yield cluster


@pytest.mark.parametrize("node", [1, 2])
async def test_topics_are_changed_whichever_broker_is_given(two, namespace, node):
    settings = Settings(brokers=two.addresses[node])
    async with Bench(KafkaLog(settings), namespace) as bench:
        admin, name = bench.enter_context(contextlib.closing(KafkaAdmin(settings))), await bench.topic()
        await admin.grow([name], 3)
        topic = (await bench.log.describe([name]))[name]
        assert (topic.partitions, topic.replicas, topic.min_in_sync) == (3, 2, 1)
        await admin.delete([name])
        assert await bench.log.describe([name]) == {}


async def test_work_goes_on_while_one_of_two_brokers_is_stopped(two, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    async with Stage(two.address, namespace, tmp_path) as stage:
        await stage.start(counter)
        assert await stage.count(*KEYS) == [1, 1]
        two.stop(1)
        try:
            assert await stage.count(*KEYS) == [2, 2]
        finally:
            two.start(1)


async def test_an_older_kafka_is_refused_with_the_cause(tmp_path, namespace):
    with ZooKeeperCluster(tmp_path, TOO_OLD, brokers=1) as cluster:
        async with Bench(KafkaLog(Settings(brokers=cluster.address)), namespace) as bench:
            with pytest.raises(Refused, match=r"Metadata v10.*Kafka 3\.0 or later"):
                await bench.topic()
