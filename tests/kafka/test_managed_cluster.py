"""The rules of a cluster that somebody else runs: policies, quotas, limits and expiry, on a real Kafka."""

import random
import re
import subprocess
import time

import pytest

from sagabus import BadInput, Refused, Settings, Unavailable, app
from sagabus.broker import HOST, Broker, free_ports
from sagabus.broker.jars import jar_directory
from sagabus.broker.ports import is_listening
from sagabus.log.base import TopicSpec
from sagabus.log.kafka import KafkaLog, connect, health
from sagabus.log.kafka.admin import KafkaAdmin
from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.writer import KafkaWriter, RequestLimit
from sagabus.worker import writer
from tests.kafka.services import Count, counter
from tests.kafka.stage import Stage
from tests.log.test_conformance import take_until
from tests.security.secured import token
from tests.support import require, until_async
from tests.support.logs import Bench, rows
from tests.support.processes import PATIENCE, ROOT
from tests.support.quotas import quota

OAUTH = "listener.name.sasl_plaintext.oauthbearer.sasl"


def kafka_with_plugins(folder):
    libs, classes = folder / "libs", folder / "classes"
    libs.mkdir()
    for jar in jar_directory().glob("*.jar"):
        (libs / jar.name).symlink_to(jar)
    source = ROOT / "tests/kafka/Managed.java"
    subprocess.run([require("javac"), "-proc:none", "-cp", libs / "*", "-d", classes, source], check=True)
    subprocess.run([require("jar"), "cf", libs / "managed.jar", "-C", classes, "."], check=True)
    return folder


@pytest.fixture(scope="module")
def managed(java, tmp_path_factory):
    folder, (port, oauth, controller) = tmp_path_factory.mktemp("managed"), free_ports(3)
    ports = {"PLAINTEXT": port, "SASL_PLAINTEXT": oauth, "CONTROLLER": controller}
    properties = {
        "listeners": ",".join(f"{name}://{HOST}:{number}" for name, number in ports.items()),
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{OAUTH}.jaas.config": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";',
        f"{OAUTH}.server.callback.handler.class": "Managed$Extensions",
        "create.topic.policy.class.name": "Managed$Policy",
        "socket.request.max.bytes": 2**20,
        "transactional.id.expiration.ms": 6000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 250,
        # So that a small excess is throttled at once.
        "quota.window.num": 2,
    }
    broker = Broker(folder / "kafka", port, properties=properties, controller_port=controller)
    broker.oauth_port = oauth
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KAFKA_HOME", str(kafka_with_plugins(folder)))
        broker.start()
    yield broker
    broker.kill()


@pytest.fixture
async def bench(managed, namespace):
    async with Bench(KafkaLog(Settings(brokers=managed.address, namespace=namespace)), namespace) as bench:
        yield bench


@pytest.fixture
async def stage(managed, namespace, tmp_path):
    async with Stage(managed.address, namespace, tmp_path, partitions=1) as stage:
        yield stage


def noise(size):
    return random.Random(size).randbytes(size)


async def test_a_service_runs_where_the_cluster_decides_segments_and_replication(managed, tmp_path):
    async with Stage(managed.address, "serverless", tmp_path, partitions=1) as stage:
        await stage.start(counter)
        assert await stage.count("a") == [1]


async def test_only_what_a_cluster_refuses_is_left_out_of_a_topic(bench, managed):
    sizes = {"large-segments.small": str(8 * 2**20), "large-segments.large": str(64 * 2**20)}
    await bench.log.create([TopicSpec(n, 1, {"cleanup.policy": "compact", "segment.bytes": sizes[n]}) for n in sizes])
    admin = KafkaAdmin(Settings(brokers=managed.address))
    bench.callback(admin.close)
    small, large = map((await admin.layouts(sizes)).get, sizes)
    kept = {"cleanup.policy": "compact", "min.insync.replicas": "1", "unclean.leader.election.enable": "false"}
    assert (small.config, large.config) == (kept, kept | {"segment.bytes": sizes["large-segments.large"]})


async def test_a_cluster_that_creates_no_topic_is_quoted(bench):
    with pytest.raises(Refused, match=r"closed\.topic: Topics are made in the console"):
        await bench.log.create([TopicSpec("closed.topic", 1, {})])


async def test_a_limit_on_requests_is_named_and_then_kept_to(bench):
    name = await bench.topic(partitions=3, config={"max.message.bytes": str(2**20)})
    records = {(name, number): rows(noise(600_000)) for number in range(3)}
    with pytest.raises(Unavailable, match=r"1,800,\d+ bytes.*socket.request.max.bytes"):
        await (await bench.writer("owner")).write(records)
    await (await bench.writer("owner")).write(records)
    assert await bench.values(*records) == [noise(600_000)] * 3


async def test_oauth_extensions_reach_the_broker(managed):
    await until_async(lambda: is_listening(managed.oauth_port))

    async def topics(extensions):
        oauth = {"sasl_mechanism": "OAUTHBEARER", "sasl_token": lambda: token("user"), "sasl_extensions": extensions}
        async with Bench(KafkaLog(Settings(brokers=f"{HOST}:{managed.oauth_port}", **oauth)), "") as bench:
            return await bench.log.describe(["absent"])

    assert await topics("logicalCluster=one, identityPoolId=a=b") == {}
    with pytest.raises(Refused, match="its extensions"):
        await topics("")


@pytest.mark.parametrize("extensions", ["cluster", "auth=x", "a-b=c", "a=\x01"])
def test_malformed_extensions_are_refused(extensions):
    with pytest.raises(BadInput, match="SAGABUS_SASL_EXTENSIONS"):
        Settings.load(sasl_mechanism="OAUTHBEARER", sasl_token=str, sasl_extensions=extensions)


async def test_a_clock_that_is_far_ahead_is_named(bench, monkeypatch):
    partition, writer, now = await bench.partition(), await bench.writer("owner"), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    with pytest.raises(Refused, match="This machine's clock"):
        await writer.write({partition: rows(b"early")})


async def test_a_pause_longer_than_a_request_may_take_is_waited_out(bench, managed, caplog):
    partition, timeout = await bench.partition(), 2
    settings = Settings(brokers=managed.address, client_id=bench.namespace)
    writer, written = KafkaWriter(Cluster(settings, timeout), f"{bench.namespace}.owner", RequestLimit()), []
    bench.callback(writer.close)
    await writer.start()

    async def is_held_back():
        written.append(noise(20_000 + len(written)))
        await writer.write({partition: rows(written[-1])})
        return any(float(seconds) > timeout for seconds in re.findall(r"back for ([\d.]+) s", caplog.text))

    async with quota(managed.address, bench.namespace, producer_byte_rate=4000):
        await until_async(is_held_back, PATIENCE)
        assert await bench.values(partition) == written
    await writer.write({partition: rows(b"last")})
    assert await bench.values(partition) == [*written, b"last"]


async def test_a_service_has_a_quota_of_its_own_and_keeps_its_partitions_under_it(stage, managed, caplog):
    running, totals = await stage.start(counter), []

    async def is_held_back():
        totals.append((await stage.bus.call(Count(padding=noise(10_000).hex()), "a", timeout=PATIENCE)).total)
        return f'holds client "{stage.topic("counter")}" back' in caplog.text

    async with quota(managed.address, stage.topic("counter"), producer_byte_rate=7000):
        await until_async(is_held_back, PATIENCE)
    totals += await stage.count("a")
    assert totals == list(range(1, len(totals) + 1))
    assert running.metric("sagabus_partition_restarts_total") == 0


async def test_a_reader_that_a_quota_starves_says_so(bench, managed, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0)
    partition, writer = await bench.partition(), await bench.writer()
    reader, values = bench.reader({partition: 0}), []

    async def is_starved():
        # With no patience, a broker that has yet to learn of the new topic is trouble too, for a moment.
        if not (starved := "over its quota" in reader.trouble()):
            values.extend(record.value for _, records in reader.take() for record in records)
            await writer.write({partition: rows(noise(5000))})
        return starved

    async with quota(managed.address, bench.namespace, consumer_byte_rate=2000):
        await until_async(is_starved)
    end = (await bench.log.ends([partition]))[partition]
    assert values + await take_until(reader, partition, end) == [noise(5000)] * end
    assert reader.trouble() == ""


async def test_an_idle_service_outlasts_the_expiry_of_transactional_ids(stage, bench, monkeypatch):
    monkeypatch.setattr(writer, "_LONGEST_IDLE", 0.5)
    monkeypatch.setattr(app, "_RECHECK_EVERY", 0.5)
    monkeypatch.setattr(connect, "_IDLE_MS", 200)
    running, admin = await stage.start(counter), KafkaAdmin(stage.settings)
    bench.callback(admin.close)
    partition, idle = await bench.partition(), await bench.writer("idle")

    async def has_expired():
        return not await admin.transactional_ids(stage.topic("idle"))

    await until_async(has_expired, PATIENCE)
    with pytest.raises(Unavailable, match=r"transactional\.id\.expiration\.ms"):
        await idle.write({partition: rows(b"late")})
    assert (await stage.count("a"), stage.journal.of("a").count("began")) == ([1], 1)
    assert running.metric("sagabus_partition_restarts_total") == 0
