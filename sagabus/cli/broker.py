"""`sagabus broker`."""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from sagabus.broker import Broker, BrokerError
from sagabus.broker.child import failure_line
from sagabus.cli.options import Json
from sagabus.cli.output import say, say_json


def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 is any free port.")] = 9092,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Keeps its data.")] = Path(".sagabus/.kafka"),
    fsync: Annotated[bool, typer.Option("--fsync", help="Sync every write to disk before acknowledging it.")] = False,
    json: Json = False,
) -> None:
    """Run a real single-node Apache Kafka on loopback until Ctrl-C. It needs Java 25, and Maven or KAFKA_HOME."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Broker(folder, port or None, fsync) as kafka:
        if json:
            say_json({"brokers": kafka.address, "dir": kafka.directory})
        else:
            say(f"Kafka is ready at {kafka.address}, with its data in {kafka.directory}. Ctrl-C stops it.")
        status = kafka.wait()
        raise BrokerError(f"Kafka exited with status {status}: {failure_line(kafka.log_file)}. See {kafka.log_file}.")
