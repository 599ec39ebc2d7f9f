"""Sagas and handlers as they are written since Python 3.12: aliases, deferred annotations and task groups."""

import asyncio
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, PlainSerializer, PlainValidator, SecretStr

from sagabus import Command, DefinitionError, Event, Fail, From, Participant, Retry, Saga
from tests.cases.kit import Approved, Denied, Did, Do, Go, Rejected, Undo, chain, job, problems, step

if TYPE_CHECKING:
    from fractions import Fraction

type Answer = Did | Denied
type Maybe[T] = T | None
type Verdict = Approved | Rejected


@dataclass
class Line:
    price: Money


class Order(Command, type="modern.order"):
    line: Line
    address: Maybe[Address] = None
    tags: Tags = ()


@dataclass
class Money:
    cents: int


class Address(BaseModel):
    country: str


type Tags = tuple[str, ...]


def test_a_failure_within_an_alias_fails_a_local_step(play):
    type Counted = int | Denied

    def count() -> Counted:
        return Denied()

    saga = chain("a")
    saga.local(count, read_only=True)
    scene = play(saga)
    assert (scene.end().cause.failure, scene.calls) == (Denied(), "a undo_a")


def test_an_alias_of_a_plain_value_keeps_its_way_of_being_stored(play):
    type Code = Annotated[range, PlainValidator(lambda n: range(n) if isinstance(n, int) else n), PlainSerializer(len)]

    def make() -> Code:
        return range(3)

    saga = job()
    saga.local(make, read_only=True)

    @saga.result
    def total(code: Code) -> int:
        return sum(code)

    assert play(saga).end().result == 3


def test_aliases_name_answers_commands_parameters_and_awaited_events(sandbox):
    type First = Annotated[Did, From("ask")]
    type Sent = Maybe[Ask]
    undone, desk = [], Participant("desk")

    class Ask(Command[Answer], type="desk.ask"): ...

    @desk.handle
    async def answer(command: Ask) -> Answer:
        return Did(name="asked")

    @desk.handle
    async def undo(command: Undo, original: Maybe[Did] = None) -> None:
        undone.append((command.note, original))

    def ask() -> Sent:
        return Ask()

    def take_back(first: Maybe[First] = None) -> Undo:
        return Undo(name="", note=first.name)

    saga = job()
    saga.step(ask, compensate=take_back)
    saga.wait(Verdict, fails_on=Denied)
    box = sandbox(saga, desk)
    run = box.start(Go())
    box.signal(run, Denied())
    assert (box.result(run).status, undone) == ("compensated", [("asked", Did(name="asked"))])
    assert len(box.sent(Answer)) == 2


def test_a_secret_within_an_alias_is_refused():
    type Password = Maybe[SecretStr]
    with pytest.raises(DefinitionError, match="holds a SecretStr"):

        class Changed(Event, type="modern.changed"):
            password: Password


def test_what_partial_has_bound_is_not_replaced(play):
    def name() -> str:
        return "from a step"

    def send(note: str) -> Do:
        return Do(name="b", note=note)

    saga = job()
    saga.local(name, read_only=True)
    saga.step(functools.partial(send, note="bound"), read_only=True)
    assert play(saga).notes == {"b": "bound"}


def test_a_message_may_name_later_classes_and_be_indexed_through_them(sandbox):
    def indexed(*fields):
        saga = Saga("modern", version="1.0.0", start=Order, index=fields)
        saga.sleep(0)
        return saga

    assert '"tags" holds many values' in problems(indexed("tags"))[0]
    box = sandbox(indexed("line.price.cents", "address.country"))
    run = box.start(Order(line=Line(Money(7)), address=Address(country="DE")))
    assert box.status(run).indexed == {"line.price.cents": "7", "address.country": "DE"}


def test_a_name_that_only_type_checkers_see_is_a_problem_at_start_up():
    class Share(Command, type="modern.share"):
        part: Fraction

    @dataclass
    class Part:
        part: Fraction

    def divide() -> Part: ...

    def share(command: Share) -> None: ...

    started, local, handling = Saga("modern", version="1.0.0", start=Share), job(), Participant("modern")
    started.sleep(0)
    local.local(divide, read_only=True)
    handling.handle(share)
    for definition in started, local, handling:
        assert "name 'Fraction' is not defined" in problems(definition)[0]


def test_a_stub_s_annotations_are_not_read(sandbox):
    def answer(command: Fraction) -> Did:
        return Did()

    box = sandbox(chain("a"))
    box.stub(Do, answer)
    assert box.result(box.start(Go())).status == "completed"


@pytest.mark.parametrize(
    ("errors", "calls"),
    [([ConnectionResetError("db"), ConnectionError()], 3), ([ConnectionError("db"), KeyError()], 1), ([Fail("db")], 1)],
)
def test_a_task_group_s_errors_are_named_and_retried_by_what_they_all_are(play, errors, calls):
    """A `Fail` among them promises nothing of the other tasks, so the step is compensated."""
    made = []

    async def throw(error):
        raise error

    async def both() -> None:
        made.append(1)
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(throw(error))

    saga = job()
    step(saga, "a")
    saga.local(both, read_only=True, retry=Retry.constant(retries=2, delay=1, on=[ConnectionError]))
    cause = play(saga).end().cause
    assert (cause.kind, len(made)) == ("error", calls)
    assert f"{type(errors[0]).__name__}: db" in cause.message
