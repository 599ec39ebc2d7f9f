"""Steps that are plain functions in the tracker."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

from sagabus import START, Context, Fail, Retry, RunInfo
from tests.cases.kit import ERR, Denied, Did, Do, Go, Poked, chain, job


@dataclass
class Seat:
    row: int
    price: Decimal


def booking(log, trouble=None, length=0, **options):
    async def hold(go: Go) -> Seat:
        await asyncio.sleep(length)
        return Seat(go.number, Decimal("19.90"))

    async def release(seat: Seat | None) -> None:
        log.append(("release", seat))

    def pay(seat: Seat, run: RunInfo, ctx: Context) -> str:
        log.append(("pay", ctx.attempt))
        if trouble:
            raise trouble
        return f"{run.process_id}: {seat.price}"

    def result(receipt: str) -> str:
        return receipt

    saga = job(retry=Retry.constant(1))
    saga.local(hold, compensate=release, **options)
    saga.local(pay)
    saga.result(result)
    return saga


def test_values_pass_on_by_type(play):
    assert play(booking([])).end().result == "p: 19.90"


def test_fail_rolls_back_and_the_compensation_gets_the_value(play):
    log = []
    cause = play(booking(log, Fail("no money")), start=Go(number=3)).end().cause
    assert (cause.kind, cause.step, cause.failure.reason) == ("failure", "pay", "no money")
    assert log == [("pay", 1), ("release", Seat(3, Decimal("19.90")))]


def test_an_error_of_a_step_that_cannot_be_undone_is_retried_and_stuck(play):
    log = []
    assert play(booking(log, ERR)).after(10).stuck.startswith('Step "pay": OSError: down')
    assert log == [("pay", 1), ("pay", 2)]


def test_after_a_timeout_the_compensation_gets_the_value_that_came_late(play):
    log = []
    assert play(booking(log, length=30, timeout=5)).end().cause.kind == "timeout"
    assert log == [("release", Seat(0, Decimal("19.90")))]


class Busy(Fail): ...


@pytest.mark.parametrize(("raised", "calls"), [(Busy(), 4), (Fail(), 1)])
def test_a_kind_of_fail_can_be_retried(play, raised, calls):
    made = []

    async def ask() -> None:
        made.append(1)
        raise raised

    saga = job()
    saga.local(ask, retry=Retry.constant(3, on=[Busy]))
    assert (play(saga).end().status, len(made)) == ("compensated", calls)


def test_a_local_step_may_return_a_failure_and_mix_with_commands(play):
    async def check(did: Did) -> Denied | None:
        return Denied(reason=did.name)

    saga = chain("a")
    saga.local(check)
    scene = play(saga)
    assert (scene.end().cause.failure, scene.calls) == (Denied(reason="a"), "a undo_a")


def test_parallel_local_steps_overlap(play):
    async def slow() -> None:
        await asyncio.sleep(10)

    saga = job()
    saga.local(slow, name="a")
    saga.local(slow, name="b", after=START)
    scene = play(saga)
    assert (scene.end().status, scene.box.now) == ("completed", 10)


def test_a_step_without_annotations_may_return_what_it_likes(play):
    """Its effect has happened by then, and a value that nobody can ask for is no reason to repeat it."""
    made = []

    async def notify(go):
        made.append(go)
        return {"id": 1}

    saga = job()
    saga.local(notify)
    assert (play(saga).after(60).status, made) == ("completed", [Go()])


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[str], ["a"]),
        (dict[str, Decimal], {"a": Decimal("0.10")}),
        (Seat | None, None),
        (tuple[int, bytes], (1, b"\xff")),
    ],
)
def test_any_value_that_pydantic_knows_passes_on(play, annotation, value):
    seen = []

    async def give() -> annotation:
        return value

    async def take(given: annotation) -> None:
        seen.append(given)

    saga = job()
    saga.local(give)
    saga.local(take)
    assert (play(saga).end().status, seen) == ("completed", [value])


def test_an_event_of_a_service_that_a_step_returns_is_published_once(play):
    async def do() -> Did:
        return Did(name="here")

    saga = job()
    saga.local(do)
    saga.sleep(5)
    scene = play(saga)
    assert (scene.end().status, scene.entries("late answer")) == ("completed", [])
    assert ([each.message for each in scene.box.sent(Did)], scene.box.dead_letters()) == ([Did(name="here")], [])


def test_the_run_sees_what_its_step_emits_before_the_answer(play):
    async def work(ctx: Context) -> None:
        ctx.emit(Poked())

    def react(event: Poked) -> Do:
        return Do(name="reacted")

    saga = job()
    saga.local(work)
    saga.on(Poked, react)
    scene = play(saga)
    assert (scene.end().status, scene.after(10).status, scene.calls) == ("completed", "completed", "reacted")
    assert len(scene.box.sent(Poked)) == 1
