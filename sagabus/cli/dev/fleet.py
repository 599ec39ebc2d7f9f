"""The processes of `sagabus dev`: starting them, passing on what they log, and stopping them."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from sagabus.broker import BrokerError, free_ports
from sagabus.broker.child import Child
from sagabus.broker.ports import require_free
from sagabus.cli.dev.package import Package
from sagabus.cli.output import warn
from sagabus.errors import SagabusError, Unavailable
from sagabus.settings import Settings
from sagabus.telemetry.server import DEFAULT_PORT

_MONITOR_PORT = 6066
_START_TIMEOUT = 300
_STOP_GRACE = 10
_POLL = 0.1


class Process:
    """It is ready once it has written a line that holds `mark`. Its routine lines until then are not passed on."""

    def __init__(self, name: str, arguments: list[str], log: Path, mark: str, url: str = "") -> None:
        self.name, self.url, self._mark = name, url, mark
        self.child = Child([sys.executable, "-m", "sagabus", *arguments], cwd=Path.cwd(), log=log)
        self.ready_line = ""
        self._log, self._read = log, 0

    def relay(self) -> bool:
        """Pass on its new lines. Returns whether it still runs."""
        running = self.child.running
        with self._log.open("rb") as file:
            file.seek(self._read)
            whole, end, _ = file.read().rpartition(b"\n")
        self._read += len(whole + end)
        for line in whole.decode(errors="replace").split("\n") if end else ():
            if not self.ready_line and self._mark in line:
                self.ready_line = line
            elif self.ready_line or " INFO " not in line:
                warn(f"{self.name} | {line}")
        return running


class Fleet:
    def __init__(self, package: Package, settings: Settings, folder: Path, monitor: bool) -> None:
        self.services: list[Process] = []
        self._monitor: Process | None = None
        self._package, self._settings, self._folder = package, settings, folder
        self._wants_monitor = monitor and package.saga_names and importlib.util.find_spec("faust")
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._stack:
            self._start_all()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            running = [each.child for each in self._all() if each.child.running]
            for child in running:
                os.kill(child.pid, signal.SIGTERM)
            deadline = time.monotonic() + _STOP_GRACE
            with contextlib.suppress(subprocess.TimeoutExpired):
                for child in running:
                    child.wait(max(0, deadline - time.monotonic()))

    @property
    def dashboard(self) -> str | None:
        return self._monitor.ready_line.rpartition(" ")[2] if self._monitor else None

    async def ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while late := [each.name for each in self._all() if not each.ready_line]:
            if time.monotonic() > deadline:
                raise Unavailable(f"{', '.join(late)} did not become ready within {_START_TIMEOUT} s.")
            await self._look()

    async def watch(self) -> None:
        """Raises once a service has exited."""
        while True:
            await self._look()

    async def _look(self) -> None:
        await asyncio.sleep(_POLL)
        for each in self.services:
            if not each.relay():
                raise SagabusError(f"{each.name} exited with status {each.child.wait()}, so all else was stopped.")
        if self._monitor and not self._monitor.relay():
            self._monitor = None
            warn("The monitor has exited. The sagas go on without it.")

    def _all(self) -> list[Process]:
        return [*self.services, *filter(None, [self._monitor])]

    def _start_all(self) -> None:
        first = self._settings.metrics_port
        for modules, port in zip(self._package.processes, _free_from(DEFAULT_PORT if first is None else first)):  # noqa: B905
            arguments = ["run", *modules, "--metrics-port", str(port), "--log-format", "text", "--log-level", "info"]
            url = f"http://{self._settings.metrics_host}:{port}/metrics"
            self.services.append(self._start("+".join(modules), arguments, " Ready: ", url))
        if self._wants_monitor:
            arguments = ["monitor", *self._package.saga_names, "--port", str(next(_free_from(_MONITOR_PORT)))]
            self._monitor = self._start("monitor", arguments, "Dashboard: ")

    def _start(self, name: str, arguments: list[str], mark: str, url: str = "") -> Process:
        process = Process(name, arguments, self._folder / f"{len(self.services)}.log", mark, url)
        self._stack.callback(process.child.kill)
        return process


def _free_from(first: int) -> Iterator[int]:
    """From 0, any that are free."""
    for port in range(first, 65536) if first else ():
        with contextlib.suppress(BrokerError):
            require_free(port)
            yield port
    while True:
        yield from free_ports(64)
