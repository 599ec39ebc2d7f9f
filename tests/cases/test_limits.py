"""Limits on a handler's calls, `RetryLater`, and what else a handler can know and be given."""

import asyncio
import random
from datetime import timedelta

import pytest

from sagabus import App, Command, Context, Fail, Limit, Participant, Retry, RetryLater, Saga, Settings
from sagabus.log.memory import MemoryLog
from sagabus.participant.limiter import Units
from sagabus.participant.shares import fair_shares
from sagabus.worker.store import MemoryStores
from tests.cases.kit import Go, job, problems


class Buy(Command, type="carrier.buy"):
    seconds: float = 0


class Void(Command, type="carrier.void"): ...


class Track(Command, type="carrier.track"): ...


class Carrier:
    def __init__(self, limit):
        self.began, self.at_work, self.most, self.voided = [], 0, 0, []
        self.participant = Participant("carrier")
        self.participant.handle(self.buy, limit=limit)
        self.participant.handle(self.void)

    async def buy(self, command: Buy):
        self.began.append(asyncio.get_running_loop().time())
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await asyncio.sleep(command.seconds)
        finally:
            self.at_work -= 1

    async def void(self, command: Void):
        self.voided.append(asyncio.get_running_loop().time())

    def most_within(self, seconds):
        return max(sum(first <= each < first + seconds - 1e-6 for each in self.began) for first in self.began)


def send(box, count, seconds=0, name="p"):
    for number in range(count):
        box.publish(Buy(seconds=seconds), f"{name}{number}")


def second_process(box, carrier):
    async def start():
        app = App(carrier.participant, settings=Settings(), log=MemoryLog(box.cluster), stores=MemoryStores())
        return app, asyncio.create_task(app.run())

    return box.wait(start())


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize(
    ("at_once", "per_second", "seconds", "ideal"),
    [(5, 20, 0.1, 20), (5, 20, 0.5, 10), (1, None, 0.2, 5), (None, 20, 3, 20), (1, 20, 0.01, 20), (None, 1, 0, 1)],
)
def test_a_limit_holds_over_partitions_and_processes_and_is_used(
    sandbox, processes, at_once, per_second, seconds, ideal
):
    carrier = Carrier(Limit(at_once=at_once, per_second=per_second))
    box = sandbox(carrier.participant, partitions=6)
    for _ in range(processes - 1):
        second_process(box, carrier)
    send(box, count := 20 * ideal, seconds)
    box.advance(25)
    assert len(carrier.began) == count
    assert carrier.most <= (at_once or count) and carrier.most_within(1) <= (per_second or count)


def test_it_holds_while_processes_come_go_and_die(sandbox):
    carrier = Carrier(Limit(at_once=3, per_second=10))
    box = sandbox(carrier.participant, partitions=6)
    send(box, 300, 0.2)
    for how in "stop", "kill", "stop":
        app, task = second_process(box, carrier)
        box.advance(3.3)
        app.stop() if how == "stop" else task.cancel()
        box.advance(2.1)
    box.advance(60)
    assert len(carrier.began) >= 300 and carrier.most == 3 and carrier.most_within(1) == 10


def test_a_rate_below_one_spaces_the_calls(sandbox):
    carrier = Carrier(Limit(per_second=1 / 60))
    box = sandbox(carrier.participant)
    send(box, 3)
    box.advance(200)
    assert carrier.began == [0, 60, 120]


def test_handlers_that_are_given_one_limit_share_it_and_the_others_do_not_wait(sandbox):
    carrier, tracked = Carrier(limit := Limit(at_once=1)), []

    @carrier.participant.handle(limit=limit)
    def track(command: Track):
        tracked.append(box.now)

    box = sandbox(carrier.participant)
    send(box, 2, 10)
    box.publish(Track(), "t")
    box.publish(Void(), "v")
    box.advance(30)
    assert (tracked, carrier.voided) == ([20], [0])


def test_a_partition_with_no_room_takes_no_permit_from_the_others(sandbox):
    carrier = Carrier(Limit(at_once=1))
    carrier.participant.concurrency = 1

    @carrier.participant.handle
    async def track(command: Track):
        await asyncio.sleep(300)

    box = sandbox(carrier.participant, partitions=2)
    box.publish(Track(), "t")
    send(box, 10)
    box.advance(400)
    assert sorted(set(carrier.began)) == [0, 300] and len(carrier.began) == 10


def test_a_limit_stays_one_while_a_deploy_adds_a_handler_to_it(sandbox):
    class Ask(Command, type="carrier.ask"): ...

    def ask(command: Ask): ...

    old, new = Carrier(Limit(per_second=10)), Carrier(limit := Limit(per_second=10))
    new.participant.handle(ask, limit=limit)
    new.began = old.began
    box = sandbox(old.participant, partitions=4)
    second_process(box, new)
    send(box, 100)
    box.advance(15)
    assert len(old.began) == 100 and old.most_within(1) == 10


def shipping(**options):
    def buy() -> Buy:
        return Buy(seconds=40)

    def void() -> Void:
        return Void()

    saga = job(retry=Retry.none())
    saga.step(buy, compensate=void, **options)
    return saga


def test_waiting_spends_no_retry_and_a_timeout_still_counts(sandbox):
    carrier = Carrier(Limit(at_once=1))
    box = sandbox(shipping(timeout=90), carrier.participant)
    runs = [box.start(Go(), name) for name in "abcde"]
    assert [(cause := box.result(run).cause) and cause.kind for run in runs] == [None] * 2 + ["timeout"] * 3
    assert (carrier.began, carrier.voided) == ([0, 40, 80], [90, 90, 120])


def test_fair_shares_use_all_that_there_is_and_no_more():
    chance = random.Random(17)
    for _ in range(500):
        capacity = Units(chance.randint(1, 30), chance.randint(1, 300))
        wants = [Units(*(chance.randint(0, most) for most in capacity)) for _ in range(chance.randint(1, 8))]
        shares = fair_shares(capacity, wants)
        assert tuple(map(sum, zip(*shares, strict=True))) == capacity
        if sum(each.places for each in wants) <= capacity.places:
            assert all(share.places >= want.places for share, want in zip(shares, wants, strict=True))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (Limit(at_once=0), "`at_once` is 0. Give a whole number from 1"),
        (Limit(at_once=2.5), "`at_once` is 2.5"),
        (Limit(per_second=0), "`per_second` is 0"),
        (Limit(per_second=float("nan")), "`per_second` is nan"),
        (Limit(per_second="20"), "`per_second` is '20'"),
        (Limit(), "it limits nothing"),
        (5, "Give a `Limit("),
    ],
)
def test_a_bad_limit_is_refused(limit, expected):
    assert expected in problems(Carrier(limit).participant)[0]


def test_two_participants_cannot_share_a_limit():
    class Ask(Command, type="other.ask"): ...

    def ask(command: Ask): ...

    (other := Participant("other")).handle(ask, limit=(limit := Limit(at_once=1)))
    assert "a limit holds in one participant" in problems(Carrier(limit).participant, other)[0]


@pytest.mark.parametrize("delay", [60, "60", timedelta(minutes=1)])
def test_retry_later_spends_no_retry_and_leaves_the_outcome_known(sandbox, delay):
    calls = []

    def busy(command, ctx):
        calls.append((box.now, ctx.transaction_id, ctx.saga))
        raise RetryLater(delay) if len(calls) < 4 else Fail("no")

    box = sandbox(shipping())
    box.stub(Buy, busy)
    assert box.result(box.start(Go())).cause.kind == "failure"
    assert calls == [(at, calls[0][1], "job") for at in (0, 60, 120, 180)] and box.sent(Void) == []


def test_retry_later_outlasts_a_restart_and_gives_way_to_a_timeout(sandbox):
    box = sandbox(shipping(timeout=100))
    box.stub(Void)
    box.stub(Buy, RetryLater(3600), None)
    run = box.start(Go())
    box.crash()
    assert (box.result(run).cause.kind, box.now) == ("timeout", 100)


@pytest.mark.parametrize("how", ["cancel", "deadline", "done", "failed"])
def test_a_command_that_is_put_off_can_be_called_back(sandbox, how):
    def buy() -> Buy:
        return Buy()

    (saga := job(deadline=60 if how == "deadline" else None)).step(buy, pivot=True)
    box = sandbox(saga)
    box.stub(Buy, RetryLater(3600), None)
    run = box.start(Go())
    status = box.status(run)
    assert (status.timeline[-1].kind, status.pending[0].due) == ("put off", (box.EPOCH + 3600) * 1000)
    if how == "cancel":
        box.wait(run.cancel())
    elif how != "deadline":
        box.wait(run.pause())
        box.advance(7200)
        box.wait(run.resolve(how))
    box.advance(7200)
    assert box.status(run).status == ("completed" if how == "done" else "compensated") and len(box.sent(Buy)) == 1


def test_an_operators_retry_ends_the_waiting(sandbox):
    box = sandbox(shipping())
    box.stub(Buy, RetryLater(3600), None)
    box.wait((run := box.start(Go())).retry())
    assert (box.result(run).status, box.now) == ("completed", 0)


class Throttled(RetryLater):
    def __init__(self): ...


@pytest.mark.parametrize("how", ["block", "group"])
def test_what_was_done_before_it_was_put_off_is_compensated(sandbox, how):
    async def half_way(command, ctx):
        if how == "block":
            await ctx.run("debit", lambda: None)
        raise Throttled() if how == "block" else ExceptionGroup("tasks", [RetryLater(None)])

    box = sandbox(shipping())
    box.stub(Void)
    box.stub(Buy, half_way, Fail("no"))
    assert (box.result(box.start(Go())).cause.kind, box.now, len(box.sent(Void))) == ("failure", 5, 1)


def test_a_message_that_no_saga_sent_waits_through_a_crash(sandbox):
    box = sandbox()
    box.stub(Buy, RetryLater(600), lambda command: calls.append(box.now))
    calls = []
    box.publish(Buy())
    box.crash()
    box.advance(1000)
    assert calls == [600]


def test_a_moment_is_not_taken_for_a_delay():
    with pytest.raises(ValueError, match="Give a duration, not a moment"):
        RetryLater("1800000120")


class Pool:
    def __init__(self, name):
        self.name = name


def pool_named(name):
    async def lifespan():
        yield Pool(name)

    return lifespan


def test_local_steps_are_given_the_resources_of_their_version_and_can_be_put_off(sandbox):
    seen = []

    def load(start: Go, pool: Pool, ctx: Context) -> int:
        seen.append((pool.name, ctx.saga))
        if len(seen) == 1:
            raise RetryLater(5)
        return 3

    async def use(number: int, command: Pool):
        seen.append((command.name, number))

    def version(number):
        saga = Saga("job", version=number, start=Go)
        saga.lifespan(pool_named(number))
        saga.local(load, read_only=True)
        saga.local(use, read_only=True)
        return saga

    box = sandbox(version("1.0.0"), version("1.1.0"))
    assert box.result(box.start(Go())).status == "completed"
    assert seen == [("1.1.0", "job"), ("1.1.0", "job"), ("1.1.0", 3)]


def test_middleware_is_given_resources(sandbox):
    seen = []

    async def audit(message, ctx, call_next, pool: Pool, spare: Go | None = None, level: int = 3):
        seen.append((pool.name, spare, level, ctx.saga))
        return await call_next()

    carrier = Carrier(None)
    carrier.participant.middleware.append(audit)
    assert "has middleware, audit, that asks for Pool as `pool`" in problems(carrier.participant)[0]
    carrier.participant.lifespan(pool_named("db"))
    sandbox(carrier.participant).publish(Buy())
    assert seen == [("db", None, 3, None)]
