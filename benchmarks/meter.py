"""What a stretch of work cost, by Linux's own counts. The peers import this too: only the standard library."""

import contextlib
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

Processes = Mapping[str, Collection[int]]
"""Process ids by kind."""


def cpu_seconds(pids: Collection[int]) -> float:
    """Of these processes and their children, because a web server does its work in a child."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            fields = (path / "stat").read_text().rpartition(")")[2].split()
            if int(path.name) in pids or int(fields[1]) in pids:
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def disk_flushes() -> int:
    """How often the machine's disks were told to empty their caches. It shows whether a system really syncs."""
    return sum(int(count) for path in Path("/sys/block").glob("*/stat") for count in path.read_text().split()[15:16])


class Meter:
    """Counts from when it is made. This process is the client."""

    def __init__(self, processes: Processes) -> None:
        self._processes = {kind: pids for kind, pids in processes.items() if pids}
        self._cpu, self._flushes = self._read(), disk_flushes()

    def for_each(self, runs: int) -> dict[str, Any]:
        return {
            "cpu_ms": {kind: round(1000 * (now - self._cpu[kind]) / runs, 4) for kind, now in self._read().items()},
            "disk_flushes": round((disk_flushes() - self._flushes) / runs, 4),
        }

    def _read(self) -> dict[str, float]:
        return {kind: cpu_seconds(pids) for kind, pids in self._processes.items()} | {"client": time.process_time()}
