"""An old Kafka as it was usually run: with ZooKeeper."""

import contextlib
from pathlib import Path
from typing import Self

from sagabus.broker import HOST, free_ports, java_command
from sagabus.broker.child import Child, failure_line
from sagabus.broker.jars import fetched_jars
from sagabus.broker.java import SERVER_OPTIONS
from sagabus.broker.ports import is_listening
from sagabus.broker.properties import render
from tests.support import until

OLDEST = "3.0.0"
TOO_OLD = "2.7.2"
"""The last release without topic ids."""


class ZooKeeperCluster(contextlib.ExitStack):
    def __init__(self, folder: Path, version: str, brokers: int = 2) -> None:
        super().__init__()
        artifacts = ("org.apache.kafka", "kafka_2.13", version), ("org.slf4j", "slf4j-simple", "1.7.30")
        self._folder, self._jars = folder, fetched_jars(version, artifacts)
        self._zookeeper, *ports = free_ports(1 + brokers)
        self.addresses = {node: f"{HOST}:{port}" for node, port in enumerate(ports, 1)}
        self.address = ",".join(self.addresses.values())
        self._brokers: dict[int, Child] = {}

    def __enter__(self) -> Self:
        try:
            settings = {"clientPort": self._zookeeper, "clientPortAddress": HOST, "admin.enableServer": False}
            settings |= {"dataDir": "zookeeper", "forceSync": "no"}
            self._launch("zookeeper", "org.apache.zookeeper.server.ZooKeeperServerMain", settings)
            until(lambda: is_listening(self._zookeeper), 60)
            for node in self.addresses:
                self.start(node)
        except BaseException:
            self.close()
            raise
        return self

    def start(self, node: int) -> None:
        settings = {
            "broker.id": node,
            "listeners": f"PLAINTEXT://{self.addresses[node]}",
            "zookeeper.connect": f"{HOST}:{self._zookeeper}",
            "log.dirs": f"data-{node}",
            "auto.create.topics.enable": False,
            "offsets.topic.replication.factor": len(self.addresses),
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": len(self.addresses),
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 4,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "log.cleaner.dedupe.buffer.size": 32 * 2**20,
        }
        child = self._brokers[node] = self._launch(f"broker-{node}", "kafka.Kafka", settings)
        log = self._folder / f"broker-{node}.log"
        # It listens long before it has registered.
        until(lambda: f"[KafkaServer id={node}] started" in log.read_text() or not child.running, 120)
        assert child.running, failure_line(log)

    def stop(self, node: int) -> None:
        self._brokers[node].stop(60)

    def _launch(self, name: str, main_class: str, settings: dict) -> Child:
        config, log = self._folder / f"{name}.properties", self._folder / f"{name}.log"
        config.write_text(render(settings))
        log.unlink(missing_ok=True)
        command = java_command(main_class, str(config), options=SERVER_OPTIONS, jars=self._jars)
        child = Child(command, cwd=self._folder, log=log)
        self.callback(child.kill)
        return child
