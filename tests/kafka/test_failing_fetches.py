"""A reader that gets nothing says why."""

import os
import signal
import subprocess
import sys

import pytest

from sagabus.log.kafka import KafkaLog, health
from tests.log.test_conformance import take_until
from tests.support import until_async
from tests.support.logs import Bench, rows

WITHOUT_FILES = """
import asyncio, resource, sys, uvloop
from sagabus import Settings
from sagabus.log.kafka import KafkaLog

async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    log, held = KafkaLog(Settings(brokers=sys.argv[1])), []
    try:
        while True:
            held.append(open("/dev/null"))
    except OSError:
        pass
    try:
        await log.describe(["topic"])
    except Exception as error:
        print(error)

{loop}.run(main())
"""


@pytest.fixture
async def bench(own_stage):
    async with Bench(KafkaLog(own_stage.settings), own_stage.namespace) as bench:
        yield bench


async def test_a_broker_that_does_not_answer_is_reported_once_until_it_does(bench, own_broker, caplog):
    partition = await bench.partition()
    await (await bench.writer()).write({partition: rows(b"before")})
    reader = bench.reader({partition: 0})
    await take_until(reader, partition, 1)
    os.kill(own_broker.pid, signal.SIGSTOP)
    try:
        assert reader.trouble() == ""
        trouble = await until_async(reader.trouble, 60)
    finally:
        os.kill(own_broker.pid, signal.SIGCONT)
    assert f"Partition 0 of {partition[0]} cannot be fetched" in trouble and own_broker.address in trouble
    await until_async(lambda: not reader.trouble())
    assert [record.levelname for record in caplog.records if "cannot be fetched" in record.message] == ["WARNING"]


async def test_only_the_reader_whose_fetches_fail_is_in_trouble(bench, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0.5)
    present, absent = await bench.partition(), (f"{bench.namespace}.later", 0)
    well, ill = bench.reader({present: 0}, shared="ours"), bench.reader({absent: 0}, shared="ours")
    assert "Kafka has no partition 0" in await until_async(ill.trouble)
    await (await bench.writer()).write({present: rows(b"goes on")})
    assert (await take_until(well, present, 1), well.trouble()) == ([b"goes on"], "")
    await bench.partition("later")
    await until_async(lambda: not ill.trouble())


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_limit_of_open_files_is_named_and_the_broker_is_not_blamed(own_broker, loop, host):
    command = [sys.executable, "-c", WITHOUT_FILES.format(loop=loop), f"{host}:{own_broker.port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "at its limit of 64 open files" in done.stdout and "broker" not in done.stdout, done
