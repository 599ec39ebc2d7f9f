import asyncio

from sagabus.client.flags import Alarms, Flag


def test_waiters_that_share_an_alarm_end_apart(sandbox):
    async def wait():
        loop, alarms, shared, own, later = asyncio.get_running_loop(), Alarms(), Flag(), Flag(), Flag()
        began = loop.time()

        async def seconds_for(flag, seconds):
            await alarms.wait(flag, seconds)
            return int(loop.time() - began)

        waits = (shared, 10), (shared, 10), (own, 10), (later, 30)
        cancelled, *others = (asyncio.create_task(seconds_for(*each)) for each in waits)
        await asyncio.sleep(2.5)
        cancelled.cancel()
        own.set()
        return await asyncio.gather(*others)

    assert sandbox().wait(wait()) == [10, 2, 30]


def test_an_alarm_that_its_last_waiter_has_left_is_not_used_again(sandbox):
    async def wait():
        alarms, first, second = Alarms(), Flag(), Flag()
        asyncio.get_running_loop().call_soon(first.set)
        await alarms.wait(first, 10)
        await alarms.wait(second, 10)
        return second.is_set

    assert sandbox().wait(wait(), within=12)
