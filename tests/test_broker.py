"""The launcher of a real local Kafka."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sagabus.broker import HOST, Broker, BrokerError, PortInUseError, ToolchainMissingError, free_ports, java_command
from sagabus.broker.jars import jar_directory
from sagabus.broker.ports import is_listening
from sagabus.broker.properties import render
from tests.support import Cluster, kafka_tool, kcat, until


def create_topic(address, topic):
    kafka_tool("TopicCommand", address, "--create", "--topic", topic, "--partitions", "1")


def read(address, topic):
    return kcat(address, "-C", "-e", "-q", "-t", topic).split()


def test_records_make_a_round_trip(broker, namespace):
    create_topic(broker.address, namespace)
    kcat(broker.address, "-P", "-t", namespace, stdin="one\ntwo\n")
    assert read(broker.address, namespace) == ["one", "two"]


@pytest.mark.long
def test_records_survive_a_kill_and_a_restart_on_other_ports(java, tmp_path):
    folder = tmp_path / "odd name, with a comma"
    with Broker(folder, fsync=True) as first:
        create_topic(first.address, "kept")
        kcat(first.address, "-P", "-t", "kept", stdin="one\n")
        described = kafka_tool("TopicCommand", first.address, "--describe", "--topic", "kept")
        assert "flush.messages=1" in described
        with pytest.raises(BrokerError, match="Another broker runs in"):
            Broker(folder).start()
        first.kill()
        assert first.wait() == -9
    with Broker(folder) as second:
        assert read(second.address, "kept") == ["one"]
    assert second.wait() == 143, "the JVM's status after a clean shutdown on SIGTERM"


def test_kafka_dies_with_its_parent_but_not_with_the_thread_that_started_it(java, tmp_path):
    script = (
        "import sys, threading; from sagabus.broker import Broker; broker = Broker(sys.argv[1]);"
        "thread = threading.Thread(target=broker.start); thread.start(); thread.join();"
        "print(broker.port, flush=True); broker.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as parent:
        try:
            port = int(parent.stdout.readline())
            assert "1 brokers" in kcat(f"{HOST}:{port}", "-L")
        finally:
            parent.kill()
    until(lambda: not is_listening(port))


@pytest.mark.long
def test_a_cluster_keeps_its_records_when_the_leader_dies(java, tmp_path):
    with Cluster(tmp_path) as cluster:
        create_topic(cluster.address, "kept")
        kcat(cluster.address, "-P", "-t", "kept", stdin="one\n")
        (partition,) = json.loads(kcat(cluster.address, "-L", "-J", "-t", "kept"))["topics"][0]["partitions"]
        assert len(partition["isrs"]) == 3
        cluster.brokers[partition["leader"]].kill()
        survivor = next(node for node in cluster.brokers.values() if node.running)
        assert read(survivor.address, "kept") == ["one"]


def test_a_taken_port_is_named(java, tmp_path):
    (port,) = free_ports(1)
    with socket.create_server((HOST, port)), pytest.raises(PortInUseError, match=f"{port}: the port is taken"):
        Broker(tmp_path, port).start()


def test_a_bad_property_is_named_in_one_line(java, tmp_path):
    with pytest.raises(BrokerError, match=r"num\.io\.threads") as raised:
        Broker(tmp_path, properties={"num.io.threads": "many"}).start()
    assert "\n" not in str(raised.value)


def test_properties_are_escaped_for_java():
    assert render({"a": False, "b": "é\\\n😀"}) == "a=false\nb=\\u00e9\\u005c\\u000a\\ud83d\\ude00\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A machine with an empty cache, on which only the scripts given to the returned function are installed."""
    real_path = os.environ["PATH"]
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("KAFKA_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH='{real_path}'\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return script


@pytest.mark.parametrize(
    ("banner", "message"),
    [
        (None, "`java` is not on PATH"),
        ("Unable to locate a Java Runtime.", "does not run"),
        ('java version "1.8.0_402"', "is Java 8"),
        ('openjdk version "25.0.3"', "Install Maven"),
    ],
)
def test_a_missing_toolchain_is_named(install, banner, message):
    if banner:
        install("java", f"echo '{banner}' >&2")
    with pytest.raises(ToolchainMissingError, match=message):
        java_command("kafka.Kafka")


def test_kafka_home_needs_no_maven_but_must_hold_kafka(install, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(BrokerError, match="KAFKA_HOME"):
        jar_directory()
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs" / "kafka_2.13-4.4.0.jar").touch()
    assert jar_directory() == tmp_path / "libs"


def test_a_broken_download_is_not_kept(install):
    install("mvn", "mkdir libs; touch libs/half.jar; echo '[ERROR] no network'; exit 1")
    with pytest.raises(BrokerError, match="no network"):
        jar_directory()
    install("mvn", "mkdir libs; touch libs/whole.jar")
    assert [jar.name for jar in jar_directory().iterdir()] == ["whole.jar"]


def test_callers_at_the_same_time_download_once(install, tmp_path: Path):
    install("mvn", f"echo call >> '{tmp_path}/calls'; mkdir libs")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: jar_directory(), range(8)))) == 1
    assert (tmp_path / "calls").read_text() == "call\n"
