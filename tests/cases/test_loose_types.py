"""Compiled code checks annotations as it runs. What Python lets through must work, or be refused in our own words."""

import asyncio
import copy
import enum
import inspect
import pickle
import random
import traceback
import uuid
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pytest
from aiokafka.partitioner import murmur2

import sagabus
from sagabus import BadInput, Client, Command, Context, DefinitionError, HandlerError, Participant, Retry, Saga
from sagabus.plan.deferred import finished
from sagabus.wire.routing import key_hash
from tests.cases.kit import ERR, OK, Approved, Desk, Did, Do, Go, Undo, chain, job


class Name(str, enum.Enum):  # noqa: UP042 (unlike a StrEnum, it is not formatted as its value)
    JOB = "job"
    STEP = "a"
    RUN = "run-1"


class Seconds(int):
    pass


class Anything(Command, type="job.anything"):
    value: Any


def do_a() -> Do:
    return Do(name="a")


def undo_a() -> Undo:
    return Undo(name="a")


NOT_TEXT = [7, b"p", uuid.UUID(int=1), ("p",), chain("a")]
TAKING_TEXT = {
    "start's ProcessId": lambda bus, given: bus.start(Go(), given),
    "start's saga": lambda bus, given: bus.start(Go(), saga=given),
    "start_many": lambda bus, given: bus.start_many({given: Go()}),
    "a header's name": lambda bus, given: bus.start(Go(), headers={given: "v"}),
    "a header's value": lambda bus, given: bus.publish(Approved(), headers={"k": given}),
    "send's ProcessId": lambda bus, given: bus.send(Do(name="a"), given, idempotency_key="k"),
    "the idempotency key": lambda bus, given: bus.send(Do(name="a"), idempotency_key=given),
    "call": lambda bus, given: bus.call(Do(name="a"), given),
    "the stream": lambda bus, given: bus.publish(Approved(), stream=given),
    "signal's saga": lambda bus, given: bus.signal(given, "p", Approved()),
    "signal's ProcessId": lambda bus, given: bus.signal("job", given, Approved()),
    "result's saga": lambda bus, given: bus.result(given, "p"),
    "status's ProcessId": lambda bus, given: bus.status("job", given),
    "page": lambda bus, given: bus.page(given),
    "counts": lambda bus, given: bus.counts(given),
    "state": lambda bus, given: bus.state(given, "k", Did),
}


@pytest.mark.parametrize("use", TAKING_TEXT)
def test_the_client_refuses_what_is_not_text(sandbox, use):
    box = sandbox(chain("a"), Desk().participant)
    for given in NOT_TEXT:
        with pytest.raises(BadInput):
            box.wait(TAKING_TEXT[use](box.client, given))


@pytest.mark.parametrize("given", [None, {"number": 1}, "job.go", Go])
def test_the_client_refuses_what_is_no_message(sandbox, given):
    box = sandbox(chain("a"), Desk().participant)
    for method in box.client.start, box.client.send, box.client.publish:
        with pytest.raises(BadInput, match="is not a message"):
            box.wait(method(given))


@pytest.mark.parametrize(
    ("options", "refusal"), [({"process_id": uuid.UUID(int=1)}, "must be text"), ({"delay": "5"}, "Give seconds")]
)
def test_a_handler_is_told_what_it_cannot_send(sandbox, options, refusal):
    desk = Participant("desk")

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        ctx.send(Undo(name="a"), **options)
        return Did()

    box = sandbox(desk)
    with pytest.raises(HandlerError, match=refusal):
        box.wait(box.client.call(Do(name="a")))


def test_the_client_refuses_a_delay_that_is_no_duration(sandbox):
    box = sandbox(chain("a"), Desk().participant)
    for given in "5", True:
        with pytest.raises(BadInput, match="Give seconds as a number"):
            box.wait(box.client.start(Go(), delay=given))


def test_subclasses_and_stand_ins_of_built_in_types_are_taken_for_their_values(sandbox):
    saga = Saga(Name.JOB, version="1.0.0", start=Go, go_ahead=1, deadline=Seconds(60), propagate={Name.STEP})
    saga.step(do_a, name=Name.STEP, compensate=undo_a, read_only=0, retry=Retry.constant(1, Seconds(1)))
    saga.wait(Approved, after=Name.STEP, match=lambda event: event.ticket)
    box = sandbox(saga, (desk := Desk(a=[ERR, OK])).participant)
    headers = MappingProxyType({Name.STEP: Name.RUN})
    run = box.wait(box.client.start(Go(), Name.RUN, saga=Name.JOB, delay=Seconds(1), headers=headers))
    box.advance(5)
    box.crash()
    box.wait(box.client.signal(Name.JOB, Name.RUN, Approved(ticket="yes")))
    assert (box.result(run).status, desk.calls, repr(run)) == ("completed", ["a", "a"], "Run('job', 'run-1')")
    assert desk.ids["a"][0].split(":")[1::2] == ["job", "a", "1"]


def test_a_policy_with_delays_of_its_own_making_is_refused():
    saga = job()
    saga.step(do_a, retry=Retry((0.5,)))
    with pytest.raises(DefinitionError, match="Build the policy with"):
        saga.plan()


def circular():
    (value := []).append(value)
    return value


def deep():
    value = []
    for _ in range(200_000):
        value = [value]
    return value


@pytest.mark.parametrize("make", [circular, deep])
def test_endless_nesting_is_an_error_and_no_crash(sandbox, make):
    """Compiled functions have no limit on recursion, and would overflow the stack."""
    saga = chain("a")
    saga.result(make)
    box = sandbox(saga, Desk().participant)
    with pytest.raises(BadInput, match="cannot be written as JSON"):
        box.wait(box.client.send(Anything(value=make())))
    run = box.start(Go())
    box.advance(1)
    assert "The result cannot be stored" in box.wait(run.status()).stuck


def test_a_traceback_names_the_line_of_compiled_code():
    with pytest.raises(BadInput) as raised:
        Client().run("job", "")
    place = traceback.extract_tb(raised.tb)[-1]
    lines = (Path(sagabus.__file__).parents[1] / place.filename).read_text().splitlines()
    assert place.name == "check_key" and "must be text" in lines[place.lineno - 1]


def test_a_cancellation_is_thrown_on_in_the_form_that_is_not_deprecated():
    thrown = []

    class Awaited:
        def __await__(self):
            return self

        def __next__(self):
            return None

        def throw(self, *arguments):
            thrown.extend(arguments)
            raise StopIteration

    (waiting := finished(Awaited(), "It")).send(None)
    with pytest.raises(StopIteration):
        waiting.throw(error := asyncio.CancelledError())
    assert thrown == [error]


def test_what_a_handler_is_given_can_be_copied_and_pickled(sandbox):
    desk, given = Participant("desk"), []

    @desk.handle
    async def do(command: Do) -> Did:
        return Did()

    @desk.handle
    async def undo(command: Undo, ctx: Context) -> None:
        given.extend([command, ctx.original, ctx.headers, type(command).__wire__])

    saga = job(deadline=5)
    saga.step(do_a, compensate=undo_a)
    saga.wait(Approved)
    box = sandbox(saga, desk)
    outcome = box.result(box.start(Go()))
    assert len(given) == 4
    for each in *given, outcome:
        assert each == copy.copy(each) == copy.deepcopy(each) == pickle.loads(pickle.dumps(each))


@pytest.mark.parametrize("name", sagabus.__all__)
def test_nothing_public_is_compiled(name):
    """Or it would lose its docstring and annotations, and could be neither subclassed nor mocked."""
    thing = getattr(sagabus, name)
    for each in thing.__mro__ if isinstance(thing, type) else [thing]:
        if each.__module__.startswith("sagabus."):
            assert inspect.getmodule(each).__file__.endswith(".py")


def test_key_hash_is_that_of_kafka_for_every_length_and_high_bytes():
    chance = random.Random(1)
    keys = [chance.randbytes(length) for length in range(70)] + [b"\xff" * length for length in range(20)]
    assert [key_hash(key) for key in keys] == [murmur2(key) & 0x7FFFFFFF for key in keys]


@pytest.mark.parametrize("kind", [enum.StrEnum, lambda *given: enum.Enum(*given, type=str)])
def test_an_enum_may_name_a_type_and_a_block(sandbox, kind):
    words = kind("Words", {"BEGIN": "named.begin", "BLOCK": "block"})

    class Begin(Command, type=words.BEGIN): ...

    async def work(ctx: Context) -> int:
        return await ctx.run(words.BLOCK, lambda: 7)

    def result(number: int) -> int:
        return number

    saga = Saga("named", version="1.0.0", start=Begin)
    saga.local(work)
    saga.result(result)
    box = sandbox(saga)
    assert box.result(box.start(Begin(), "p")).result == 7


@pytest.mark.parametrize(
    ("slip", "told"),
    [
        (lambda ctx: ctx.send(Do(name="a"), process_id=uuid.UUID(int=1)), "The ProcessId must be text"),
        (lambda ctx: ctx.send(Do(name="a"), delay="soon"), "`delay`"),
        (lambda ctx: ctx.emit(Approved(), headers={"k": 1}), "must be text with a text value"),
        (lambda ctx: ctx.run(print, "name"), "takes a name and then a function"),
    ],
)
def test_a_slip_with_the_context_is_an_error_of_that_step_in_our_own_words(play, slip, told):
    async def work(ctx: Context) -> None:
        slip(ctx)

    saga = job(retry=Retry.none())
    saga.local(work)
    assert told in play(saga).after(1).stuck
