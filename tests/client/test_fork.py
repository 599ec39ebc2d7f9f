"""A `Client` that was made before `fork()`, as under a pre-forking web server."""

import json

import pytest

from tests.client.test_blocking import python

FORKING = """
import asyncio, json, os, sys
from sagabus import Client
from tests.client.desk import Add, Begin, Total

brokers, namespace, name, used = sys.argv[1:]
bus = Client(brokers=brokers, namespace=namespace)
loop = asyncio.new_event_loop()
run = loop.run_until_complete(bus.start(Begin(name=name), name)) if used == "used" else bus.run("job", name)

async def work(amount):
    own = await bus.call(Add(name=f"{name}-{amount}", amount=amount))
    await bus.call(Add(name=f"{name}-shared", amount=amount))
    unnamed = await bus.start(Begin(name=f"{name}-runs"))
    await bus.start(Begin(name=name), name)
    said = [amount, own.sum, (await run.result(60)).result, (await unnamed.result(60)).result]
    os.write(1, json.dumps(said).encode() + b"\\n")

async def work_and_close(amount):
    async with bus:
        await work(amount)

children = []
for amount in 1, 10, 100:
    if not (child := os.fork()):
        asyncio.run(work_and_close(amount))
        os._exit(0)
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
loop.run_until_complete(work(1000))
print(loop.run_until_complete(bus.state("desk", f"{name}-shared", Total)).sum)
loop.run_until_complete(bus.close())
"""


@pytest.mark.parametrize("used", ["used", "unused"])
def test_each_child_gets_its_own_answers_and_the_parent_goes_on(served, name, used):
    *lines, total = map(json.loads, python(FORKING, served.brokers, served.namespace, name, used).splitlines())
    assert sorted(line[:3] for line in lines) == [[amount, amount, 1] for amount in (1, 10, 100, 1000)]
    assert sorted(line[3] for line in lines) == [1, 2, 3, 4]
    assert total == 1111
