"""Kafka on loopback: one node that tests must be able to rely on, or three, as in a production cluster."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from sagabus.broker import HOST, Broker, free_ports, new_cluster_id
from tests.support.switchboard import Switchboard

_NODE_IDS = (1, 2, 3)
_REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "controlled.shutdown.enable": True,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


class FavouredBroker(Broker):
    """Gets the CPU before the tests do, if this user may arrange that: clients give up on a Kafka that is starved."""

    def _await_listener(self) -> None:
        # Each thread has its own priority, and only a call for the whole group reaches them all.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PGRP, os.getpgid(self.pid), -5)
        super()._await_listener()


class Cluster:
    """`brokers` maps node ids to nodes, each of which can be killed and started again on its own.

    All traffic to the controllers goes through `switchboard`, which can cut a node off from them.
    """

    def __init__(
        self, directory: Path, properties: Mapping[str, object] | None = None, controllers: Sequence[int] = _NODE_IDS
    ) -> None:
        ports = iter(free_ports(3 * len(_NODE_IDS)))
        fronts, backs = ({node: next(ports) for node in _NODE_IDS} for _ in range(2))
        self.switchboard = Switchboard({node: (fronts[node], backs[node]) for node in controllers})
        voters = ",".join(f"{node}@{HOST}:{fronts[node]}" for node in controllers)
        shared = {**_REPLICATED, "controller.quorum.voters": voters, **(properties or {})}
        cluster_id = new_cluster_id()
        self.brokers: dict[int, Broker] = {}
        for node in _NODE_IDS:
            port = next(ports)
            plain = f"PLAINTEXT://{HOST}:{port}"
            if node in controllers:
                role = {"advertised.listeners": f"{plain},CONTROLLER://{HOST}:{fronts[node]}"}
            else:
                role = {"process.roles": "broker", "listeners": plain}
            self.brokers[node] = Broker(
                directory / f"node-{node}",
                port,
                properties={**shared, **role, "node.id": node},
                controller_port=backs[node],
                cluster_id=cluster_id,
            )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def address(self) -> str:
        return ",".join(broker.address for broker in self.brokers.values())

    def start(self) -> None:
        """Starts the nodes that do not run, all at once: none serves until a majority is up."""
        self.switchboard.open()
        try:
            with ThreadPoolExecutor(len(self.brokers)) as pool:
                list(pool.map(Broker.start, self.brokers.values()))
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        # The last node of a clean shutdown would wait in vain for a quorum.
        for broker in self.brokers.values():
            broker.kill()
        self.switchboard.close()
