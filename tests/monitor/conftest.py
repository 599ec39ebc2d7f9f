import uuid

import pytest

from tests.monitor.browser import chromium
from tests.monitor.stage import SHOP, Stage


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def stage(broker, tmp_path_factory):
    """One shop for the tests that only add runs of their own."""
    with Stage(tmp_path_factory.mktemp("monitor"), broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage:
        yield stage


@pytest.fixture(scope="package")
def monitor(stage):
    stage.start(SHOP)
    monitor = stage.monitor("checkout", "loan")
    stage.wait_ready()
    monitor.wait_deployed()
    return monitor
