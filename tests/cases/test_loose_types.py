"""Compiled code checks annotations as it runs. What Python lets through must work, or be refused in our own words."""

import copy
import enum
import inspect
import pickle
import random
import traceback
import uuid
from types import MappingProxyType
from typing import Any

import pytest
from aiokafka.partitioner import murmur2

import sagabus
from sagabus import BadInput, Client, Command, Context, DefinitionError, Participant, Retry, Saga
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


def test_a_traceback_shows_the_lines_of_compiled_code():
    with pytest.raises(BadInput) as raised:
        Client().run("job", "")
    assert traceback.extract_tb(raised.tb)[-1].line.startswith('raise BadInput(f"{what} must be text')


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
