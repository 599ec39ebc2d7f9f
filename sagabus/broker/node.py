"""The life of one Kafka node: format, start, stop."""

import base64
import contextlib
import fcntl
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from sagabus.broker.child import Child, failure_line, run_to_end
from sagabus.broker.errors import BrokerError
from sagabus.broker.java import SERVER_OPTIONS, java_command
from sagabus.broker.ports import HOST, free_ports, is_listening, require_free
from sagabus.broker.properties import DATA_FOLDER, render, single_node

_CONFIG_FILE = "server.properties"
_START_TIMEOUT = 120.0
_STOP_GRACE = 30.0


def new_cluster_id() -> str:
    """A random Kafka cluster id, for the nodes of one cluster to share."""
    # Kafka's tools would take an id that starts with a dash for an option.
    while (encoded := base64.urlsafe_b64encode(uuid.uuid4().bytes)).startswith(b"-"):
        pass
    return encoded.decode().rstrip("=")


class Broker:
    """Apache Kafka in a child process that dies with this one.

    `directory` holds its data, settings and log; a broker started on it again finds its topics there. Ports that are
    not given are picked once and kept across restarts. `fsync` syncs every write to disk before it is acknowledged.
    `properties` override the single-node settings, `jvm_options` the JVM's. `cluster_id` and `format_arguments`
    (for `kafka-storage format`) count only while the directory is new.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        port: int | None = None,
        fsync: bool = False,
        properties: Mapping[str, object] | None = None,
        *,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        format_arguments: Sequence[str] = (),
        jvm_options: Sequence[str] = (),
    ) -> None:
        spare = [free for free in free_ports(3) if free not in (port, controller_port)]
        self.directory = Path(directory).absolute()
        self.log_file = self.directory / "kafka.log"
        self.port = port or spare.pop()
        self.controller_port = controller_port or spare.pop()
        self.properties = single_node(self.port, self.controller_port)
        if fsync:
            self.properties["log.flush.interval.messages"] = 1
        self.properties.update(properties or {})
        self._format_arguments = ("--cluster-id", cluster_id or new_cluster_id(), *format_arguments)
        self._jvm_options = (*SERVER_OPTIONS, *jvm_options)
        self._child: Child | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def address(self) -> str:
        """The `host:port` that clients connect to."""
        return f"{HOST}:{self.port}"

    @property
    def pid(self) -> int:
        """The id of Kafka's process. Raises `BrokerError` before the first start."""
        return self._started().pid

    @property
    def running(self) -> bool:
        """Whether Kafka's process is alive."""
        return self._child is not None and self._child.running

    def start(self) -> None:
        """Start Kafka, unless it is running, and return when clients can connect."""
        if self.running:
            return
        self._held.close()
        try:
            self._launch()
            self._await_listener()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut Kafka down cleanly, and kill it if that takes too long."""
        with self._held:
            if self._child is not None:
                self._child.stop(_STOP_GRACE)

    def kill(self) -> None:
        """End Kafka at once, as `kill -9` does."""
        self._held.close()

    def wait(self, timeout: float | None = None) -> int:
        """Blocks until the broker exits, and returns its status; raises `subprocess.TimeoutExpired`."""
        return self._started().wait(timeout)

    def _started(self) -> Child:
        if self._child is None:
            raise BrokerError(f"The broker in {self.directory} has not been started. Call start() first.")
        return self._child

    def _launch(self) -> None:
        command = java_command("kafka.Kafka", _CONFIG_FILE, options=self._jvm_options)
        require_free(self.port)
        require_free(self.controller_port)
        try:
            self._claim_directory()
            self._write_files()
        except OSError as error:
            raise BrokerError(f"Kafka cannot use {self.directory}: {error.strerror}. Choose another folder.") from error
        if not (self.directory / DATA_FOLDER / "meta.properties").exists():
            self._format()
        self._child = Child(command, cwd=self.directory, log=self.log_file)
        self._held.callback(self._child.kill)

    def _claim_directory(self) -> None:
        # Kafka locks its data too, but only after we would have overwritten the owner's settings and log.
        self.directory.mkdir(parents=True, exist_ok=True)
        lock = self._held.enter_context((self.directory / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BrokerError(f"Another broker runs in {self.directory}. Stop it, or choose another folder.") from None

    def _write_files(self) -> None:
        config = self.directory / _CONFIG_FILE
        config.touch(mode=0o600)  # properties may hold passwords
        config.write_text(render(self.properties))
        if self.log_file.exists():
            self.log_file.replace(self.directory / "kafka.previous.log")

    def _format(self) -> None:
        command = java_command("kafka.tools.StorageTool", "format", "--config", _CONFIG_FILE, *self._format_arguments)
        if not run_to_end(command, cwd=self.directory, log=self.log_file, timeout=_START_TIMEOUT):
            raise self._failure("could not format its storage")

    def _await_listener(self) -> None:
        # Kafka opens its client port last, after the controller has unfenced it.
        deadline = time.monotonic() + _START_TIMEOUT
        while not is_listening(self.port):
            if not self.running:
                raise self._failure("exited while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"did not start in {_START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def _failure(self, what: str) -> BrokerError:
        return BrokerError(f"Kafka at {self.address} {what}: {failure_line(self.log_file)}. See {self.log_file}.")
