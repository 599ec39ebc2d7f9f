import socket
import uuid

import pytest

from sagabus import Settings
from tests.support.processes import Processes


@pytest.fixture(scope="package")
def served(broker, tmp_path_factory):
    """The settings of a namespace in which `desk.py` runs."""
    settings = Settings(brokers=broker.address, namespace=f"test-{uuid.uuid4().hex[:12]}", partitions=2)
    with Processes(tmp_path_factory.mktemp("desk"), settings) as processes:
        processes.start("tests.client.desk").wait_ready()
        yield settings


@pytest.fixture
def name():
    return uuid.uuid4().hex[:12]


@pytest.fixture
def refusing():
    """The address of a port that is held, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
