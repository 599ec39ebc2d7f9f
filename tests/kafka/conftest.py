import pytest

from tests.kafka.services import FOLDER
from tests.kafka.stage import Stage
from tests.support.cluster import FavouredBroker

_EAGER_AND_GUARDED = {
    "log.cleaner.backoff.ms": 100,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": True,
}


@pytest.fixture(autouse=True)
def _journal(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))


@pytest.fixture
async def stage(broker, namespace, tmp_path):
    async with Stage(broker.address, namespace, tmp_path) as stage:
        yield stage


@pytest.fixture(scope="package")
def own_broker(java, tmp_path_factory):
    """It compacts without delay and takes ACLs. A test that kills it starts it again."""
    with FavouredBroker(tmp_path_factory.mktemp("own-kafka"), properties=_EAGER_AND_GUARDED) as broker:
        yield broker
        broker.kill()


@pytest.fixture
async def own_stage(own_broker, namespace, tmp_path):
    async with Stage(own_broker.address, namespace, tmp_path, partitions=1) as stage:
        yield stage
