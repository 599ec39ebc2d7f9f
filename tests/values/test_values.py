"""A value arrives equal or its sender is refused: in messages, state, blocks and results."""

import dataclasses
import json
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from typing import Literal, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, RootModel, create_model
from typing_extensions import TypeAliasType, TypedDict

from sagabus import BadInput, Command, Context, Event, HandlerError, Participant, Retry, Saga
from sagabus.wire.codec import encode
from tests.cases.kit import Did, Do, Go, Undo
from tests.values.results import returning
from tests.values.shapes import TRAPS, Account, Depot, Savings, holding, is_same, one_of


@dataclasses.dataclass
class Scan:
    data: bytes


class Line(TypedDict):
    price: Decimal


class Slot(NamedTuple):
    at: datetime
    depot: Depot


class Tree(BaseModel):
    data: bytes = b"\xff"
    branches: list["Tree"] = []


class Page(NamedTuple):
    data: bytes
    tree: Tree


SOUND = {
    "bytes in a dataclass": one_of(Scan, Scan(b"\xff\x00")),
    "bytes at any depth": one_of(Tree, Tree(branches=[Tree(data=b"text"), Tree()])),
    "bytes behind an alias": one_of(TypeAliasType("Pages", list[bytes]), [b"\xfe"]),
    "bytes in a named tuple": one_of(Page, Page(b"\xff", Tree())),
    "a typed dict": one_of(Line, {"price": Decimal("1.10")}),
    "a named tuple": one_of(Slot, Slot(datetime(2030, 1, 1, tzinfo=UTC), Depot.NORTH)),
    "a root model": one_of(RootModel[set[UUID]], RootModel[set[UUID]]({UUID(int=1)})),
}
UNSOUND = {
    name: shape
    for name, shape in TRAPS.items()
    if name.startswith(("look-alike", "a subclass", "a default", "a secret"))
}


def desk_of(handler, **options):
    desk = Participant("desk", **{"retry": Retry.none(), **options})
    desk.handle(handler)
    return desk


def call(box):
    return box.wait(box.client.call(Do(name="a")))


def in_a_message(sandbox, annotation, value):
    command, got = holding(one_of(annotation)), []

    async def take(message: command) -> None:
        got.append(message.value)

    box = sandbox(desk_of(take))
    box.wait(box.client.call(command(value=value)))
    return got[0]


def in_state(sandbox, annotation, value):
    model = create_model("State", value=(annotation | None, None))

    async def do(command: Do, ctx: Context) -> Did:
        ctx.state.value = value
        return Did()

    call(box := sandbox(desk_of(do, state=model)))
    return box.wait(box.client.state("desk", "a", model)).value


def in_a_block(sandbox, annotation, value):
    got = []

    def draw() -> annotation:
        return value

    async def do(command: Do, ctx: Context) -> Did:
        got.append(await ctx.run("draw", draw))
        if ctx.attempt == 1:
            raise OSError
        return Did()

    call(sandbox(desk_of(do, retry=Retry.constant(1))))
    assert is_same(*got)
    return got[0]


def in_a_result(sandbox, annotation, value):
    box = sandbox(returning(annotation, value))
    run = box.start(Go())
    box.advance(2)
    if stuck := box.status(run).stuck:
        raise BadInput(stuck)
    return box.result(run).result_as(annotation)


carried = pytest.mark.parametrize("carry", [in_a_message, in_state, in_a_block, in_a_result])


@carried
@pytest.mark.parametrize("name", SOUND)
def test_a_value_arrives_equal(sandbox, carry, name):
    value = SOUND[name].draw(Random())
    assert is_same(value, carry(sandbox, SOUND[name].annotation, value))


@carried
@pytest.mark.parametrize("name", UNSOUND)
def test_a_value_that_would_change_is_refused(sandbox, carry, name):
    with pytest.raises((BadInput, HandlerError), match=r"would not (arrive as it is|be read back)") as raised:
        carry(sandbox, UNSOUND[name].annotation, UNSOUND[name].draw(Random()))
    assert "hunter2" not in str(raised.value)


class Owner(BaseModel):
    name: str = "a"


class Payee(BaseModel):
    name: str = "a"


@pytest.mark.parametrize("carry", [in_state, in_a_block, in_a_result])
@pytest.mark.parametrize(
    ("annotation", "value"), [(Literal["open", "shut"], "opne"), (Owner, Payee()), (list[int], [None])]
)
def test_what_no_validator_has_seen_is_refused_before_it_is_stored(sandbox, carry, annotation, value):
    with pytest.raises((BadInput, HandlerError), match=r"would not (arrive as it is|be read back)"):
        carry(sandbox, annotation, value)


def test_a_none_in_state_does_not_spoil_its_key(sandbox):
    class Shelf(BaseModel):
        left: int = 3
        note: str | None = None

    async def do(command: Do, ctx: Context) -> Did:
        ctx.state.left = {"known": 2}.get(command.note)
        return Did()

    box = sandbox(desk_of(do, state=Shelf))
    with pytest.raises(HandlerError, match="left: Input should be a valid integer"):
        call(box)
    assert box.wait(box.client.call(Do(name="a", note="known"))) == Did()


def test_new_state_begins_as_it_would_be_read(sandbox):
    class Purse(BaseModel):
        total: Decimal = "0.00"
        tags: set[str] = []

    async def do(command: Do, ctx: Context) -> Did:
        ctx.state.total += 1
        return Did()

    call(box := sandbox(desk_of(do, state=Purse)))
    assert box.wait(box.client.state("desk", "a", Purse)) == Purse(total=1, tags=set())


class Routed(BaseModel, use_enum_values=True):
    depot: Depot = Depot.NORTH


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (Account, Savings(), 'field "value" is a Savings, and would be read as an Account. Declare a union'),
        (Routed, Routed(), 'field "value.depot" has a default of type Depot.*`validate_default=True`'),
        (dict[int | str, int], {1: 1}, "other keys, since JSON's keys are text"),
    ],
)
def test_the_refusal_names_the_field_and_the_remedy(annotation, value, said):
    with pytest.raises(BadInput, match=said):
        encode(holding(one_of(annotation))(value=value))


class Item(BaseModel):
    id: UUID = Field(default_factory=uuid4)


class Order(Command, type="job.order"):
    items: list[Item]


class Packed(Event, type="office.packed"):
    items: list[Item]


def write(box, topic, type_name):
    headers = [("ce_type", type_name.encode()), ("ce_processid", b"p"), ("ce_id", type_name.encode())]
    box.write(f"sagabus.{topic}", b"p", json.dumps({"items": [{}, {}]}).encode(), headers)
    box.advance()


def test_a_run_draws_each_default_once(sandbox):
    def do(order: Order, packed: Packed) -> Do:
        return Do(name="a", note=f"{order} {packed}")

    def undo(order: Order, packed: Packed) -> Undo:
        return Undo(name="a", note=f"{order} {packed}")

    saga = Saga("job", version="1.0.0", start=Order)
    saga.wait(Packed)
    saga.step(do, compensate=undo, timeout=10)
    box = sandbox(saga)
    write(box, "job.commands", "job.order")
    write(box, "office.events", "office.packed")
    box.crash()
    assert box.expect(Undo, within=11).message.note == box.expect(Do).message.note


def test_a_participant_draws_each_default_once_and_each_attempt_has_its_own_copy(sandbox):
    desk, seen = Participant("desk", retry=Retry.constant(2, delay=10)), []

    @desk.on
    async def hear(packed: Packed) -> None:
        seen.append(list(packed.items))
        packed.items.pop()
        raise OSError

    box = sandbox(desk)
    write(box, "office.events", "office.packed")
    box.advance(15)
    box.crash()
    box.advance(60)
    assert seen == 3 * [seen[0]]
