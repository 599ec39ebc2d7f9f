"""Writing down what the topics hold, as kcat reads them. Like the checker, this uses nothing of sagabus."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

_TYPE = re.compile(r"(?:^|,)ce_type=([^,]*)")


def record(brokers: str, namespace: str, folder: Path) -> None:
    """A line for each committed record: its key, type and value, with tabs between."""
    for service in "transfer", "trip", "parcel", "rental", "till-lock", "sweep", "bank":
        with (folder / f"{service}.events").open("w") as file:
            for line in _read(brokers, f"{namespace}.{service}.events", r"%k\t%h\t%s\n"):
                key, headers, value = line.split("\t")
                found = _TYPE.search(headers)
                file.write(f"{key}\t{found[1] if found else ''}\t{value}")
    topics = json.loads(subprocess.check_output(["kcat", "-b", brokers, "-L", "-J", "-m", "60"]))["topics"]
    ours = [topic for topic in topics if topic["topic"].startswith(f"{namespace}.")]
    with (folder / "replicas").open("w") as file:
        file.writelines(f"{each['topic']} {min(len(p['replicas']) for p in each['partitions'])}\n" for each in ours)
    with (folder / "dead").open("w") as file:
        for topic in (each["topic"] for each in ours if each["topic"].endswith(".dead")):
            file.writelines(_read(brokers, topic, r"%t %k %h\n"))


def _read(brokers: str, topic: str, format: str) -> Iterator[str]:
    command = ["kcat", "-b", brokers, "-C", "-e", "-q", "-m", "60", "-t", topic, "-f", format]
    command += ["-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kcat:
        yield from kcat.stdout or ()
    if kcat.returncode:
        raise subprocess.CalledProcessError(kcat.returncode, command)
