"""A row of every kind that a business key makes, to be left behind by one set of processes and used by the next.

A process that is given TEST_CLOCK_BEHIND lives that many seconds in the past. So what is due meanwhile stays put for
as long as a test needs, and is due at once for a process with the right time: no test waits for a cron line's minute.
"""

import asyncio
import os
import time
from datetime import timedelta

from sagabus import Client, Command, Event, Limit, Lock, Participant, Saga
from tests.kafka.stage import Stage, statuses
from tests.support import until_async
from tests.support.processes import PATIENCE

if _behind := float(os.environ.get("TEST_CLOCK_BEHIND", "0")):
    _time = time.time
    time.time = lambda: _time() - _behind

BEHIND = {"TEST_CLOCK_BEHIND": 600}
NAMES = [f"key-{number}" for number in range(8)]
TURNS = 3


class Play(Command, type="play.start"):
    court: str


class Over(Event, type="play.over"): ...


class Pay(Command, type="pay.start"):
    payment: str


class Paid(Event, type="provider.paid"):
    payment: str


class Renew(Command, type="renewal.start"): ...


class Mail(Command, type="mailer.mail"): ...


def court(start: Play) -> str:
    return start.court


def payment(start: Pay) -> str:
    return start.payment


def paid_by(paid: Paid) -> str:
    return paid.payment


courts = Lock("courts")
play = Saga("play", version="1.0.0", start=Play)
play.lock(courts, court)
play.wait(Over)

pay = Saga("pay", version="1.0.0", start=Pay)
pay.wait(Paid, key="payment", equals=payment)
pay.result(paid_by)

renewal = Saga("renewal", version="1.0.0", start=Renew)
renewal.sleep(0.001)

mailer = Participant("mailer")


@mailer.handle(limit=Limit(at_once=2))
async def mail(command: Mail) -> None: ...


async def _until_equal(read, expected) -> None:
    async def is_so():
        seen[:] = [await read()]
        return seen == [expected]

    seen = []
    try:
        await until_async(is_so, PATIENCE)
    finally:
        assert seen == [expected]


async def _until_held(bus: Client, turn: int, waiting: int) -> None:
    async def held():
        return [(each.process_id, each.waiting) for each in await bus.locks(courts, timeout=PATIENCE)]

    await _until_equal(held, [(f"{name}-turn-{turn}", waiting) for name in NAMES if turn < TURNS])


async def _until_rows_are_there(bus: Client) -> None:
    async def rows():
        unmatched = [each.value for each in await bus.unmatched("pay", timeout=PATIENCE)]
        waits = [(await bus.counts(saga, PATIENCE))[status] for saga, status in counted]
        return unmatched, waits

    counted = ("pay", "running"), ("renewal", "scheduled")
    await _until_equal(rows, ([f"early-{name}" for name in NAMES], [len(NAMES)] * 2))


async def leave_rows(bus: Client) -> dict:
    """With processes that are `BEHIND`. Returns each schedule's first time."""
    await bus.start_many({f"{name}-waits": Pay(payment=f"late-{name}") for name in NAMES})
    await asyncio.gather(*(bus.publish(Paid(payment=f"early-{name}")) for name in NAMES))
    await asyncio.gather(*(bus.start(Renew(), f"once-{name}", delay=1) for name in NAMES))
    schedules = await asyncio.gather(
        *(bus.schedule(name, Renew(), cron="* * * * *", timeout=PATIENCE) for name in NAMES)
    )
    for turn in range(TURNS):
        await bus.start_many({f"{name}-turn-{turn}": Play(court=name) for name in NAMES})
        await _until_held(bus, 0, waiting=turn)
    await _until_rows_are_there(bus)
    return {each.name: each.next for each in schedules}


async def use_keys(bus: Client) -> None:
    """Each lock passes down its queue in order, and each event finds its run, whichever of the two came first."""
    await asyncio.gather(*(bus.publish(Paid(payment=f"late-{name}")) for name in NAMES))
    await bus.start_many({f"{name}-finds": Pay(payment=f"early-{name}") for name in NAMES})
    for run, when in ("waits", "late"), ("finds", "early"):
        outcomes = await asyncio.gather(*(bus.result("pay", f"{name}-{run}", PATIENCE) for name in NAMES))
        assert [each.result for each in outcomes] == [f"{when}-{name}" for name in NAMES]
    assert await bus.unmatched("pay", timeout=PATIENCE) == []
    for turn in range(TURNS):
        await _until_held(bus, turn, waiting=TURNS - 1 - turn)
        await asyncio.gather(*(bus.signal("play", f"{name}-turn-{turn}", Over()) for name in NAMES))
    await _until_held(bus, TURNS, waiting=0)


async def check_times(stage: Stage, firsts: dict) -> None:
    """With processes that have the right time. Each time that has passed has started one run."""
    bus, expected, now = stage.bus, [f"once-{name}" for name in NAMES], time.time()

    async def caught_up():
        schedules = await bus.schedules("renewal", timeout=PATIENCE)
        return all(each.next.timestamp() > now for each in schedules) and schedules

    schedules = await until_async(caught_up, PATIENCE)
    assert [each.name for each in schedules] == NAMES
    for each in schedules:
        minutes = range((each.next - firsts[each.name]) // timedelta(minutes=1))
        expected += [f"{each.name}@{firsts[each.name] + timedelta(minutes=n):%Y-%m-%dT%H:%M:%SZ}" for n in minutes]

    async def ended():
        endings = await stage.endings("renewal")
        return {process_id: endings[process_id] for process_id in expected}

    assert len(expected) > 9 * len(NAMES)
    await _until_equal(ended, dict.fromkeys(expected, 1))
    assert set(await statuses(bus.run("renewal", each) for each in expected)) == {"completed"}
