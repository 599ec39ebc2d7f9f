"""A child process that cannot outlive this one."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

# The guard reads a pipe that only we can write, so it wakes when we are gone, however we went, and kills its process
# group. PR_SET_PDEATHSIG would not do: it fires when the starting *thread* ends, and exists only on Linux.
# HUP is ignored because the kernel sends it to an orphaned group that has a stopped member.
_GUARD = ("/bin/sh", "-c", "trap '' HUP; read _; kill -9 0")


class Child:
    """Runs `command` with its output appended to `log`.

    It has a process group of its own, so Ctrl-C reaches only us and we choose the order in which things stop.
    """

    def __init__(self, command: Sequence[str], *, cwd: Path, log: Path) -> None:
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
        try:
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    command, cwd=cwd, stdin=quiet, stdout=output, stderr=output, process_group=self._guard.pid
                )
        except BaseException:
            self._guard.communicate()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self, timeout: float | None = None) -> int:
        """The exit status; raises `subprocess.TimeoutExpired` if it still runs after `timeout` seconds."""
        return self._process.wait(timeout)

    def stop(self, grace: float) -> None:
        try:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._guard.returncode is None:
            self._guard.communicate()


def run_to_end(command: Sequence[str], *, cwd: Path, log: Path, timeout: float) -> bool:
    """Whether `command` succeeded within `timeout` seconds."""
    child = Child(command, cwd=cwd, log=log)
    try:
        return child.wait(timeout) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        child.kill()


def failure_line(log: Path) -> str:
    """The line of a Java program's output that best says why it failed."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line[:1].strip()]
    causes = [line for line in lines if line.startswith("Caused by: ")]
    errors = [line for line in lines if "Exception" in line] or [line for line in lines if "ERROR" in line]
    best = causes[-1:] or errors[:1] or lines[-1:] or ["it printed nothing"]
    return best[0].removeprefix("Caused by: ")[:400].rstrip(".")
