"""What the background thread keeps going while the caller's event loop is blocked."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagabus import Settings
from sagabus.log.background import BackgroundLog, BackgroundLoop
from sagabus.log.base import TopicSpec
from sagabus.log.kafka import KafkaLog
from tests.support import until, until_async
from tests.support.outside import Outside


async def test_a_transaction_that_has_begun_commits_while_the_loop_is_blocked(broker, namespace):
    log = BackgroundLog(lambda: KafkaLog(Settings(brokers=broker.address)))
    await log.create([TopicSpec(namespace, 1, {})])
    writer = await log.writer(namespace)
    writing = asyncio.create_task(writer.write({(namespace, 0): [(b"key", b"value", [])]}))
    await asyncio.sleep(0)

    def committed():
        """Blocks this loop, and reads on another."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, Outside(broker.address).read(namespace)).result()

    assert [record.value for record in until(committed)] == [b"value"]
    assert await writing == {(namespace, 0): 0}
    writer.close()
    await log.close()


async def test_an_error_comes_back_and_a_cancellation_goes_there():
    began, ended = threading.Event(), threading.Event()

    async def fail():
        raise LookupError("from there")

    async def linger():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    with contextlib.closing(BackgroundLoop()) as loop:
        with pytest.raises(LookupError, match="from there"):
            await loop.run(fail())
        waiting = asyncio.create_task(loop.run(linger()))
        await until_async(began.is_set)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
        await until_async(ended.is_set)
