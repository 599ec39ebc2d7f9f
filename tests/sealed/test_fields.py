"""`Sealed[T]` and `Blob` as fields: in the codec, in errors, in contracts and in the simulator."""

import copy
import json
import pickle
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, create_model, field_validator

from sagabus import (
    BadInput,
    Blob,
    Blobs,
    Command,
    DefinitionError,
    Event,
    Inaccessible,
    Saga,
    Sealed,
    TooLarge,
)
from sagabus.contracts.changes import breaking_changes
from sagabus.contracts.schema import schema_of
from sagabus.testing import simulate
from sagabus.wire.codec import decode, encode
from sagabus.wire.messages import complete
from sagabus.wire.outlines import outline_of, renaming
from tests.cli.terminal import call, spawn
from tests.sealed.kit import HOME, STREET, Address, new_key, told


class Title(Enum):
    DR = "dr"
    PROFESSOR = "professor"


class Box[T](BaseModel):
    item: T


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Locker(BaseModel):
    street: str


class Born(TypedDict):
    on: date
    at: str


@dataclass
class Scan:
    image: bytes


class Person(BaseModel):
    name: str = Field(alias="fullName")
    children: list[Person] = []
    past: Sealed[Person] | None = None


type Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


def holding(annotation):
    return create_model("Held", __base__=Event, __cls_kwargs__={"type": "fields.held"}, it=annotation)


def carried(message):
    jsonschema.validate(json.loads(encode(message)), schema_of(type(message)), jsonschema.Draft7Validator)
    return decode(type(message), encode(message))


VALUES = [
    (str, 'Köln "\n 🙂'),
    (int, 2**80),
    (bytes, b"\xff\x00"),
    (Decimal, Decimal("12345678901234567890.10")),
    (datetime, datetime(2030, 1, 1, tzinfo=UTC)),
    (UUID, UUID(int=7)),
    (Title, Title.DR),
    (Address | None, None),
    (Address | None, HOME),
    (list[Address], [HOME, HOME]),
    (list[Address], []),
    (dict[int, set[Title]], {2: set(Title), 1: set()}),
    (tuple[str, date], ("a", date(2030, 1, 1))),
    (Box[Address], Box(item=HOME)),
    (Box[Title], Box[Title](item=Title.DR)),
    (Pet, Dog()),
    (list[Cat | Dog], [Dog(), Cat()]),
    (Born, {"on": date(1990, 1, 1), "at": "Bath"}),
    (Scan, Scan(b"\xff")),
    (Person, Person(fullName="a", children=[Person(fullName="b")])),
]


@pytest.mark.parametrize(("annotation", "value"), VALUES, ids=lambda each: getattr(each, "__name__", ""))
def test_a_value_is_opened_as_it_was_sealed(vault, annotation, value):
    sealed = vault.seal(value, subject="c7")
    opened = vault.open(carried(holding(Sealed[annotation])(it=sealed)).it)
    assert (opened, sealed) == (value, vault.seal(value, subject="c7"))


def test_sealed_values_within_other_types(vault):
    home, blob = vault.seal(HOME, subject="c7"), Blobs.in_memory().put(b"a")
    message = holding(list[Sealed[Address] | Blob | str | Box[Sealed[Address]] | None])
    sent = message(it=[home, blob, "text", None, Box(item=home)])
    first, *others, boxed = carried(sent).it
    assert (vault.open(first), others, vault.open(boxed.item)) == (HOME, [blob, "text", None], HOME)


def test_the_order_of_sets_and_dicts_is_no_part_of_a_value(tmp_path):
    script = """if True:
        from pydantic import BaseModel
        from sagabus import Vault
        class Tags(BaseModel):
            all: set[str]
            each: dict[str, int]
        tags = set("abcdefgh")
        print("".join(tags), Vault().seal(Tags(all=tags, each=dict.fromkeys(tags, 1)), subject=1))"""
    variables = {"SAGABUS_VAULT_URL": f"sqlite:///{tmp_path}/vault.db", "SAGABUS_VAULT_KEYS": new_key()}
    one, other = (
        spawn(script, program=[sys.executable, "-c"], PYTHONHASHSEED=seed, **variables).ok().out.split()
        for seed in "12"
    )
    assert one[0] != other[0] and one[1] == other[1]


def test_the_length_of_a_short_value_is_hidden(vault):
    assert len({len(vault.seal(each, subject="c7").sealed) for each in (*Title, True, False, None)}) == 1


class Parcel(Event, type="fields.parcel"):
    to: Sealed[Address]
    note: Sealed[str] | int = 0
    grams: int


class Early(Event, type="fields.early"):
    to: Sealed[Late]
    grams: int


class Late(BaseModel):
    street: str


@pytest.mark.parametrize(
    "plain", [HOME, STREET, {STREET: 1}, {"sealed": STREET}, [STREET]], ids=lambda each: type(each).__name__
)
def test_a_plain_value_is_refused_and_not_repeated(plain):
    with pytest.raises(ValidationError, match="should be a sealed value") as alone:
        Box[Sealed[Address]](item=plain)
    assert "Zanzibar" not in told(alone.value) + alone.value.json()
    for message in Parcel, Early:
        with pytest.raises(ValidationError, match="Field required") as among_others:
            message(to=plain, note=plain)
        assert "Zanzibar" not in told(among_others.value)


def test_a_plain_value_that_skipped_validation_is_not_written(vault):
    parcel = Parcel(to=vault.seal(HOME, subject="c7"), grams=1)
    for plain in HOME, STREET, {"street": STREET}:
        with pytest.raises(BadInput) as refusal:
            encode(parcel.model_copy(update={"to": plain}))
        assert "Zanzibar" not in told(refusal.value)


def test_a_class_that_is_defined_later_can_be_sealed(vault):
    assert vault.open(carried(Early(to=vault.seal(Late(street="a"), subject=1), grams=1)).to) == Late(street="a")


@pytest.mark.parametrize(
    ("annotation", "value", "saying"),
    [
        (Address, STREET, "is no valid Address"),
        (Address | Locker, Locker(street=STREET), "would be read as Address, not Locker"),
        (SecretStr, SecretStr(STREET), "would be read changed"),
        (dict[str, float | None], {STREET: float("nan")}, "would be read as NoneType"),
    ],
)
def test_a_value_that_would_not_be_opened_equal_is_refused(vault, annotation, value, saying):
    with pytest.raises(ValidationError, match=saying) as refusal:
        Box[Sealed[annotation]](item=vault.seal(value, subject="c7"))
    assert "Zanzibar" not in told(refusal.value)


class Picky(BaseModel):
    street: str

    @field_validator("street")
    @classmethod
    def _refuse(cls, street):
        raise ValueError(f"{street} is nowhere")


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


@pytest.mark.parametrize("now", [Picky, Closed, dict[str, int], Pet], ids=["validator", "extra", "key", "tag"])
def test_the_error_for_a_value_that_no_longer_fits_does_not_quote_it(vault, now):
    sealed = vault.seal({"street": STREET, "kind": STREET, STREET: "a"}, subject="c7")
    with pytest.raises(Inaccessible, match="opens, but is no valid") as error:
        vault.open(Sealed[now](sealed=sealed.sealed))
    assert "Zanzibar" not in told(error.value)


def test_no_repr_copy_or_pickle_holds_the_value(vault):
    sealed = vault.seal(HOME, subject="ann@example.com")
    parcel = Parcel(to=sealed, grams=1)
    shown = f"{sealed} {sealed!r} {parcel!r} {vars(sealed)} {pickle.dumps([sealed, parcel])} {encode(parcel)}"
    assert "Zanzibar" not in shown and "ann@" not in shown
    assert vault.open(pickle.loads(pickle.dumps(parcel)).to) == vault.open(copy.deepcopy(parcel).to) == HOME


def test_what_cannot_be_sealed(vault):
    with pytest.raises(BadInput, match="cannot be written as JSON"):
        vault.seal(object(), subject="c7")
    with pytest.raises(BadInput, match="sweep would not see it"):
        vault.seal([Blobs.in_memory().put(b"a")], subject="c7")
    with pytest.raises(TooLarge, match="as a blob"):
        vault.seal("a" * 400_000, subject="c7")
    assert carried(holding(Sealed[str])(it=vault.seal("a" * 390_000, subject="c7")))


@pytest.mark.parametrize(
    ("annotation", "saying"),
    [
        ("Sealed[int] | Sealed[str]", "Sealed[A | B]"),
        ("list[Sealed[int] | Sealed[str]]", "Sealed[A | B]"),
        ("Sealed[str] | str", "travel in clear"),
        ("Sealed[range]", "does not know a type"),
        ('Sealed["Later"]', "without quotes"),
    ],
)
def test_check_refuses_a_field_that_cannot_work(tmp_path, monkeypatch, annotation, saying):
    source = f"from sagabus import *\nclass Go(Command, type='fields.go'):\n    it: {annotation}\n"
    (tmp_path / f"{tmp_path.name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    ran = call("check", tmp_path.name)
    assert ran.status == 1 and saying in ran.out + ran.err


type MaybeAddress = Address | None


@dataclass
class Label:
    to: Sealed[Address] | Address


@pytest.mark.parametrize(
    "annotation",
    [
        Sealed[Address] | Address,
        Sealed[Address] | MaybeAddress,
        Sealed[Address] | Any,
        Sealed[Address] | BaseModel,
        Sealed[Address | str] | Annotated[str, {"shown": True}],
        Sealed[list[Address]] | list[Address],
        dict[str, Sealed[str] | str],
        Box[Sealed[str] | str],
        Label,
    ],
)
def test_a_field_that_would_also_take_its_value_in_clear_is_refused(annotation):
    with pytest.raises(DefinitionError, match=r'Held: field "it" .* travel in clear\. Write `Sealed\[A\]`'):
        holding(annotation)


class Hasty(Command, type="hasty.go"):
    to: Sealed[Tardy] | Tardy


class Tardy(BaseModel):
    street: str


def test_so_is_one_whose_class_is_defined_later():
    with pytest.raises(DefinitionError, match="travel in clear"):
        complete(Hasty)


def test_a_sealed_field_may_be_left_empty():
    assert carried(holding(Sealed[Address | None] | None)(it=None)).it is None


def test_a_change_within_a_sealed_value_is_a_change_of_contract():
    class Renamed(BaseModel):
        road: str = ""

    old, new = holding(Sealed[Address]), holding(Sealed[Renamed])
    assert breaking_changes({"a": schema_of(old)}, {"a": schema_of(holding(Sealed[Locker]))}) == []
    assert "it.street" in breaking_changes({"a": schema_of(old)}, {"a": schema_of(new)})[0]
    assert 'lost field "it.street"' in renaming(outline_of(old), new)
    assert "it.past." not in outline_of(holding(Sealed[Person]))


def test_the_contracts_describe_what_is_inside(tmp_path):
    call("schemas", "tests.sealed.orders", "--out", tmp_path).ok()
    call("schemas", "tests.sealed.orders", "--out", tmp_path, "--check").ok()
    document = json.loads((tmp_path / "asyncapi.json").read_text())
    assert '"contentSchema"' in json.dumps(document) and '"street"' in json.dumps(document)


def test_a_sealed_value_cannot_be_indexed_by_what_is_inside():
    saga = Saga("fields", version="1.0.0", start=Parcel, index=["to.street"])
    saga.sleep(1)
    with pytest.raises(DefinitionError, match="street"):
        saga.plan()


def test_the_simulator_makes_up_values_that_a_vault_in_memory_opens(vault):
    class Post(Command, type="letters.post"):
        to: Sealed[Address]
        title: Sealed[list[Title]]
        letter: Blob

    def post(start: Post) -> None:
        seen.append((vault.open(start.to), vault.open(start.title), blobs.get(start.letter)))

    blobs, seen = Blobs.in_memory(), []
    saga = Saga("letters", version="1.0.0", start=Post)
    saga.local(post)
    report = simulate(saga, schedules=10)
    report.check()
    assert report.statuses["completed"] and seen[0] == (Address(street="street"), [Title.DR] * 2, b"")


def test_the_fields_need_no_extra_and_a_missing_one_is_named():
    script = """if True:
        import sys
        sys.modules |= dict.fromkeys(["cryptography", "sqlalchemy", "obstore"])
        from sagabus import *
        class Go(Command, type="a.go"):
            to: Sealed[str]
            file: Blob
        print(Go.model_json_schema()["required"])
        for make in Vault, Vault.in_memory, Blobs.in_memory:
            try:
                make()
            except Refused as error:
                print(str(error).split()[-1])"""
    out = spawn(script, program=[sys.executable, "-c"]).ok().out
    assert out.splitlines() == ["['to', 'file']", "'.[vault]'", "'.[vault]'", "'.[blobs]'"]
