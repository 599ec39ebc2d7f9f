"""Fixtures for every test, and the rule that CI skips nothing."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from sagabus.broker import Broker, ToolchainMissingError, java_command


@dataclass(frozen=True)
class SharedBroker:
    """Only the address: a test that stops or kills a broker starts its own."""

    address: str


@pytest.fixture(scope="session")
def java() -> None:
    """Skips the test where no local Kafka can run."""
    try:
        java_command("kafka.Kafka")
    except ToolchainMissingError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def broker(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[SharedBroker]:
    """A real Kafka: the one at `SAGABUS_TEST_BROKERS`, or one started for these tests."""
    if address := os.environ.get("SAGABUS_TEST_BROKERS"):
        yield SharedBroker(address)
        return
    request.getfixturevalue("java")
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield SharedBroker(started.address)
        started.kill()  # its data is not needed again


@pytest.fixture
def namespace() -> str:
    """Keeps one test's topics and groups apart from all others on the same broker."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]}. CI skips nothing: install what is missing in .ci/run."
    return report
