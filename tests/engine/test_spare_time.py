import asyncio

import pytest

from sagabus.testing.loop import VirtualLoop
from sagabus.worker.spare_time import SpareTime


class Loop(VirtualLoop):
    """Its clock also moves with the work that is done on it."""

    worked = 0.0

    def work(self, seconds):
        self.worked += seconds
        self._now += seconds


@pytest.mark.parametrize("step", [0.001, 0.1])
@pytest.mark.parametrize(("is_working", "share"), [(True, 0.25), (False, 1)])
def test_standbys_together_take_a_quarter_of_a_working_process_and_all_of_an_idle_one(step, is_working, share):
    def work():
        loop.work(step)
        if is_working:
            spare.note_work()

    async def follow():
        for _ in range(200):
            await spare.run(work)

    async def three():
        await asyncio.gather(follow(), follow(), follow())

    loop, spare = Loop(), SpareTime()
    loop.run_for(1000, loop.create_task(three()).done)
    assert loop.worked / loop.time() == pytest.approx(share, rel=0.02)
    loop.close()
