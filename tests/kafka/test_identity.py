"""What must stay the same, or stay apart, across real processes and threads."""

import asyncio
import os
import sys

from tests.kafka.basket import Closed, Print, Whose, WhoseInThread
from tests.kafka.stage import KEYS, PATIENCE
from tests.support import until_async
from tests.support.outside import header
from tests.support.processes import ROOT

BASKET = "tests.kafka.basket"
STARTING = """
import sys
from sagabus import BlockingClient
from tests.kafka.basket import Closed, fill

brokers, namespace, awaited, *process_ids = sys.argv[1:]
bus = BlockingClient(brokers=brokers, namespace=namespace)
for process_id in process_ids:
    run = bus.start(fill(), process_id)
    run.status(120)
    if awaited:
        bus.signal("basket", process_id, Closed())
        assert run.result(120).status == "completed"
"""


async def start_from_another_process(stage, hash_seed, awaited):
    arguments = "-c", STARTING, stage.settings.brokers, stage.namespace, awaited, *KEYS
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    child = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=ROOT, env=environment)
    assert await child.wait() == 0


async def test_a_start_with_sets_is_repeated_after_a_restart_with_another_hash_seed(stage):
    process = await stage.spawn(BASKET)
    await start_from_another_process(stage, 1001, awaited="")
    ended = KEYS[0]
    await stage.bus.signal("basket", ended, Closed())
    await stage.bus.run("basket", ended).result(PATIENCE)
    await asyncio.to_thread(process.stop)
    await until_async(process.start().ready, PATIENCE)
    await start_from_another_process(stage, 1002, awaited="awaited")
    commands = await stage.outside.read(stage.topic("basket.commands"))
    texts = {each.value for each in commands if header(each, "ce_type") == "basket.fill"}
    assert len(texts) == 2, "the two processes wrote the same text, which shows nothing"
    assert await stage.outside.read(stage.topic("basket.dead")) == []
    events = await stage.outside.read(stage.topic("basket.events"))
    assert sorted(each.key.decode() for each in events if header(each, "ce_type") == "sagabus.started") == sorted(KEYS)


async def test_the_blocks_of_a_def_handler_outlive_a_kill(stage):
    process, key = await stage.spawn(BASKET), KEYS[0]
    answer = asyncio.create_task(stage.bus.call(Print(), key, timeout=PATIENCE))
    await until_async(lambda: len(stage.journal.of(key)) == 3, PATIENCE)
    process.kill()
    stage.journal.open("printed")
    process.start()
    label = (await answer).text
    assert stage.journal.of(key) == ["drew", "stamped", label, label]


async def test_context_variables_stay_with_their_call(stage):
    await stage.spawn(BASKET)
    commands = [(cls(), f"key-{number % 5}") for number in range(20) for cls in (Whose, WhoseInThread)]
    answers = await asyncio.gather(*(stage.bus.call(*each, timeout=PATIENCE) for each in commands))
    assert {answer.text for answer in answers} == {"nobody True"}
