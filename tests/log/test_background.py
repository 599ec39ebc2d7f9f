"""What the background thread keeps going while the caller's event loop is blocked."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from sagabus import Settings
from sagabus.log.background import BackgroundLog
from sagabus.log.base import TopicSpec
from sagabus.log.kafka import KafkaLog
from tests.support import until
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
