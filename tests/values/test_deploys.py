"""A deploy, or its rollback, never erases or invents what is stored."""

import itertools

import pytest
from pydantic import BaseModel, Field, create_model, model_validator

from sagabus import Context, DefinitionError, Participant
from tests.cases.kit import Did, Do
from tests.values.test_same_start import saga_of, start_class


class OldLot(BaseModel):
    name: str = ""
    count: int = 0


class OldShelf(BaseModel):
    left: int = 0
    best: OldLot = OldLot()
    lots: list[OldLot] = []
    by_name: dict[str, OldLot] = {}


class Lot(OldLot):
    origin: str = ""


class Shelf(BaseModel):
    left: int = 0
    best: Lot = Lot()
    lots: list[Lot] = []
    by_name: dict[str, Lot] = {}
    reserved: int = 0


A, B = Lot(name="a", origin="Assam"), Lot(name="b", origin="Bali")
FULL = Shelf(best=A, lots=[A, B], by_name={"a": A, "b": B}, reserved=2**70)


def deploy_and_change(box, model, change):
    desk = Participant("desk", state=model)

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        ctx.state = change(ctx.state) or ctx.state
        return Did()

    box.deploy(desk)
    box.wait(box.client.call(Do(name="a")))


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        (lambda shelf: setattr(shelf, "left", 1), {"left": 1}),
        (lambda shelf: shelf.model_copy(update={"left": 1}, deep=True), {"left": 1}),
        (lambda shelf: setattr(shelf.best, "count", 1), {"best": A.model_copy(update={"count": 1})}),
        (lambda shelf: shelf.lots.reverse(), {"lots": [B, A]}),
        (lambda shelf: shelf.lots.__delitem__(0), {"lots": [B]}),
        (lambda shelf: shelf.lots.insert(0, OldLot(name="c")), {"lots": [Lot(name="c"), A, B]}),
        (lambda shelf: shelf.by_name.__delitem__("a"), {"by_name": {"b": B}}),
        (lambda shelf: setattr(shelf, "best", OldLot(name="c")), {"best": Lot(name="c")}),
        (lambda shelf: shelf.by_name.update(a=OldLot(name="c")), {"by_name": {"a": Lot(name="c"), "b": B}}),
        (lambda shelf: setattr(shelf, "best", shelf.lots[1]), {"best": B}),
        (lambda shelf: OldShelf.model_validate(shelf.model_dump() | {"left": 1}), {"left": 1}),
        (lambda shelf: OldShelf(best=OldLot(name="c")), {"best": Lot(name="c"), "lots": [], "by_name": {}}),
        (
            lambda shelf: setattr(shelf, "by_name", {"a": OldLot(name="a"), "b": OldLot(name="c")}),
            {"by_name": {"a": A, "b": Lot(name="c")}},
        ),
    ],
)
def test_an_older_process_keeps_the_fields_that_it_does_not_know(sandbox, change, changed):
    box = sandbox()
    deploy_and_change(box, Shelf, lambda _: FULL)
    deploy_and_change(box, OldShelf, change)
    assert box.wait(box.client.state("desk", "a", Shelf)) == FULL.model_copy(update=changed)


def test_unknown_fields_stay_with_their_item_when_a_validator_sorts_or_stamps(sandbox):
    class Sorted(OldShelf):
        seen: int = 0

        @model_validator(mode="after")
        def tidy(self):
            self.lots.sort(key=lambda lot: lot.name, reverse=True)
            self.seen = next(clock)
            return self

    box, clock = sandbox(), itertools.count()
    deploy_and_change(box, create_model("Shelf", __base__=Shelf, seen=(int, 0)), lambda new: new.lots.extend([A, B]))
    for name in "cd":
        deploy_and_change(box, Sorted, lambda shelf: shelf.lots.append(OldLot(name=name)))  # noqa: B023
    assert box.wait(box.client.state("desk", "a", Shelf)).lots == [Lot(name="c"), B, A, Lot(name="d")]


def test_a_renamed_field_of_state_is_refused_until_it_has_an_alias(sandbox):
    box = sandbox()
    deploy_and_change(box, create_model("Purse", cents=(int, 0)), lambda purse: setattr(purse, "cents", 5))
    with pytest.raises(DefinitionError, match='lost field "cents" and gained "balance"'):
        deploy_and_change(box, create_model("Purse", balance=(int, 0)), lambda _: None)

    box, aliased = sandbox(), create_model("Purse", balance=(int, Field(0, alias="cents")))
    deploy_and_change(box, create_model("Purse", cents=(int, 0)), lambda purse: setattr(purse, "cents", 5))
    deploy_and_change(box, aliased, lambda purse: setattr(purse, "balance", purse.balance + 1))
    assert box.wait(box.client.state("desk", "a", aliased)).balance == 6


@pytest.mark.parametrize("within", [lambda model: model, lambda model: list[model | None]], ids=["model", "list"])
def test_a_patch_that_renames_a_field_of_a_message_is_refused(sandbox, within):
    old, new = (start_class(line=within(create_model("Line", **{name: (int, 0)}))) for name in ("cents", "price"))
    box = sandbox(saga_of(old))
    with pytest.raises(DefinitionError, match=r'lost field "line.cents".*release the change as 1\.1\.0'):
        box.deploy(saga_of(new, "1.0.1"))


def test_a_patch_that_adds_a_field_can_be_rolled_back_and_deployed_again(sandbox):
    old, new = start_class(cents=int), start_class(cents=int, note=(str, ""))
    again = saga_of(new, "1.0.1")

    @again.result
    def note(order: new) -> str:
        return order.note

    box = sandbox(saga_of(old))
    box.deploy(again)
    run = box.start(new(cents=1, note="kept"))
    box.deploy(saga_of(old))
    box.advance(5)
    box.deploy(again)
    assert box.result(run).result == "kept"
