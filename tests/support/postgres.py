"""Debian's PostgreSQL on loopback, with its data in a folder that goes when it does."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Self

from sagabus.broker import HOST, free_ports


def programs() -> Path | None:
    """The folder of the newest installed server."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((each.parent for each in found), key=lambda folder: float(folder.parent.name), default=None)


class Postgres:
    def __init__(self, *options: str) -> None:
        if (folder := programs()) is None:
            raise FileNotFoundError("PostgreSQL is not installed. Run `apt-get install postgresql`.")
        self._programs, self._options = folder, options
        (self.port,) = free_ports(1)

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="sagabus-postgres-"))
        self._as = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._as:
            shutil.chown(self._folder, "postgres")
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        options = f"-h {HOST} -p {self.port} -k '' {' '.join(self._options)}"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-t", "120", "-o", options)

    def crash(self) -> None:
        """Every connection breaks, and the next start recovers from the write-ahead log."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self) -> str:
        """Its URL, with no driver named."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self._run("createdb", "-h", HOST, "-p", str(self.port), "-U", "postgres", name)
        return f"postgresql://postgres@{HOST}:{self.port}/{name}"

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=180, **self._as)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")
