"""A reader that gets nothing says why."""

import os
import signal
import subprocess
import sys
import time

import pytest

from sagabus import Refused
from sagabus.log.base import OutOfRange
from sagabus.log.kafka import KafkaLog, health
from sagabus.log.kafka.cluster import Cluster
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


async def test_a_blocked_event_loop_is_not_taken_for_a_silent_broker(bench, monkeypatch, caplog):
    monkeypatch.setattr(health, "PATIENCE", 2)
    partition, writer = await bench.partition(), await bench.writer()
    monkeypatch.setattr(bench.log, "_connections", lambda: Cluster(bench.log._settings, 2, bench.log._directory))
    reader = bench.reader({partition: 0})
    await writer.write({partition: rows(b"before")})
    await take_until(reader, partition, 1)
    time.sleep(2.5)
    await writer.write({partition: rows(b"after")})
    assert await take_until(reader, partition, 2) == [b"after"]
    assert "cannot be fetched" not in caplog.text


async def test_only_the_reader_whose_fetches_fail_is_in_trouble(bench, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0.5)
    present, absent = await bench.partition(), (f"{bench.namespace}.later", 0)
    well, ill = bench.reader({present: 0}, shared="ours"), bench.reader({absent: 0}, shared="ours")
    assert "Kafka has no partition 0" in await until_async(ill.trouble)
    await (await bench.writer()).write({present: rows(b"goes on")})
    assert (await take_until(well, present, 1), well.trouble()) == ([b"goes on"], "")
    await bench.partition("later")
    await until_async(lambda: not ill.trouble())


@pytest.mark.parametrize(("mishap", "error"), [("delete", OutOfRange), ("hide", Refused)])
async def test_a_topic_that_is_deleted_or_forbidden_fails_only_its_own_readers(bench, own_stage, mishap, error):
    kept, lost, writer = await bench.partition("kept"), await bench.partition("lost"), await bench.writer()
    well, ill = bench.reader({kept: 0}, shared="ours"), bench.reader({kept: 0, lost: 0}, shared="ours")
    await writer.write({lost: rows(b"seen")})
    await take_until(ill, lost, 1)
    await getattr(own_stage.outside, mishap)(lost[0])
    with pytest.raises(error, match=lost[0]):
        await until_async(ill.take)
    if error is Refused:  # one that comes later is refused already when its topic is looked up
        with pytest.raises(error, match=lost[0]):
            await until_async(bench.reader({lost: 0}, shared="ours").take)
    await writer.write({kept: rows(b"goes on")})
    assert await take_until(well, kept, 1) == [b"goes on"]


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_limit_of_open_files_is_named_and_the_broker_is_not_blamed(own_broker, loop, host):
    command = [sys.executable, "-c", WITHOUT_FILES.format(loop=loop), f"{host}:{own_broker.port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "at its limit of 64 open files" in done.stdout and "broker" not in done.stdout, done
