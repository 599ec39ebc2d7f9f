"""Finding a Java that can run Kafka, and the command lines for it."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sagabus.broker.errors import ToolchainMissingError
from sagabus.broker.jars import jar_directory

_OLDEST_JAVA = 25
_REMEDY = "Install one, or point JAVA_HOME at one."

# A tool exits before the optimising compiler or a parallel collector could pay for itself.
TOOL_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m")

SERVER_OPTIONS = (
    # G1's concurrent threads and write barriers take time from the services that share these cores.
    "-XX:+UseParallelGC",
    # Under load the optimising compiler takes half a core for minutes, which a broker for development never repays.
    "-XX:TieredStopAtLevel=1",
    "-Xms256m",
    "-Xmx768m",
    "-XX:+ExitOnOutOfMemoryError",
)

# Without its performance counters a killed JVM leaves no file behind in the temporary folder.
_COMMON_OPTIONS = ("-XX:-UsePerfData", "-Djava.awt.headless=true", "-Dlog4j2.level=WARN")


def java_command(
    main_class: str, *arguments: str, options: Sequence[str] = TOOL_OPTIONS, jars: Path | None = None
) -> list[str]:
    """The command that runs one of Kafka's classes, such as `org.apache.kafka.tools.TopicCommand`."""
    return [
        _find_java(),
        *_COMMON_OPTIONS,
        *options,
        "-cp",
        str((jars or jar_directory()) / "*"),
        main_class,
        *arguments,
    ]


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java").absolute() if home else "java")
    needs = f"A local Kafka needs Java {_OLDEST_JAVA} or later"
    if java is None:
        where = f"JAVA_HOME ({home}) has no bin/java" if home else "`java` is not on PATH"
        raise ToolchainMissingError(f"{needs}, and {where}. {_REMEDY}")
    version = _major_version(str(java))
    if version is None:
        raise ToolchainMissingError(f"{needs}, and {java} does not run. {_REMEDY}")
    if version < _OLDEST_JAVA:
        raise ToolchainMissingError(f"{needs}, and {java} is Java {version}. {_REMEDY}")
    return str(java)


@functools.cache
def _major_version(java: str) -> int | None:
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60).stderr
    except OSError, subprocess.TimeoutExpired:
        return None
    found = re.search(r'version "(?:1\.)?(\d+)', banner)  # Java 8 calls itself 1.8
    return int(found[1]) if found else None
