import asyncio

import pytest

from sagabus.log.memory.cluster import MemoryCluster
from sagabus.log.memory.log import MemoryLog
from sagabus.telemetry.metrics import Metrics
from sagabus.worker.writer import SharedWriter, Sharer
from tests.engine.test_spare_time import Loop

pytestmark = pytest.mark.uncompiled


class Partition(Sharer):
    """It has that many milliseconds of input before each transaction, and nothing to commit."""

    def __init__(self, writer, needs):
        self.writer, self.needs, self.worked = writer, needs, []

    def work(self, milliseconds):
        self.worked.append(min(milliseconds, self.needs))
        asyncio.get_running_loop().work(self.worked[-1] / 1000)
        return False

    def calls_ended(self):
        return -1

    def seal(self):
        return None

    def finish(self, offsets):
        if len(self.worked) < 3:
            self.writer.notify(self)

    def fail(self, error):
        pass


@pytest.mark.parametrize(
    ("needs", "gets"),
    [([999, 1, 1, 1, 1, 1], [55, 1, 1, 1, 1, 1]), ([999, 999, 2, 2], [28, 28, 2, 2]), ([999] * 3, [20] * 3)],
)
def test_partitions_with_a_backlog_share_the_time_that_the_others_leave(needs, gets):
    async def main():
        writer = SharedWriter("writer", await MemoryLog(MemoryCluster()).writer(), Metrics(), lambda: None)
        partitions = [Partition(writer, each) for each in needs]
        for partition in partitions:
            writer.join(partition)
        while len(partitions[0].worked) < 3:
            await asyncio.sleep(0)
        return [partition.worked[-1] for partition in partitions]

    assert asyncio.run(main(), loop_factory=Loop) == pytest.approx(gets, abs=1)
