"""A broker and one `sagabus run` process for each module, with default settings, for the length of a benchmark."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import meter
from benchmarks.common import HOST
from sagabus import Settings
from sagabus.broker import Broker
from sagabus.broker.ports import free_ports

# Not resolved: `builds.apart` links to this package from a folder where no checkout of sagabus can be imported.
ROOT = Path(__file__).parent.parent
OPTIMISING_JVM = ("-XX:TieredStopAtLevel=4",)


@dataclass
class Service:
    process: subprocess.Popen[bytes]
    port: int

    def get(self, path: str) -> str:
        with urllib.request.urlopen(f"http://{HOST}:{self.port}{path}", timeout=30) as response:
            return str(response.read().decode())

    def wait_ready(self, timeout: float = 300) -> None:
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.get("/readyz")
                return
            time.sleep(0.02)
        raise RuntimeError(f"{self.process.args!r} did not become ready.")

    def metric(self, prefix: str) -> float:
        """The sum of the samples whose line begins so."""
        return sum(float(line.split()[-1]) for line in self.get("/metrics").splitlines() if line.startswith(prefix))

    def peak_megabytes(self) -> float:
        return self._megabytes("VmHWM:")

    def resident_megabytes(self) -> float:
        return self._megabytes("VmRSS:")

    def cpu_seconds(self) -> float:
        return meter.cpu_seconds([self.process.pid])

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def _megabytes(self, label: str) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split(label)[1].split()[0]) / 1000


@dataclass
class Borrowed:
    """A broker that another process runs."""

    pid: int
    directory: Path


@dataclass
class Rig:
    broker: Broker | Borrowed
    settings: Settings
    services: list[Service] = field(default_factory=list)

    def move_to(self, namespace: str) -> None:
        self.settings = self.settings.model_copy(update={"namespace": namespace})

    def cpu_seconds(self) -> float:
        """Of the services and of this process, which is their client."""
        return time.process_time() + sum(service.cpu_seconds() for service in self.services)

    def start(self, module: str, environment: Mapping[str, str] | None = None) -> Service:
        (port,) = free_ports(1)
        settings = {"BROKERS": self.settings.brokers, "STATE_DIR": self.settings.state_dir, "METRICS_PORT": port}
        settings |= {"NAMESPACE": self.settings.namespace, "PARTITIONS": self.settings.partitions or ""}
        variables = {
            **os.environ,
            **{f"SAGABUS_{name}": str(value) for name, value in settings.items()},
            **(environment or {}),
        }
        process = subprocess.Popen(
            [sys.executable, "-m", "sagabus", "run", *module.split()], cwd=ROOT, env=variables, stdout=sys.stderr
        )
        self.services.append(Service(process, port))
        return self.services[-1]

    def start_all(self, modules: Sequence[str], environment: Mapping[str, str] | None = None) -> list[Service]:
        services = [self.start(module, environment) for module in modules]
        for service in services:
            service.wait_ready()
        return services

    def stop_all(self) -> None:
        for service in self.services:
            service.process.terminate()
        while self.services:
            self.services.pop().process.wait()


@contextlib.contextmanager
def rig(fsync: bool, partitions: int | None = None, jvm_options: Sequence[str] = ()) -> Iterator[Rig]:
    with (
        tempfile.TemporaryDirectory(prefix="sagabus-") as folder,
        Broker(Path(folder, "kafka"), fsync=fsync, jvm_options=jvm_options) as broker,
        _rig_on(broker, brokers=broker.address, partitions=partitions) as made,
    ):
        yield made


def add_borrow_option(parser: argparse.ArgumentParser, required: bool = False) -> None:
    names = ("ADDRESS", "PID", "FOLDER", "NAMESPACE")
    parser.add_argument("--borrow", nargs=4, metavar=names, required=required, help="the comparison's broker")


def borrowed(option: Sequence[str], partitions: int | None = None) -> contextlib.AbstractContextManager[Rig]:
    address, pid, folder, namespace = option
    return _rig_on(Borrowed(int(pid), Path(folder)), brokers=address, namespace=namespace, partitions=partitions)


@contextlib.contextmanager
def _rig_on(broker: Broker | Borrowed, **settings: Any) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="sagabus-state-") as folder:
        made = Rig(broker, Settings(state_dir=Path(folder), **settings))
        try:
            yield made
        finally:
            made.stop_all()
