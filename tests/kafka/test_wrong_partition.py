"""A client with another partitioner writes an answer in time, to a partition whose owner is held up."""

import signal

from sagabus.log.kafka import KafkaLog
from tests.kafka.services import Begin
from tests.kafka.stage import KEYS, PATIENCE, statuses
from tests.support import until_async
from tests.support.logs import Bench
from tests.support.outside import header


async def test_a_timeout_waits_for_the_owner_of_the_other_partition(stage):
    async def types(topic):
        return [header(each, "ce_type") for each in await stage.outside.read(stage.topic(topic))]

    async def both_sent():
        return len(sent := await stage.outside.read(stage.topic("counter.commands"))) == 2 and sent

    async def timed_out():
        return "sagabus.barrier" in await types("job.forwarded") or "counter.uncount" in await types("counter.commands")

    # The frozen process must keep its partition for as long as the test looks.
    trackers = [stage.processes.start("tests.kafka.timing_out", SAGABUS_SESSION_TIMEOUT=60) for _ in range(2)]
    await until_async(
        lambda: all(each.ready() and each.metric("sagabus_partitions_owned") == 1 for each in trackers), PATIENCE
    )
    writer = await (await stage.enter_async_context(Bench(KafkaLog(stage.settings), stage.namespace))).writer()
    runs = await stage.bus.start_many(dict.fromkeys(KEYS, Begin()))
    commands = await until_async(both_sent, PATIENCE)

    trackers[0].signal(signal.SIGSTOP)
    for command in commands:
        headers = [("ce_type", b"counter.counted"), ("ce_transactionid", header(command, "ce_transactionid").encode())]
        answer = command.key, b'{"total": 1}', headers
        await writer.write({(stage.topic("counter.events"), 1 - command.partition): [answer]})
    await until_async(timed_out, PATIENCE)
    assert await stage.endings() == {}

    trackers[0].signal(signal.SIGCONT)
    assert await types("counter.commands") == 2 * ["counter.count"]
    assert await statuses(runs) == 2 * ["completed"]
