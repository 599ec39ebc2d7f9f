"""Fixtures for every test, the rule that CI skips nothing, and which tests run on which build and worker."""

import inspect
import logging
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

import pytest
from xdist.scheduler import LoadFileScheduling

from sagabus.broker import ToolchainMissingError, java_command
from sagabus.engine import engine
from tests.compiled import SUITE
from tests.support.cluster import FavouredBroker
from tests.support.tracebacks import FormatOnce

# Each group shares a Kafka of its own, which every worker that took one of its files would have to start.
_TOGETHER = (
    ("tests/security/",),
    (
        *("tests/kafka/test_client_defects.py", "tests/kafka/test_compaction.py", "tests/kafka/test_recovery.py"),
        *("tests/kafka/test_failing_fetches.py", "tests/kafka/test_state_folders.py"),
    ),
)


@dataclass(frozen=True)
class SharedBroker:
    """Only its address and its files: a test that stops or kills a broker starts its own."""

    address: str
    folder: Path | None = None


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
    # By default, a node that an overloaded machine holds up for 9 s takes itself for dead and gives up its partitions.
    with FavouredBroker(tmp_path_factory.mktemp("kafka"), properties={"broker.session.timeout.ms": 300_000}) as started:
        yield SharedBroker(started.address, started.directory)
        started.kill()  # its data is not needed again


@pytest.fixture
def namespace() -> str:
    """Keeps one test's topics and groups apart from all others on the same broker."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(autouse=True)
def patches_take_effect(monkeypatch: pytest.MonkeyPatch) -> None:
    """Compiled code calls its functions directly, so a test that patches one could pass without testing anything."""
    patch = pytest.MonkeyPatch.setattr

    def checked(self, target, name, *rest, **options):
        module = inspect.getmodule(target)
        if _is_compiled(module) and module.__name__.startswith("sagabus.") and getattr(target, name) is not None:
            pytest.fail(f"{module.__name__} is compiled, and cannot be patched. Mark the test `uncompiled`.")
        patch(self, target, name, *rest, **options)

    monkeypatch.setattr(pytest.MonkeyPatch, "setattr", checked)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-repeats", action="store_true", help="omit the tests that `make test-compiled` runs")


def pytest_configure() -> None:
    logging.getLogger("sagabus").addFilter(FormatOnce())


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_left_out(item: pytest.Item) -> bool:
        if item.get_closest_marker("uncompiled"):
            return _is_compiled(engine)
        return config.option.no_repeats and any(item.path.is_relative_to(config.rootpath / each) for each in SUITE)

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


class _Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid: str) -> str:
        return next((group[0] for group in _TOGETHER if nodeid.startswith(group)), super()._split_scope(nodeid))


def pytest_xdist_make_scheduler(config: pytest.Config, log) -> LoadFileScheduling | None:
    return _Scheduling(config, log) if config.option.dist == "loadfile" else None


def _is_compiled(module) -> bool:
    return isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)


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
