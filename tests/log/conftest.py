import pytest

from sagabus import Settings
from sagabus.log.kafka import KafkaLog
from sagabus.log.memory import MemoryCluster, MemoryLog
from tests.support.logs import Bench


@pytest.fixture
async def memory(namespace):
    async with Bench(MemoryLog(MemoryCluster()), namespace) as bench:
        yield bench


@pytest.fixture
async def kafka(broker, namespace):
    async with Bench(KafkaLog(Settings(brokers=broker.address)), namespace) as bench:
        yield bench


@pytest.fixture(params=["memory", "kafka"])
def bench(request):
    return request.getfixturevalue(request.param)
