"""Which changes to a message break a rolling deploy, and what is said of them."""

import enum
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypeAliasType, TypedDict

from sagabus import Command, Event, Failure
from sagabus.contracts.changes import breaking_changes
from sagabus.contracts.schema import schema_of


def message(base=Event, key=None, **fields):
    return create_model("Message", __base__=base, __cls_kwargs__={"type": "changes.m", "key": key}, **fields)


def model(name="Inner", extra=None, **fields):
    return create_model(name, __config__=ConfigDict(extra=extra), **fields)


def changes(old, new):
    return breaking_changes({"changes.m": schema_of(old)}, {"changes.m": schema_of(new)})


def limited(kind, **limits):
    return Annotated[kind, Field(**limits)]


def tree(kind):
    class Tree(BaseModel):
        leaf: kind
        children: list["Tree"] = []

    return Tree


def tagged(kind):
    cat, dog = model("Cat", kind=Literal["cat"], lives=kind), model("Dog", kind=Literal["dog"])
    return Annotated[cat | dog, Field(discriminator="kind")]


Nested = TypeAliasType("Nested", "list[Nested] | int")
NestedText = TypeAliasType("NestedText", "list[NestedText] | str")
Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})


class Full(TypedDict):
    a: int


class Sparse(TypedDict):
    a: NotRequired[int]


class Yes(Event, type="changes.yes"): ...


class No(Failure, type="changes.no"): ...


BREAKING = [
    (int, str, '"x" changed from integer to string'),
    (int, float, '"x" changed from integer to number'),
    (str, Decimal, '"x" may now be number'),
    (date, datetime, '"x" changed from string (date) to string (date-time)'),
    (datetime, AwareDatetime, '"x" changed its x-time-zone from none to "aware"'),
    (str | None, str, '"x" no longer takes null, which older writers send'),
    (str, str | None, '"x" may now be null, which older readers refuse'),
    (Any, int, '"x" changed from anything to integer'),
    (Literal["a", "b"], Literal["a"], '"x" no longer takes "b"'),
    (Colour, Literal["red", "blue", "green"], '"x" may now be "green"'),
    (str, Literal["a"], '"x" changed from string to "a"'),
    (int, limited(int, ge=0), '"x" changed its minimum from none to 0'),
    (limited(str, max_length=5), limited(str, max_length=9), '"x" changed its maxLength from 5 to 9'),
    (limited(Decimal, decimal_places=4), limited(Decimal, decimal_places=2), "its x-decimal-places from 4 to 2"),
    (list[int], list[str], '"x[]" changed from integer to string'),
    (list[int], set[int], '"x" changed its uniqueItems'),
    (dict[str, int], dict[str, str], '"x{}" changed from integer to string'),
    (dict[str, Any], dict[str, int], '"x{}" changed from anything to integer'),
    (dict[str, int], dict[Colour, int], '"x{key}" changed from anything to "red" or "blue"'),
    (tuple[int, int], tuple[int, str], '"x[1]" changed from integer to string'),
    (tuple[int, int], tuple[int, int, int], '"x" changed its maxItems from 2 to 3'),
    (list[int], tuple[int, int], '"x" changed between a list and a tuple'),
    (model(a=int), model(), '"x.a" was removed, and older readers require it'),
    (model(a=(int, 0)), model(), '"x.a" was removed, and older readers would take its default'),
    (model(), model(a=int), '"x.a" is newly required'),
    (model(a=(int, 0)), model(a=int), '"x.a" is newly required'),
    (model(a=int), model(a=limited(int, alias="b")), '"x.a" was removed'),
    (model(extra="forbid"), model(extra="forbid", a=(int, 0)), '"x.a" is new, and older readers refuse unknown'),
    (model(), model(extra="forbid"), '"x" now refuses unknown fields'),
    (list[model(a=int)] | None, list[model(a=str)] | None, '"x[].a" changed from integer to string'),
    (Full, Sparse, '"x.a" may now be left out'),
    (tree(int), tree(str), '"x.leaf" changed from integer to string'),
    (Nested, NestedText, "changed from"),
    (tagged(int), tagged(str), '"x.lives" changed from integer to string'),
]

SAFE = [
    (model(), model(a=(int, 0))),
    (model(a=int), model(a=(int, 0))),
    (model(a=(int, 0)), model(a=(int, 1))),
    (model(a=int, b=str), model("Renamed", b=str, a=int)),
    (model(a=int), model(renamed=limited(int, alias="a"))),
    (model(extra="forbid"), model()),
    (model(), model(extra="allow")),
    (model(a=int), Full),
    (int, limited(int, description="How many.", examples=[1], deprecated=True)),
    (int | str | None, None | str | int),
    (Colour, Literal["blue", "red"]),
    (list[int], tuple[int, ...]),
    (tree(int), tree(int)),
    (Nested, Nested),
    (tagged(int), tagged(int)),
]


@pytest.mark.parametrize(("old", "new", "said"), BREAKING, ids=[case[2] for case in BREAKING])
def test_a_breaking_change_to_a_field(old, new, said):
    found = changes(message(x=old), message(x=new))
    assert any(line.startswith("changes.m: field ") and said in line for line in found), found


@pytest.mark.parametrize(("old", "new"), SAFE)
def test_a_safe_change_to_a_field(old, new):
    assert changes(message(x=old), message(x=new)) == []


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (message(Event), message(Failure), "its kind changed from event to failure"),
        (message(Command), message(Event), "its kind changed from command to event"),
        (message(Command, a=str), message(Command, "a", a=str), 'its key changed from the ProcessId to field "a"'),
        (message(Command[Yes | No]), message(Command[Yes]), "the answer changes.no was removed"),
        (message(Command[Yes]), message(Command[Yes | No]), "the answer changes.no is new"),
    ],
)
def test_a_breaking_change_to_a_message(old, new, said):
    (found,) = changes(old, new)
    assert found.startswith(f"changes.m: {said}")


def test_the_order_of_answers_does_not_matter():
    assert changes(message(Command[Yes | No]), message(Command[No | Yes])) == []


def test_a_type_may_be_added_but_not_removed():
    schemas = {"changes.yes": schema_of(Yes)}
    assert breaking_changes({}, schemas) == []
    (found,) = breaking_changes(schemas, {})
    assert found.startswith("changes.yes: the type was removed")
