"""Values whose declaration leaves the type open, or whose text came from another program."""

import dataclasses
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Protocol

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, create_model
from typing_extensions import TypedDict

from sagabus import BadInput, Command, Context, Event, HandlerError, Saga
from sagabus.wire.codec import decode, decode_value, encode, encode_value
from sagabus.wire.results import encode_result
from tests.cases.kit import Did, Do, Go
from tests.values.results import returning
from tests.values.test_values import call, desk_of, in_a_block, in_a_message


class Receipt(BaseModel):
    cents: int = 5


class HasCents(Protocol):
    cents: int


def ended(sandbox, annotation, value):
    box = sandbox(returning(annotation, value))
    return box.result(box.start(Go()))


@pytest.mark.parametrize("annotation", [BaseModel, BaseModel | None, HasCents, object])
def test_a_result_of_an_open_type_is_written_as_its_own(sandbox, annotation):
    assert ended(sandbox, annotation, Receipt()).result_as(Receipt) == Receipt()
    assert ended(sandbox, list[annotation], [Receipt()]).result == [{"cents": 5}]


@pytest.mark.parametrize("annotation", [BaseModel, BaseModel | None, HasCents])
def test_so_is_that_of_a_block(sandbox, annotation):
    assert in_a_block(sandbox, annotation, Receipt()) == Receipt()


def test_a_field_of_base_model_is_refused(sandbox):
    with pytest.raises(BadInput, match=r'field "value" is declared as `BaseModel`.*Declare it as `Receipt`'):
        in_a_message(sandbox, BaseModel, Receipt())


def test_a_dict_is_read_as_plain_data_or_as_the_type_that_its_reader_names(sandbox):
    outcome = ended(sandbox, dict, {17: Decimal("19.90")})
    assert (outcome.result, outcome.result_as(dict[int, Decimal])) == ({"17": "19.90"}, {17: Decimal("19.90")})
    with pytest.raises(AssertionError, match=r"stuck.*Two keys of a dict would be one"):
        ended(sandbox, dict, {"lines": {17: "a", "17": "b"}})


class Touchy(BaseModel):
    at: datetime = datetime(2030, 1, 1, tzinfo=UTC)

    def __eq__(self, other):
        raise KeyError

    def __getattribute__(self, name):
        if name == "__pydantic_generic_metadata__":
            raise KeyError(name)
        return super().__getattribute__(name)


def test_whatever_writing_raises_is_bad_input():
    (circle := []).append(circle)
    for write in (
        lambda: encode(Touchy()),
        lambda: encode_result(Touchy(), Touchy),
        lambda: encode_result(circle, list),
        lambda: encode_result(object(), HasCents),
    ):
        with pytest.raises(BadInput):
            write()


class Billed(BaseModel):
    amount: Decimal
    note: str = ""
    due: datetime | date = date(2030, 1, 1)
    meta: dict[str, Any] = {}


@pytest.mark.parametrize("sibling", [{"note": "12:00:00.5"}, {"note": "[1.5]"}, {"meta": {"score": 0.5}}])
def test_a_decimal_does_not_change_how_its_siblings_are_read(sibling):
    arrived = decode(Billed, encode(sent := Billed(amount=1, **sibling)))
    assert repr(arrived) == repr(sent)
    assert {type(each) for each in arrived.meta.values()} <= {float}


def test_a_decimal_given_as_a_number_keeps_its_digits_and_a_float_stays_one():
    billed = decode(Billed, b'{"meta": {"score": 19.9}, "amount": 19.90 }')
    assert (str(billed.amount), type(billed.meta["score"])) == ("19.90", float)
    assert str(decode_value(Decimal, b"0.12345678901234567890")) == "0.12345678901234567890"
    with pytest.raises(BadInput, match="note"):
        decode(Billed, b'{"amount": 1.5, "note": 1.5}')


Cents = Annotated[int, AfterValidator(lambda dollars: 100 * dollars)]


class Pay(Command, type="pay.start"):
    cents: Cents


class Tipped(Event, type="pay.tipped"):
    cents: Cents
    note: str = ""


def test_what_another_program_sent_reaches_a_local_step_converted_once(sandbox):
    saga, got = Saga("pay", version="1.0.0", start=Pay), []

    def see(pay: Pay, tipped: Tipped) -> None:
        got.append((pay.cents, tipped.cents))

    saga.wait(Tipped)
    saga.local(see)
    saga.local(see, name="again")
    box = sandbox(saga)
    for type_name in "pay.start", "pay.tipped":
        box.write("sagabus.pay.commands", "a", '{"cents": 5}', {"ce_type": type_name, "ce_processid": "a"})
    box.advance(5)
    assert got == 2 * [(500, 500)]


def test_a_raw_record_of_another_type_is_refused_in_words(sandbox):
    async def do(command: Do) -> Did: ...

    with pytest.raises(BadInput, match="key is bytes, text or None, not int"):
        sandbox(desk_of(do)).write("sagabus.desk.commands", 1, b"{}", [])


def test_which_fields_were_set_is_not_sent_but_a_dict_keeps_it(sandbox):
    changes = create_model("Changes", name=(str | None, None), email=(str | None, None))
    assert in_a_message(sandbox, changes, changes(name="Ada")).model_fields_set == {"name", "email"}

    class Patch(TypedDict, total=False):
        name: str | None
        email: str | None

    assert in_a_message(sandbox, Patch, {"name": "Ada"}) == {"name": "Ada"}


class Charge(TypedDict):
    id: str


with warnings.catch_warnings(action="ignore"):  # pydantic has deprecated it, and programs still use it

    class Encoded(BaseModel, json_encoders={datetime: lambda at: at.date().isoformat()}):
        at: datetime


class Hidden(BaseModel):
    number: int | None = Field(None, exclude_if=bool)


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (Annotated[float, PlainSerializer(round)], 1.5, "it is not written in full.*serializer"),
        (Encoded, Encoded(at=datetime(2030, 1, 1, 12, tzinfo=UTC)), 'field "at" is not written in full.*json_encoders'),
        (Hidden, Hidden(number=1), 'field "number" is not written in full.*exclude_if'),
        (Cents, 5, "runs the validators again"),
        (Charge, {"id": "a", "livemode": False}, 'has the key "livemode", which its type does not declare'),
        (int | None, "a", r"^The value would not be read back: Input should be a valid integer"),
        (Any, Receipt(), r"would be read as a dict\. Declare it as `Receipt`\.$"),
    ],
)
def test_the_advice_fits_the_cause(annotation, value, said):
    with pytest.raises(BadInput, match=said):
        encode_value(value, annotation)


def test_a_block_that_returns_a_dataclass_is_told_to_declare_it(sandbox):
    slip = dataclasses.make_dataclass("Slip", [])

    async def do(command: Do, ctx: Context) -> Did:
        await ctx.run("slip", lambda: slip())

    with pytest.raises(HandlerError, match=r"Declare it as `Slip`. Give its function a return annotation"):
        call(sandbox(desk_of(do)))


def test_a_result_that_is_a_dict_of_scalars_is_plain_data_whatever_union_it_declares(sandbox):
    outcome = ended(sandbox, dict[str, int | str | Decimal], {"by": "me", "amount": Decimal("0.10")})
    assert outcome.result == {"by": "me", "amount": "0.10"}
