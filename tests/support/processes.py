"""Real `sagabus run` processes, to be watched through their own endpoints and hit with real signals."""

import itertools
import os
import signal
import subprocess
import sys
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from sagabus import Settings
from sagabus.broker import HOST, free_ports
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PATIENCE = 120

# Sets are ordered by it, so nothing that a restart must agree on may be.
_hash_seeds = itertools.count(1)


class Process:
    """Keeps its state folder, port and log file from one start to the next, but not its hash seed."""

    def __init__(self, modules: tuple[str, ...], folder: Path, environment: Mapping[str, str], cwd: Path) -> None:
        folder.mkdir(parents=True)
        own = {"SAGABUS_STATE_DIR": str(folder / "state"), "SAGABUS_METRICS_PORT": str(*free_ports(1))}
        self.modules, self.environment, self.cwd = modules, {**own, **environment}, cwd
        self.state_dir = Path(self.environment["SAGABUS_STATE_DIR"])
        self.port = int(self.environment["SAGABUS_METRICS_PORT"])
        self.log_file = folder / "output.log"
        self.start()

    def __repr__(self) -> str:
        return f"<sagabus run {' '.join(self.modules)}, logging to {self.log_file}>"

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        return self.log_file.read_text(errors="replace")

    def start(self) -> Self:
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-m", "sagabus", "run", *self.modules],
                cwd=self.cwd,
                env={**self.environment, "PYTHONHASHSEED": str(next(_hash_seeds))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def get(self, path: str) -> str | None:
        """The body, or None unless the answer is 200."""
        try:
            with urllib.request.urlopen(f"http://{HOST}:{self.port}{path}", timeout=10) as response:
                return response.read().decode()
        except OSError:
            return None

    def ready(self) -> bool:
        assert self.running, f"{self} ended with status {self._child.returncode}:\n{self.output[-4000:]}"
        return self.get("/readyz") is not None

    def wait_ready(self, timeout: float = PATIENCE) -> Self:
        until(self.ready, timeout, f"{self} to be ready")
        return self

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples with this full name and these labels; 0 if there is none, or no answer."""
        families = text_string_to_metric_families(self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = PATIENCE) -> int:
        """The exit status."""
        return self._child.wait(timeout)

    def stop(self) -> int:
        """SIGTERM; returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def restart(self) -> Self:
        """Kills it if it still runs. Does not wait until it is ready."""
        self.kill()
        return self.start()


class Processes:
    """`with Processes(tmp_path, settings) as processes: processes.start("module").wait_ready()`.

    Of `settings`, the brokers, namespace, partitions and session timeout are passed on. Other keywords, here or in
    `start`, are environment variables. All are killed at the end.
    """

    def __init__(self, folder: Path, settings: Settings, **environment: object) -> None:
        shared = settings.model_dump(
            include={"brokers", "namespace", "partitions", "session_timeout"}, exclude_none=True
        )
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("SAGABUS_")},
            **{f"SAGABUS_{name.upper()}": value for name, value in shared.items()},
            **environment,
        }
        self._folder = folder
        self.all: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.all:
            process.kill()

    def start(self, *modules: str, cwd: Path = ROOT, **environment: object) -> Process:
        variables = {name: str(value) for name, value in {**self._environment, **environment}.items()}
        self.all.append(Process(modules, self._folder / f"process-{len(self.all)}", variables, cwd))
        return self.all[-1]

    def wait_ready(self) -> None:
        for process in self.all:
            process.wait_ready()
