"""Kafka's jars: from `KAFKA_HOME`, or resolved once through Maven, whose own mirror settings then apply."""

import fcntl
import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from sagabus.broker.child import failure_line, run_to_end
from sagabus.broker.errors import BrokerError, ToolchainMissingError

logger = logging.getLogger(__name__)

KAFKA_VERSION = "4.4.0"
"""The release of Apache Kafka that is fetched with Maven."""

Artifacts = Sequence[tuple[str, str, str]]
"""Maven's coordinates: group, name and version."""

_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.kafka", "kafka-tools", KAFKA_VERSION),
    # The binding that Kafka's own distribution ships, so that both sources of jars take the same logging options.
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.5"),
)
_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
_RESOLVE_TIMEOUT = 1800.0


def jar_directory() -> Path:
    """The folder with Kafka's jars. The first call on a machine downloads them."""
    if home := os.environ.get("KAFKA_HOME"):
        return _distribution_jars(Path(home).absolute())
    return fetched_jars(KAFKA_VERSION, _ARTIFACTS)


def fetched_jars(version: str, artifacts: Artifacts) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    jars = cache / "sagabus" / f"kafka-{version}" / "libs"
    if not jars.is_dir():
        _resolve_once(jars, version, artifacts)
    return jars


def _distribution_jars(home: Path) -> Path:
    if not any((home / "libs").glob("kafka_*.jar")):
        raise BrokerError(
            f"KAFKA_HOME is {home}, which has no libs/kafka_*.jar. Point it at an unpacked Kafka 4.x, or unset it."
        )
    return home / "libs"


def _resolve_once(jars: Path, version: str, artifacts: Artifacts) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise ToolchainMissingError(
            "A local Kafka is fetched with Maven, and `mvn` is not on PATH. Install Maven, or set KAFKA_HOME."
        )
    try:
        jars.parent.mkdir(parents=True, exist_ok=True)
        with (jars.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jars.is_dir():
                _resolve(maven, jars, version, artifacts)
    except OSError as error:
        raise BrokerError(
            f"Cannot keep Kafka in {jars.parent}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from error


def _resolve(maven: str, jars: Path, version: str, artifacts: Artifacts) -> None:
    logger.warning("Fetching Apache Kafka %s with Maven into %s (only this once)", version, jars.parent)
    work = jars.parent / "resolving"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    (work / "pom.xml").write_text(_pom(artifacts))
    log = work / "maven.log"
    command = [maven, "--batch-mode", "--quiet", _COPY_GOAL, "-DincludeScope=runtime", "-DoutputDirectory=libs"]
    if not run_to_end(command, cwd=work, log=log, timeout=_RESOLVE_TIMEOUT):
        raise BrokerError(f"Maven could not fetch Kafka {version}: {failure_line(log)}. See {log}, or set KAFKA_HOME.")
    # The folder appears whole or not at all, so an interrupted download is never taken for a finished one.
    (work / "libs").rename(jars)
    shutil.rmtree(work)


def _pom(artifacts: Artifacts) -> str:
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    dependencies = "".join(f"<dependency>{coordinates(*artifact)}</dependency>" for artifact in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates('sagabus', 'broker', '1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
