import asyncio
import uuid

import pytest

from sagabus import Client, Settings
from tests.cli.terminal import call
from tests.support import until
from tests.support.processes import Processes


class Desk:
    """A namespace of real Kafka. Calling it runs `sagabus` there."""

    def __init__(self, broker, folder, partitions):
        self.folder = folder
        self.settings = Settings(brokers=broker.address, namespace=f"cli-{uuid.uuid4().hex[:8]}", partitions=partitions)
        self.variables = {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": self.settings.namespace}
        self.processes = Processes(folder, self.settings, DESK=folder)

    def __call__(self, *arguments):
        return call(*arguments, **self.variables)

    def ask(self, question):
        async def ask():
            async with Client(self.settings) as client:
                return await question(client)

        return asyncio.run(ask())

    def topic(self, name):
        return f"{self.settings.namespace}.{name}"

    def topics(self):
        names = self.ask(lambda client: client.connection.log.partition_counts())
        return {name for name in names if name.startswith(self.topic(""))}

    def effects(self):
        path = self.folder / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def reaches(self, id, **wanted):
        def reached():
            run = self("show", "job", id, "--json").json
            return wanted.items() <= run.items() and run

        return until(reached, 60, f"{id} to reach {wanted}")


def _running_desk(broker, tmp_path_factory):
    desk = Desk(broker, tmp_path_factory.mktemp("desk"), partitions=2)
    with desk.processes:
        desk.worker = desk.processes.start("tests.cli.desk").wait_ready()
        yield desk


@pytest.fixture(scope="package")
def desk(broker, tmp_path_factory):
    """With tests/cli/desk.py running. Tests share it, and keep apart by their ProcessIds."""
    yield from _running_desk(broker, tmp_path_factory)


@pytest.fixture(scope="module")
def fuzzed(broker, tmp_path_factory):
    """The same, for tests that leave runs and dead letters of any name behind."""
    yield from _running_desk(broker, tmp_path_factory)


@pytest.fixture
def empty(broker, tmp_path):
    """With nothing running."""
    desk = Desk(broker, tmp_path, partitions=1)
    with desk.processes:
        yield desk
