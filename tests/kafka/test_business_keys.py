"""Locks, correlated waits, schedules and limits, over two processes.

At full size: TRANSFERS=20000 pytest -s tests/kafka/test_business_keys.py -k transfers
"""

import asyncio
import os
import random
from collections import Counter

import pytest

from benchmarks.provider import Provider, demand, most_within
from benchmarks.variants import carrier
from sagabus.participant.limiter import TRAVEL
from tests.kafka import club, transfers
from tests.kafka.stage import PARTITIONS
from tests.kafka.transfers import Transfer
from tests.support import until_async
from tests.support.processes import PATIENCE

TRANSFERS = int(os.environ.get("TRANSFERS", "80"))
KILLS = max(1, TRANSFERS // 2000)
ACCOUNTS = [f"account-{number}" for number in range(50)]


async def sharing(processes, services: int) -> None:
    """Until each has its part of the partitions."""

    def are_even():
        owned = [each.ready() and each.metric("sagabus_partitions_owned") for each in processes]
        return owned == [services * PARTITIONS // len(processes)] * len(processes)

    await until_async(lambda: asyncio.to_thread(are_even), PATIENCE)


@pytest.mark.timeout(300 + TRANSFERS // 2)
async def test_transfers_that_lock_their_accounts_leave_exact_balances_through_kills(stage):
    chance, starts, balances, bookings = random.Random(1), {}, Counter(), Counter()
    for number in range(TRANSFERS):
        (payer, payee), amount, is_refused = chance.sample(ACCOUNTS, 2), chance.randint(1, 999), number % 10 == 9
        starts[f"transfer-{number}"] = Transfer(payer=payer, payee=payee, amount=amount, is_refused=is_refused)
        for account, change in (payer, -amount), (payer if is_refused else payee, amount):
            balances[account] += change
            bookings[account] += 1
    pair = [stage.processes.start(transfers.__name__) for _ in range(2)]
    for kill in range(KILLS):
        await sharing(pair, services=3)
        wave = dict(list(starts.items())[kill::KILLS])
        results = [asyncio.create_task(run.result()) for run in await stage.bus.start_many(wave)]
        enough = chance.uniform(0.1, 0.5) * len(wave)
        await until_async(lambda: sum(each.done() for each in results) >= enough, PATIENCE + len(wave))  # noqa: B023
        pair[kill % 2].restart()
        print(f"Killed with {sum(not each.done() for each in results):,} transfers in flight")
        statuses = [outcome.status for outcome in await asyncio.gather(*results)]
        assert statuses == ["compensated" if each.is_refused else "completed" for each in wave.values()]
    found = {account: transfers.read(account) for account in ACCOUNTS}
    assert {account: (balance, len(booked)) for account, (balance, booked) in found.items()} == {
        account: (balances[account], bookings[account]) for account in ACCOUNTS
    }
    assert await stage.endings("transfer") == dict.fromkeys(starts, 1)

    async def all_are_free():
        return not await stage.bus.locks(transfers.accounts, timeout=PATIENCE)

    await until_async(all_are_free, PATIENCE)


async def test_claims_held_events_and_schedules_outlive_a_killed_process(stage):
    victim, survivor = pair = [stage.processes.start(club.__name__, **club.BEHIND) for _ in range(2)]
    await sharing(pair, services=5)
    firsts = await club.leave_rows(stage.bus)
    victim.kill()
    await club.use_keys(stage.bus)
    stage.processes.start(club.__name__)
    assert await asyncio.to_thread(survivor.stop) == 0
    await club.check_times(stage, firsts)


async def test_a_provider_never_sees_more_than_the_limit_while_processes_come_and_go(stage):
    provider = Provider(latency=0.05)

    async def called_by(*processes):
        """More than a second's worth from now on, so that the limit has been reached."""
        first, pids = len(provider.requests), {each.pid for each in processes}

        def is_so():
            callers = [each.pid for each in provider.requests[first:]]
            return len(callers) > carrier.PER_SECOND and pids <= {*callers}

        await until_async(is_so, PATIENCE)

    async with provider.serving() as environment, demand(stage.bus):
        # Nobody is killed, so only a busy machine could end a short session.
        environment["SAGABUS_SESSION_TIMEOUT"] = 30
        old = await stage.spawn(carrier.__name__, **environment)
        new = await stage.spawn(carrier.__name__, **environment)
        await called_by(old, new)
        await called_by(old, new)
        assert await asyncio.to_thread(old.stop) == 0
        await called_by(new)
    assert provider.most_at_once <= carrier.AT_ONCE
    # The limit allows a request TRAVEL to arrive. One that a busy machine kept for longer counts as if it had not been.
    arrivals = [min(each.arrived, each.began + TRAVEL) for each in provider.requests]
    assert most_within(0.995, arrivals) <= carrier.PER_SECOND  # a loop's timers are good to a millisecond or two
