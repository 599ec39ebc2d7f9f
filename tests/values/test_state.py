"""What a handler assigns has passed no validator. It comes back equal, as the validators leave it, or is refused."""

import itertools
from datetime import date
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    PlainSerializer,
    StringConstraints,
    create_model,
    model_validator,
)

from sagabus import BadInput, Context, HandlerError
from sagabus.wire.codec import decode, decode_value, encode_assigned, encode_value
from sagabus.wire.equality import are_equal
from tests.cases.kit import Did, Do
from tests.values.shapes import Account, Credit, Debit, Depot, Savings
from tests.values.test_values import call, desk_of

PLAIN = [bool, int, str, float, Decimal, date, UUID, Depot, list[float], dict[str, int], dict[str, Decimal]]
ODD = [None, True, 1, 2**53 + 1, 1.5, float("nan"), "NaN", b"a", Depot.NORTH, date(2030, 1, 1), UUID(int=1), (1,)]
ODD += [*map(Decimal, ("0.1", "NaN", "sNaN", "-Infinity")), [Decimal("0.1")], {None: 1}, {1: 1}, {"a": Decimal("NaN")}]


@pytest.mark.parametrize("annotation", [*PLAIN, *(each | None for each in PLAIN)], ids=str)
def test_any_value_in_any_plain_field_is_equal_or_refused(annotation):
    model = create_model("State", value=(annotation, ...))
    for value in ODD:
        state = model.model_construct(value=value)
        for sent, write, read in (
            (state, encode_assigned, lambda body: decode(model, body)),
            (value, lambda each: encode_value(each, annotation), lambda body: decode_value(annotation, body)),
        ):
            try:
                body = write(sent)
            except BadInput:
                continue
            assert are_equal(read(body), sent), value


def assigned(sandbox, model, **values):
    async def do(command: Do, ctx: Context) -> Did:
        for name, value in values.items():
            setattr(ctx.state, name, value)
        return Did()

    call(box := sandbox(desk_of(do, state=model)))
    return box.wait(box.client.state("desk", "a", model))


clock = itertools.count()


class Cart(BaseModel):
    prices: Annotated[list[int], AfterValidator(sorted)] = []
    coupon: Annotated[str, StringConstraints(to_upper=True), BeforeValidator(str.strip)] = ""
    total: int = 0
    updated_at: int = 0
    inner: list["Cart"] = []

    @model_validator(mode="after")
    def add_up(self):
        self.total, self.updated_at = sum(self.prices), next(clock)
        return self


def test_validators_may_derive_sort_and_stamp(sandbox):
    (inner := Cart()).prices.append(1)
    cart = assigned(sandbox, Cart, prices=[5, 2], coupon=" tea ", inner=[inner])
    assert (cart.prices, cart.total, cart.coupon, cart.inner[0].total) == ([2, 5], 7, "TEA", 1)


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (Annotated[int, AfterValidator(lambda dollars: 100 * dollars)], 5, "runs the validators again"),
        (Annotated[float, PlainSerializer(round)], 1.5, "serializer"),
        (Credit | Debit, Debit(), "would be read as a Credit"),
        (Account, Savings(), "would be read as an Account"),
        (Any, Decimal(1), "would be read as a str"),
        (Any, Depot.NORTH, "would be read as a str"),
        (Decimal, Decimal("Infinity"), "finite"),
    ],
)
def test_such_validators_hide_no_loss(sandbox, annotation, value, said):
    model = create_model("State", __base__=Cart, value=(annotation | None, None))
    with pytest.raises(HandlerError, match=said):
        assigned(sandbox, model, prices=[5, 2], value=value)


def test_a_member_may_be_assigned_under_use_enum_values(sandbox):
    class Route(BaseModel, use_enum_values=True):
        depot: Depot | None = None
        seen: set[Depot] = set()
        counts: dict[Depot, int] = {}

    values = {"depot": Depot.NORTH, "seen": {Depot.NORTH}, "counts": {Depot.NORTH: 1}}
    assert assigned(sandbox, Route, **values) == Route(**values)
