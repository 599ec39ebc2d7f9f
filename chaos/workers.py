"""Worker processes, and the pipes through which they write their logs and the ledger."""

import asyncio
import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from sagabus.broker import HOST, free_ports
from sagabus.broker.child import Child

SERVICES_OF = {
    "chaos.sagas": ("transfer", "trip", "parcel", "rental", "till-lock", "sweep"),
    "chaos.participants": ("depot", "bank"),
}
MODULES = tuple(SERVICES_OF)

_ROOT = Path(__file__).parents[1]
_START_TIMEOUT, _STOP_GRACE = 180, 90
_LABEL = re.compile(r'(\w+)="([^"]*)"')


class Pipe:
    """Ends in a file, which another process writes: a limit on a worker's files must hit only its state folder."""

    def __init__(self, file: Path) -> None:
        self.file, self.path = file, file.with_suffix(".pipe")
        os.mkfifo(self.path)
        self._held = os.open(self.path, os.O_RDWR)  # so that the reader outlives each writer
        self._reader = Child(["cat", str(self.path)], cwd=file.parent, log=file)

    def close(self) -> None:
        """Once every writer has gone. Returns when all that they wrote is in the file."""
        if self.path.exists():
            os.close(self._held)
            try:
                self._reader.wait(30)
            finally:
                self._reader.kill()
                self.path.unlink()


class Worker:
    def __init__(self, module: str, folder: Path, environment: Mapping[str, object]) -> None:
        folder.mkdir()
        self.module, self.name, self.state_dir = module, folder.name, folder / "state"
        self.log = Pipe(folder / "output.log")
        self._orders = folder / "host.json"
        self._environment = {**environment, "SAGABUS_STATE_DIR": self.state_dir, "CHAOS_HOST": self._orders}
        self._child: Child | None = None
        self.set_host()

    @property
    def pid(self) -> int:
        return self._child.pid if self._child else 0

    @property
    def has_died(self) -> bool:
        """Without being told to."""
        return self._child is not None and not self._child.running

    @property
    def has_segfaulted(self) -> bool:
        return self._child is not None and not self._child.running and self._child.wait() == -signal.SIGSEGV

    def start(self) -> None:
        (self._port,) = free_ports(1)
        variables = {**self._environment, "SAGABUS_METRICS_PORT": self._port}
        command = ["env", *(f"--unset={name}" for name in os.environ if name.startswith("SAGABUS_"))]
        command += [f"{name}={value}" for name, value in variables.items()]
        command += [sys.executable, "-m", "chaos.host", "run", self.module]
        self._child = Child(command, cwd=_ROOT, log=self.log.path)

    def send(self, number: int) -> None:
        if self._child and self._child.running:
            os.kill(self._child.pid, number)

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            await asyncio.to_thread(child.stop, _STOP_GRACE)

    def kill(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def close(self) -> None:
        self.kill()
        self.log.close()

    def set_host(self, skew: float = 0, file_limit: int = 0) -> None:
        draft = self._orders.with_suffix(".new")
        draft.write_text(json.dumps({"skew": skew, "file_limit": file_limit}))
        draft.replace(self._orders)

    async def require_ready(self) -> None:
        async with asyncio.timeout(_START_TIMEOUT):
            while not await self.is_ready():
                if self.has_died:
                    raise RuntimeError(f"Worker {self.name} exited while starting:\n{self.log.file.read_text()}")
                await asyncio.sleep(0.25)

    async def is_ready(self) -> bool:
        return await self._get("/readyz") is not None

    async def standbys(self, state: str) -> set[tuple[str, int]]:
        """The service and partition of each of its standbys that is in that state."""
        lines = (await self._get("/metrics") or "").splitlines()
        series = (dict(_LABEL.findall(line)) for line in lines if line.startswith("sagabus_standby{"))
        return {(labels["service"], int(labels["partition"])) for labels in series if labels["state"] == state}

    def ports(self) -> set[int]:
        """This end of each of its TCP connections."""
        files = set()
        for path in Path(f"/proc/{self.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                files.add(os.readlink(path))
        sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
        return {int(fields[1].partition(":")[2], 16) for fields in sockets if f"socket:[{fields[9]}]" in files}

    async def _get(self, path: str) -> str | None:
        """None unless it answers with 200."""
        try:
            async with asyncio.timeout(10):
                reader, writer = await asyncio.open_connection(HOST, self._port)
                with contextlib.closing(writer):
                    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                    return (await reader.read()).decode() if b" 200 " in await reader.readline() else None
        except OSError:
            return None


def logging_of(text: bytes, *workers: Worker) -> Callable[[], Awaitable[bool]]:
    """A condition: one of them has logged that since this call."""
    sizes = {worker.log.file: worker.log.file.stat().st_size for worker in workers}

    def since(file: Path) -> bytes:
        with file.open("rb") as log:
            log.seek(sizes[file])
            return log.read()

    async def is_logged() -> bool:
        return any(text in since(file) for file in sizes)

    return is_logged
