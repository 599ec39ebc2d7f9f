"""Three brokers behind proxies, and two processes for each service."""

import asyncio
import contextlib
import os
import shutil
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from chaos.load import Load, insist
from chaos.proxy import Proxy
from chaos.workers import MODULES, SERVICES_OF, Pipe, Worker
from sagabus import Settings, Unavailable
from sagabus.broker import HOST, Broker, free_ports
from sagabus.log.kafka.admin import KafkaAdmin
from sagabus.log.kafka.cluster import Cluster as Connections
from sagabus.log.kafka.metadata import MetadataRequest
from tests.support.cluster import Cluster

NAMESPACE, PARTITIONS, SESSION_TIMEOUT = "chaos", 4, 6
SERVICES = tuple(service for services in SERVICES_OF.values() for service in services)
RECOVERY = 90

# Kafka's own failure detection and cleaning, made quick enough to happen many times in a run.
_BROKER = {
    "broker.session.timeout.ms": 5000,
    "replica.lag.time.max.ms": 10_000,
    "leader.imbalance.check.interval.seconds": 20,
    "log.cleaner.backoff.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    # Each append makes a broker look at every partition in a follower's fetch, so smaller fetches cost it less.
    "num.replica.fetchers": 6,
}
# A worker's batch ends by the clock. If the brokers' many threads crowd it out, it commits little at a time, and each
# commit makes them busier.
_BROKER_NICENESS = 8


async def until(condition: Callable[[], Awaitable[bool]], seconds: float, every: float = 0.25) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := await condition()) and time.monotonic() < deadline:
        await asyncio.sleep(every)
    return met


def _lower_priority(broker: Broker) -> None:
    # Each thread has its own, and only a call for the whole group reaches them all.
    group = os.getpgid(broker.pid)
    os.setpriority(os.PRIO_PGRP, group, os.getpriority(os.PRIO_PROCESS, 0) + _BROKER_NICENESS)


class Rig:
    """Workers and the load reach Kafka through the proxies; replication and the checker do not."""

    load: Load

    def __init__(self, folder: Path, stack: contextlib.AsyncExitStack) -> None:
        self.folder, self._stack = folder, stack
        self.cluster, self.proxy = Cluster(folder, _BROKER), Proxy()
        self.direct = Settings.model_construct(brokers=self.cluster.address, namespace=NAMESPACE)
        self.workers: list[Worker] = []
        self.deaths: list[str] = []
        """Of workers that nobody had told to stop."""
        self.planned_crashes: list[str] | None = None
        """A list only while a message that kills its process is under way: the workers that it has killed."""
        self.pauses = 0
        """How often a worker has been frozen."""
        self._made = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, folder: Path) -> AsyncIterator[Rig]:
        async with contextlib.AsyncExitStack() as stack:
            rig = cls(folder, stack)
            await rig._start()
            yield rig

    def add_worker(self, module: str) -> Worker:
        self._made += 1
        environment = {
            "SAGABUS_BROKERS": self.proxied.brokers,
            "SAGABUS_NAMESPACE": NAMESPACE,
            "SAGABUS_PARTITIONS": PARTITIONS,
            "SAGABUS_SESSION_TIMEOUT": SESSION_TIMEOUT,
            "CHAOS_LEDGER": self.ledger.path,
        }
        worker = Worker(module, self.folder / f"{module.rpartition('.')[2]}-{self._made}", environment)
        self._stack.callback(worker.close)
        self.workers.append(worker)
        worker.start()
        return worker

    def workers_of(self, module: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.module == module]

    async def remove_worker(self, worker: Worker) -> None:
        self.workers.remove(worker)
        await worker.stop()
        await asyncio.to_thread(shutil.rmtree, worker.state_dir, ignore_errors=True)

    @contextlib.contextmanager
    def pausing(self, worker: Worker) -> Iterator[None]:
        self.pauses += 1
        worker.send(signal.SIGSTOP)
        try:
            yield
        finally:
            worker.send(signal.SIGCONT)

    async def restart(self, broker: Broker) -> None:
        await asyncio.to_thread(broker.start)
        await until(self.is_in_sync, RECOVERY, every=0.5)
        _lower_priority(broker)

    async def leader_of(self, partition: tuple[str, int]) -> int:
        with contextlib.closing(Connections(self.direct, RECOVERY)) as connections:
            (node,) = await connections.retry(partial(connections.by_leader, [partition]))
        return node

    async def configure_state(self, services: Iterable[str], config: dict[str, str]) -> dict[str, dict[str, str]]:
        """Returns what each of their state topics had before."""
        with contextlib.closing(KafkaAdmin(self.direct)) as admin:
            layouts = await insist(partial(admin.layouts, [f"{NAMESPACE}.{service}.state" for service in services]))
            await insist(partial(admin.configure, {name: each.config | config for name, each in layouts.items()}))
        return {name: layout.config for name, layout in layouts.items()}

    async def is_in_sync(self) -> bool:
        with contextlib.closing(Connections(self.direct)) as connections, contextlib.suppress(Unavailable):
            topics = (await connections.directory.ask(MetadataRequest(None))).topics
            return all(len(in_sync) == 3 for topic in topics for _, _, _, _, _, in_sync, *_ in topic[4])
        return False

    async def has_dropped(self, node: int) -> bool:
        """Whether the other brokers have given that one up."""
        with contextlib.closing(Connections(self.direct)) as connections, contextlib.suppress(Unavailable):
            await connections.directory.refresh([])
            return node not in connections.directory.brokers
        return False

    async def stop_workers(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self.workers))
        self.ledger.close()

    async def _start(self) -> None:
        addresses = await self._put_proxies_in_front()
        self.proxied = Settings.model_construct(brokers=",".join(addresses), namespace=NAMESPACE, partitions=PARTITIONS)
        self._stack.callback(self.cluster.kill)
        await asyncio.to_thread(self.cluster.start)
        await until(self._has_all_brokers, 60)
        self.ledger = Pipe(self.folder / "depot.ledger")
        self._stack.callback(self.ledger.close)
        for module in 2 * MODULES:
            self.add_worker(module)
        for worker in self.workers:
            await worker.require_ready()
        for broker in self.cluster.brokers.values():
            _lower_priority(broker)
        self._stack.callback(asyncio.create_task(self._supervise()).cancel)

    async def _has_all_brokers(self) -> bool:
        with contextlib.closing(Connections(self.direct)) as connections:
            return len((await connections.directory.ask(MetadataRequest([]))).brokers) == 3

    async def _put_proxies_in_front(self) -> list[str]:
        self._stack.callback(self.proxy.close)
        brokers, addresses = self.cluster.brokers.values(), []
        taken = {port for broker in brokers for port in (broker.port, broker.controller_port)}
        taken |= {front for front, _ in self.cluster.switchboard.ports.values()}
        ports = (port for port in free_ports(5 * len(brokers)) if port not in taken)
        for node, broker in self.cluster.brokers.items():
            front, back, properties = next(ports), next(ports), broker.properties
            properties["listeners"] = f"{properties['listeners']},PROXIED://{HOST}:{back}"
            properties["advertised.listeners"] = f"{properties['advertised.listeners']},PROXIED://{HOST}:{front}"
            properties["listener.security.protocol.map"] = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT"
            await self.proxy.listen(node, front, back)
            addresses.append(f"{HOST}:{front}")
        return addresses

    async def _supervise(self) -> None:
        while True:
            for worker in self.workers:
                if worker.has_died:
                    if self.planned_crashes is not None and worker.has_segfaulted:
                        self.planned_crashes.append(worker.name)
                    else:
                        said = worker.log.file.read_text(errors="replace")[-2000:]
                        self.deaths.append(f"{worker.name} exited by itself. {worker.log.file} ends:\n{said}")
                    worker.kill()
                    worker.start()
            await asyncio.sleep(0.5)
