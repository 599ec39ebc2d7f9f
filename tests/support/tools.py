"""Programs that are not ours, with which the tests look at Kafka from outside."""

import shutil
import subprocess

from sagabus.broker import java_command


def require(program: str) -> str:
    """The program's path. Without it the test is skipped, which is a failure in CI."""
    import pytest  # chaos runs use this package where only sagabus is installed

    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def kcat(address: str, *arguments: str, stdin: str = "") -> str:
    return _output([require("kcat"), "-b", address, *arguments], stdin)


def kafka_tool(name: str, address: str, *arguments: str) -> str:
    """Runs a class of `org.apache.kafka.tools`, such as `TopicCommand`."""
    return _output(java_command(f"org.apache.kafka.tools.{name}", "--bootstrap-server", address, *arguments))


def _output(command: list[str], stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
