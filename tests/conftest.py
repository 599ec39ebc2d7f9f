"""Fixtures for every test, the rule that CI skips nothing, and what cannot be tested on a compiled build."""

import inspect
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader

import pytest

from sagabus.broker import Broker, ToolchainMissingError, java_command
from sagabus.engine import engine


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


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if _is_compiled(engine):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("uncompiled")])
        items[:] = [item for item in items if not item.get_closest_marker("uncompiled")]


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
