"""The example shop, with its processes killed, frozen and robbed of their disks.

At full size: CRASH_RUNS=20000 pytest -s tests/kafka/test_crashes.py -k random
CRASH_SEED picks other faults.
"""

import asyncio
import contextlib
import os
import random
import shutil
import signal

import pytest

from tests.kafka.shop import PATIENCE, SERVICES, Shop
from tests.kafka.stage import Stage
from tests.support import until_async

RUNS = int(os.environ.get("CRASH_RUNS", "1200"))
KILLS = max(4, RUNS // 800)
SEED = int(os.environ.get("CRASH_SEED", "1"))
PARTITIONS = 4


@pytest.fixture
async def stage(broker, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LEDGERS", str(tmp_path / "ledgers"))
    async with Stage(broker.address, namespace, tmp_path, PARTITIONS) as stage:
        yield stage


async def owning(process, partitions):
    def owns():
        services = 2 if "consumers.checkout" in process.modules else 1  # it also serves its lock
        return process.ready() and process.metric("sagabus_partitions_owned") == services * partitions

    await until_async(lambda: asyncio.to_thread(owns), PATIENCE, f"{process} to own {partitions} partitions")


async def kill(victim, peer):
    victim.restart()


async def freeze(victim, peer):
    victim.signal(signal.SIGSTOP)
    await owning(peer, PARTITIONS)
    victim.signal(signal.SIGCONT)


async def wipe(victim, peer):
    victim.kill()
    shutil.rmtree(victim.state_dir)
    victim.start()


@pytest.mark.timeout(300 + RUNS // 10)
async def test_every_run_ends_once_and_the_ledgers_balance_under_random_faults(stage):
    chance, shop = random.Random(SEED), Shop(stage, RUNS)
    pairs = [[stage.processes.start(f"consumers.{service}") for _ in range(2)] for service in SERVICES]
    faults = [kill] * KILLS + [freeze, wipe] * (1 + KILLS // 20)
    chance.shuffle(faults)
    share = RUNS // (len(faults) + 1) // 4
    for process in stage.processes.all:
        await owning(process, PARTITIONS // 2)
    for fault in faults:
        victim, peer = chance.sample(chance.choice(pairs), 2)
        await owning(victim, PARTITIONS // 2)
        for _ in range(4):  # in waves, so that runs are at every step when the fault comes
            await asyncio.sleep(chance.uniform(0, 0.2))
            await shop.send(share)
        assert shop.in_flight
        print(f"{fault.__name__} {victim.modules[0]} with {shop.in_flight:,} runs in flight")
        await fault(victim, peer)
    await shop.finish(lambda: assert_running(stage))
    # Only now can no process write any more.
    for process in stage.processes.all:
        await owning(process, PARTITIONS // 2)
    assert await asyncio.gather(*(asyncio.to_thread(each.stop) for each in stage.processes.all)) == [0] * 10
    print(await shop.audit())


def assert_running(stage):
    for process in stage.processes.all:
        assert process.running, process.output[-4000:]


@pytest.mark.parametrize("transactions", ["on", "off"])
async def test_the_audit_fails_if_and_only_if_the_transaction_is_taken_away(stage, transactions):
    modules = [f"consumers.{service}" for service in SERVICES]
    process = await stage.spawn(*modules, "tests.kafka.dying_in_a_commit", TEST_TRANSACTIONS=transactions)
    shop = Shop(stage, 60)
    await shop.send(60)
    assert await asyncio.to_thread(process.wait) == -signal.SIGKILL
    await until_async(process.start().ready, PATIENCE)
    await shop.finish(lambda: assert_running(stage))

    async def all_stored_as_ended():
        counts = [await stage.bus.counts(saga, PATIENCE) for saga in ("checkout", "returns")]
        return sum(each["completed"] + each["compensated"] for each in counts) == 60

    await until_async(all_stored_as_ended, PATIENCE)
    caught = pytest.raises(AssertionError, match="did not start and end exactly once")
    with caught if transactions == "off" else contextlib.nullcontext():
        await shop.audit()
