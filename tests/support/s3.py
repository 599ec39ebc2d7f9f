"""rclone's S3 server on loopback, over a folder."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from sagabus.broker import HOST, free_ports
from tests.support.tools import require
from tests.support.waiting import until

BUCKET = "bucket"
_USER, _SECRET = "tester", "a-secret-for-the-tests"


def options_for(port: int) -> dict:
    """With all of these given, obstore looks up no credentials and no host."""
    return {
        "endpoint": f"http://{HOST}:{port}",
        "region": "us-east-1",
        "access_key_id": _USER,
        "secret_access_key": _SECRET,
        "client_options": {"allow_http": True},
    }


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[dict]:
    """Yields the options that reach it."""
    (folder / BUCKET).mkdir()
    (port,) = free_ports(1)
    command = [require("rclone"), "serve", "s3", folder, "--addr", f"{HOST}:{port}", "--auth-key", f"{_USER},{_SECRET}"]
    with subprocess.Popen([*command, "--config", "", "--quiet"], stdin=subprocess.DEVNULL) as server:
        try:
            until(lambda: _listens(port), 60, "rclone to listen")
            yield options_for(port)
        finally:
            server.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
