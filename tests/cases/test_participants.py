"""Handlers, and what they can use: state, blocks, resources, middleware and headers."""

import asyncio
import logging
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from sagabus import (
    Command,
    Context,
    DefinitionError,
    Errored,
    Event,
    Fail,
    Failure,
    HandlerError,
    Participant,
    Retry,
    RunInfo,
)
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    THRICE,
    Approved,
    Denied,
    Desk,
    Did,
    Do,
    Go,
    Poked,
    Rejected,
    Undo,
    chain,
    job,
    reasons,
    redeliver,
    step,
)


def call(box, command, **options):
    return box.wait(box.client.call(command, **options))


class Moved(Event, type="bank.moved"):
    balance: Decimal


class Short(Failure, type="bank.short"): ...


class Move(Command[Moved | Short], type="bank.move", key="account"):
    account: str
    amount: Decimal
    then_raise: bool = False


class MoveBack(Command, type="bank.move-back"):
    amount: Decimal


class Account(BaseModel):
    balance: Decimal = Decimal(0)


bank = Participant("bank", state=Account, retry=Retry.none())


@bank.handle(atomic=True)
async def move(command: Move, ctx: Context) -> Moved | Short:
    before = ctx.state.balance
    await asyncio.sleep(1)
    ctx.state.balance = before + command.amount
    if command.then_raise:
        raise ERR
    return Short() if ctx.state.balance < 0 else Moved(balance=ctx.state.balance)


@bank.handle(atomic=True)
async def move_back(command: MoveBack, moved: Moved, ctx: Context) -> None:
    ctx.state.balance -= command.amount


def balance(box, account):
    return box.wait(box.client.state("bank", account, Account)).balance


def test_one_key_is_handled_in_order_and_different_keys_at_once(sandbox):
    box = sandbox(bank, partitions=2)
    for account in "aaab":
        box.wait(box.client.send(Move(account=account, amount="0.10")))
    box.advance(3.5)
    assert [each.at for each in box.sent(Moved)] == [1, 1, 2, 3]
    assert [str(balance(box, account)) for account in "abc"] == ["0.30", "0.10", "0"]


def test_state_is_rolled_back_on_a_failure_or_an_error_and_never_expires(sandbox):
    box = sandbox(bank)
    assert call(box, Move(account="a", amount=5)) == Moved(balance=5)
    assert call(box, Move(account="a", amount=-9)) == Short()
    with pytest.raises(HandlerError, match="OSError: down"):
        call(box, Move(account="a", amount=1, then_raise=True))
    box.advance(400 * DAY)
    box.crash()
    assert balance(box, "a") == 5


@pytest.mark.parametrize("then_raise", [False, True], ids=["succeeded", "erred"])
def test_an_atomic_steps_compensation_follows_its_key_and_runs_only_after_a_success(play, then_raise):
    def deposit() -> Move:
        return Move(account="a", amount=5, then_raise=then_raise)

    def withdraw(command: Move) -> MoveBack:
        return MoveBack(amount=command.amount)

    saga = job(retry=THRICE)
    saga.step(deposit, compensate=withdraw)
    step(saga, "b")
    scene = play(saga, bank, b=NO, partitions=4)
    assert (scene.end().status, len(scene.box.sent(MoveBack))) == ("compensated", 1)
    assert (balance(scene.box, "a"), balance(scene.box, "p")) == (0, 0)


def test_a_command_that_comes_again_gets_its_recorded_answer(sandbox):
    box = sandbox(bank)
    first = call(box, Move(account="a", amount=5), idempotency_key="k")
    box.crash()
    assert call(box, Move(account="a", amount=5), idempotency_key="k") == first
    assert balance(box, "a") == 5


def test_a_delayed_send_is_handled_once_and_not_early(sandbox):
    desk = Desk()
    box = sandbox(desk.participant)
    box.wait(box.client.send(Do(name="a"), delay=10))
    box.advance(5)
    box.crash()
    box.advance(60)
    assert desk.times == {"a": [10]}


def test_an_event_handler_keeps_state_under_a_field(sandbox):
    tally = Participant("bank", state=Account)

    @tally.on(key="ticket")
    def count(event: Approved, ctx: Context) -> None:
        ctx.state = Account(balance=ctx.state.balance + 1)

    box = sandbox(tally, partitions=4)
    for number, ticket in enumerate("xyxx"):
        box.publish(Approved(ticket=ticket), f"p{number}")
    assert (balance(box, "x"), balance(box, "y")) == (3, 1)


def test_concurrency_bounds_the_handlers_at_work(sandbox):
    desk = Desk(a=(5, OK), b=(5, OK), c=(5, OK))
    desk.participant.concurrency = 2
    box = sandbox(desk.participant)
    for name in "abc":
        box.publish(Do(name=name))
    box.advance(10)
    assert desk.times == {"a": [0], "b": [0], "c": [5]}


def test_a_message_that_no_tracker_drives_is_retried_here_and_then_reported(sandbox):
    desk = Desk(a=ERR)
    desk.participant.retry = Retry.after([10, 20])
    box = sandbox(desk.participant)
    box.publish(Do(name="a"))
    box.advance(15)
    box.crash()
    box.advance(60)
    assert (desk.times["a"], len(set(desk.ids["a"]))) == ([0, 10, 30], 1)
    assert [each.message.message for each in box.sent(Errored)] == ["OSError: down"]
    assert reasons(box) == ["desk.do raised on each of 3 attempts. The last: OSError: down"]


def test_an_answer_that_the_command_does_not_declare_is_an_error(play):
    scene = play(chain("a", retry=THRICE), a=Approved())
    assert "Approved, but its command declares Did | Denied" in scene.end().cause.message


def test_each_event_of_a_union_arrives_as_its_own_class_and_equal_ones_twice(sandbox):
    audit, seen = Participant("audit"), []

    @audit.on
    async def note(event: Approved | Rejected) -> None:
        seen.append(type(event))

    box = sandbox(audit)
    for event in Approved(), Rejected(), Approved():
        box.publish(event, "p")
    redeliver(box, "office.events")
    assert seen == [Approved, Rejected, Approved]


def test_only_the_subscriber_of_a_stream_gets_its_events(sandbox):
    box = sandbox(chain("a"))

    async def listen():
        subscribe, publish = box.client.subscribe, box.client.publish
        await publish(Poked(number=0))
        async with subscribe(Poked, stream="one") as one, subscribe(Poked, stream="two") as two:
            await publish(Poked(number=1), stream="one")
            await publish(Poked(number=2), stream="two")
            return (await anext(one)).event.number, (await anext(two)).event.number

    assert box.wait(listen()) == (1, 2)


@pytest.mark.parametrize(
    "value", [True, 42, 9007199254740991, None, Account(balance="19.90"), date(2030, 1, 2)], ids=repr
)
def test_a_block_runs_once_and_its_value_comes_back_equal(sandbox, value):
    desk, ran, seen = Participant("desk"), [], []

    def block():
        ran.append(1)
        return value

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        seen.append(await ctx.run("block", block))
        if ctx.attempt == 1:
            raise ERR
        return Did()

    box = sandbox(chain("a"), desk)
    run = box.start(Go())
    box.crash()
    assert (box.result(run).status, ran, list(map(repr, seen))) == ("completed", [1], [repr(value)] * 2)


def serving(body, **options):
    desk = Participant("desk", **{"retry": Retry.none(), **options})

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        await body(ctx)
        return Did()

    return desk


async def same_block_twice(ctx):
    await ctx.run("x", dict)
    await ctx.run("x", dict)


async def block_that_would_change(ctx):
    await ctx.run("x", lambda: (1, 2))


async def state_undeclared(ctx):
    return ctx.state


async def original_of_nothing(ctx):
    return ctx.original


async def emit_a_command(ctx):
    ctx.emit(Go())


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (same_block_twice, "Give each block its own name"),
        (block_that_would_change, "Give its function a return annotation"),
        (state_undeclared, "state=Model"),
        (original_of_nothing, "ctx.is_compensation"),
        (emit_a_command, "`ctx.send` commands"),
    ],
)
def test_a_misused_context_says_what_to_do(sandbox, body, remedy):
    with pytest.raises(HandlerError, match=remedy):
        call(sandbox(serving(body)), Do(name="a"))


def test_emit_and_send_go_out_with_the_answer(sandbox):
    async def body(ctx):
        ctx.emit(Poked(number=1))
        ctx.send(Move(account="a", amount=5), delay=10)
        ctx.send(Go(), process_id="other")

    saga = job()
    saga.sleep(1)
    box = sandbox(serving(body), bank, saga)
    call(box, Do(name="a"), process_id="p")
    box.advance(60)
    assert [(each.process_id, each.at) for each in box.sent(Poked | Moved)] == [("p", 0), ("p", 11)]
    assert box.wait(box.client.status("job", "other")).status == "completed"


@pytest.mark.parametrize(("raised", "seen_as"), [(ERR, HandlerError), (Fail("no"), Fail)], ids=["error", "Fail"])
def test_nothing_is_published_by_a_handler_that_raises(sandbox, raised, seen_as):
    async def body(ctx):
        ctx.emit(Poked())
        ctx.send(Go())
        raise raised

    box = sandbox(serving(body))
    with pytest.raises(seen_as):
        call(box, Do(name="a"))
    assert box.sent(Poked | Go) == []


def test_a_lifespans_resources_are_given_by_type_and_closed(sandbox):
    desk, log = Participant("desk"), []

    @desk.lifespan
    async def resources():
        yield Account(balance=7), logging.getLogger("mine")
        log.append("closed")

    @desk.handle
    def do(command: Do, logger: logging.Logger, account: Account, absent: date | None) -> Did:
        return Did(name=f"{logger.name} {account.balance} {absent}")

    box = sandbox(desk)
    assert (call(box, Do(name="a")), log) == (Did(name="mine 7 None"), [])
    box.deploy()
    assert log == ["closed"]


def test_a_resource_that_no_lifespan_yields_stops_the_start(sandbox):
    desk = Participant("desk")

    @desk.lifespan
    async def resources():
        yield 1

    @desk.handle
    async def do(command: Do, account: Account) -> Did: ...

    with pytest.raises(DefinitionError, match="asks for Account as `account`"):
        sandbox(desk)


@pytest.mark.parametrize("refusing", [None, "participant"])
def test_middleware_runs_from_the_outside_in(sandbox, refusing):
    log = []

    def layer(name):
        async def middleware(message, ctx, call_next):
            log.append(name)
            assert (ctx.participant, ctx.handler, ctx.headers) == ("desk", "do", {"tenant": "t"})
            if name == refusing:
                raise PermissionError(name)
            return await call_next()

        return middleware

    desk = Participant("desk", middleware=[layer("participant")], retry=Retry.none())

    @desk.handle(middleware=[layer("handler")])
    async def do(command: Do) -> Did:
        log.append("do")
        return Did()

    box = sandbox(desk, middleware=[layer("global")])
    box.publish(Do(name="a"), headers={"tenant": "t"})
    assert log == ["global", "participant"] + ([] if refusing else ["handler", "do"])
    assert [each.message.message for each in box.sent(Errored)] == ["PermissionError: participant"] * bool(refusing)


FOUR = {"a": "1", "b": "2", "c": "3", "d": "4"}
POLICIES = [((), {}), (["a", "b", "c"], {"a": "1", "b": "2", "c": "3"}), ("all", FOUR)]


@pytest.mark.parametrize(("policy", "passed"), POLICIES)
def test_headers_go_through_a_participant_and_an_explicit_one_wins(sandbox, policy, passed):
    async def body(ctx):
        ctx.send(Go(), headers={"a": "mine"})

    box = sandbox(serving(body, propagate=policy))
    box.publish(Do(name="a"), headers=FOUR)
    assert (box.sent(Did)[0].headers, box.sent(Go)[0].headers) == (passed, {**passed, "a": "mine"})


@pytest.mark.parametrize(("policy", "passed"), POLICIES)
def test_headers_and_trace_context_go_through_a_saga(sandbox, policy, passed):
    def b(run: RunInfo) -> Do:
        return Do(name="b", note=run.headers.get("a", ""))

    trace = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    saga = chain("a", propagate=policy)
    saga.step(b)
    box = sandbox(saga, Desk(b=NO).participant)
    box.start(Go(), headers=FOUR | trace)
    assert [each.headers for each in box.sent(Do | Undo)] == [passed | trace] * 3
    assert box.sent(Do)[1].message.note == passed.get("a", "")


def test_a_stub_of_one_command_leaves_the_rest_of_a_union_handler(sandbox):
    desk = Participant("desk")

    @desk.handle
    async def either(command: Do | Undo) -> Denied:
        return Denied(reason="real")

    box = sandbox(desk)
    box.stub(Do, Did())
    assert (call(box, Do(name="a")), call(box, Undo(name="a"))) == (Did(), Denied(reason="real"))


def test_a_compensation_waits_until_its_original_can_no_longer_be_called_again(sandbox):
    desk, recorded = Participant("desk"), []

    @desk.handle
    async def do(command: Do) -> Did:
        return Did(name="a")

    @desk.handle
    async def undo(command: Undo) -> None:
        recorded.append(len(box.sent(Did)))

    box = sandbox(saga := chain("a"))
    run = box.start(Go())
    box.wait(run.resolve("failed"))
    box.deploy(saga, desk)
    assert (box.result(run).status, recorded) == ("compensated", [1])
