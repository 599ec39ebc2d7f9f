"""Random types, each with a way to draw its values and to spell one differently, and an `is_same` that judges them."""

import dataclasses
import itertools
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from random import Random
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    SecretStr,
    create_model,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from sagabus import Command


@dataclasses.dataclass
class Shape:
    annotation: Any
    draw: Callable[[Random], Any]
    is_sound: bool = True
    """Every value of it survives JSON, so none may be refused."""


def one_of(annotation, *values, is_sound=True):
    return Shape(annotation, lambda chance: chance.choice(values), is_sound)


Depot = Enum("Depot", {"NORTH": "north", "SOUTH": "south"})
Size = StrEnum("Size", {"SMALL": "small", "LARGE": "large"})
Cup = StrEnum("Cup", {"SMALL": "small"})
Rank = IntEnum("Rank", {"LOW": 1, "HIGH": 2})
Right = Flag("Right", {"READ": 1, "WRITE": 2})
Corner = Enum("Corner", {"ORIGIN": (0, 0)})
BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2030, 6, 1, 12, tzinfo=UTC)

KEYS = [
    one_of(str, "tea", "1", "é😀", 'a":1.5', "null"),
    one_of(int, 0, 1, -7, 2**70),
    one_of(bool, True, False),
    one_of(float, 0.0, 0.1, 1.0, 1e21, -2.5e-7),
    one_of(Decimal, *map(Decimal, ("0", "1.5", "100", "-0.01", "1234567890.123456789"))),
    one_of(UUID, UUID(int=1), UUID(int=2**100)),
    one_of(date, date(2030, 1, 2), date(1, 1, 1)),
    one_of(datetime, NOON, NOON.replace(tzinfo=None), datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)),
    one_of(time, time(0), time(23, 59, 59, 999999)),
    one_of(timedelta, timedelta(0), timedelta(days=-400, microseconds=1)),
    one_of(bytes, b"", b"abcd", b"\xff\x00"),
    one_of(Depot, *Depot),
    one_of(Size, *Size),
    one_of(Rank, *Rank),
    one_of(Right, Right(0), Right.READ, Right.READ | Right.WRITE),
    one_of(Literal["on", "off"], "on", "off"),
]
"""Each is sound, hashable, and has one spelling as a routing key."""


class Frozen(BaseModel, frozen=True):
    cents: int = 1


class Credit(Frozen): ...


class Debit(Frozen): ...


class Account(BaseModel):
    name: str = "a"


class Savings(Account):
    rate: int = 2


class Entity(BaseModel):
    id: int = 1
    cents: Annotated[int, AfterValidator(lambda dollars: 100 * dollars)]

    def __eq__(self, other):
        return self.id == other.id


class DoublesAfterInit(BaseModel):
    number: int

    def model_post_init(self, context):
        self.number *= 2


class DoublesInInit(BaseModel):
    number: int

    def __init__(self, number):
        super().__init__(number=2 * number)


class DoublesInValidator(BaseModel):
    number: int

    @model_validator(mode="after")
    def double(self):
        self.number *= 2
        return self


class WritesNothing(BaseModel):
    number: int = 0

    @model_serializer
    def write(self):
        return {}


class Shouts(BaseModel, str_to_upper=True):
    word: str = "quiet"


class Open(BaseModel, extra="allow"): ...


class NoneForInt(BaseModel):
    number: int = None


class Hides(BaseModel):
    number: int = Field(0, exclude_if=bool)


class Password(SecretStr): ...


class Gain(NamedTuple):
    cents: int


class Loss(NamedTuple):
    cents: int


@dataclasses.dataclass
class Parcel:
    id: int
    grams: Annotated[int, BeforeValidator(lambda kilos: 1000 * kilos)] = dataclasses.field(compare=False)


TRAPS = {
    name: one_of(annotation, value, is_sound=False)
    for name, (annotation, value) in {
        "look-alike models": (Credit | Debit, Debit()),
        # Without InstanceOf, older pydantic makes it a Gain as soon as the message is made.
        "look-alike named tuples": (InstanceOf[Gain] | InstanceOf[Loss], Loss(1)),
        "look-alike enums": (Size | Cup, Cup.SMALL),
        "look-alike enums in a set": (frozenset[Size | Cup], frozenset({Cup.SMALL})),
        "look-alike enums as keys": (dict[Size | Cup, int], {Cup.SMALL: 1}),
        "a subclass": (Account, Savings()),
        "a converting validator": (Annotated[int, AfterValidator(lambda dollars: 100 * dollars)], 5),
        "a converting validator behind an __eq__": (Entity, Entity(cents=5)),
        "a converting validator that == skips": (Parcel, Parcel(1, 5)),
        "a converting model_post_init": (DoublesAfterInit, DoublesAfterInit(number=1)),
        "a converting __init__": (DoublesInInit, DoublesInInit(number=1)),
        "a converting model validator": (DoublesInValidator, DoublesInValidator(number=1)),
        "a converting config": (Shouts, Shouts()),
        "a lossy serializer": (Annotated[float, PlainSerializer(round)], 1.5),
        "a lossy model serializer": (WritesNothing, WritesNothing(number=1)),
        "a field that is left out": (Hides, Hides(number=1)),
        "an extra field": (Open, Open(price=Decimal(1))),
        "a default of None": (NoneForInt, NoneForInt()),
        "a secret's subclass": (Password, Password("hunter2")),
        "a Decimal in Any": (dict[str, Any], {"price": Decimal(1)}),
        "None as a key": (dict[str | None, int], {None: 1}),
        "an enum of tuples": (Corner, Corner.ORIGIN),
        "a Literal of bytes": (Literal[b"a"], b"a"),
        "an offset with seconds": (datetime, datetime(1880, 1, 1, tzinfo=BERLIN)),
    }.items()
}
"""Each has one value, which a reader would not get."""

_numbers = itertools.count()


def random_shape(chance, depth):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(list(TRAPS.values()) if chance.random() < 0.08 else KEYS)
    inner, member = random_shape(chance, depth - 1), chance.choice(KEYS)
    held, draw = inner.annotation, inner.draw
    match chance.randrange(9):
        case 0:
            return Shape(list[held], lambda chance: _some(inner, chance), inner.is_sound)
        case 1:
            return Shape(tuple[held, int], lambda chance: (draw(chance), 1), inner.is_sound)
        case 2:
            return Shape(
                dict[str, held], lambda chance: dict(zip("abc", _some(inner, chance), strict=False)), inner.is_sound
            )
        case 3:
            return Shape(set[member.annotation], lambda chance: set(_some(member, chance)))
        case 4:
            return Shape(held | None, lambda chance: chance.choice((draw(chance), None)), inner.is_sound)
        case 5:
            return _union(member, inner, is_sound=False)
        case 6:
            left, right = (random_model(chance, depth - 1, kind=one_of(Literal[tag], tag)) for tag in ("left", "right"))
            return _union(left, right, left.is_sound and right.is_sound)
    return random_model(chance, depth - 1)


def random_model(chance, depth, **fixed):
    config = chance.choice(({}, {}, ConfigDict(alias_generator=to_camel, validate_by_name=True)))
    return _model(chance, depth, fixed, __config__=config)


def random_start(chance):
    return _model(chance, 3, {}, __base__=Command, __cls_kwargs__={"type": "job.random"})


def holding(shape, **options):
    """A command whose only field, `value`, has that shape."""
    options = {"type": "desk.random", **options}
    return create_model("Holder", __base__=Command, __cls_kwargs__=options, value=(shape.annotation, ...))


def _model(chance, depth, fixed, **options):
    shapes = {f"field_{letter}": random_shape(chance, depth) for letter in "abc"[: chance.randint(1, 3)]}
    fields, given = {}, {}
    for name, shape in (shapes | fixed).items():
        alias = f"{name}!" if chance.random() < 0.15 else None
        fields[name], given[alias or name] = (shape.annotation, Field(alias=alias) if alias else ...), shape
    if chance.random() < 0.3:
        fields["drawn"] = UUID, Field(default_factory=uuid4)
    if chance.random() < 0.3:
        fields["constant"] = int, 7
    cls = create_model(f"Model{next(_numbers)}", **fields, **options)

    def draw(chance):
        return cls(**{name: shape.draw(chance) for name, shape in given.items()})

    return Shape(cls, draw, all(shape.is_sound for shape in shapes.values()))


def _union(one, other, is_sound):
    return Shape(one.annotation | other.annotation, lambda chance: chance.choice((one, other)).draw(chance), is_sound)


def _some(shape, chance):
    return [shape.draw(chance) for _ in range(chance.randint(0, 3))]


def respelled(value, chance):
    """An equal value that prints another way."""
    if isinstance(value, BaseModel):
        copy = value.model_copy()
        copy.__dict__.update({name: respelled(each, chance) for name, each in value.__dict__.items()})
        return copy
    if type(value) is dict:
        return {key: respelled(value[key], chance) for key in chance.sample(list(value), len(value))}
    if type(value) in (list, tuple, set):
        return type(value)(respelled(each, chance) for each in value)
    if type(value) is Decimal:
        return chance.choice((value.normalize(), value * Decimal("1.00"), value or Decimal("-0")))
    if type(value) is float:
        return value or -0.0
    if type(value) is datetime and value.tzinfo:
        return value.astimezone(timezone(timedelta(minutes=30 * chance.randint(-20, 20))))
    return value


def is_same(one, other):
    """The tests' own judge, which shares no code with the runtime's."""
    if isinstance(one, BaseModel) or dataclasses.is_dataclass(one):
        return type(one) is type(other) and is_same(_fields(one), _fields(other))
    if isinstance(one, dict):
        return isinstance(other, dict) and _pair_off(one.items(), other.items())
    if isinstance(one, set | frozenset):
        return isinstance(other, set | frozenset) and _pair_off(one, other)
    if isinstance(one, list | tuple):
        return type(one) is type(other) and len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, Enum) and isinstance(other, Enum):
        return one is other
    if isinstance(one, datetime) and isinstance(other, datetime) and one.tzinfo and other.tzinfo:
        return one.astimezone(UTC) == other.astimezone(UTC)
    return one == other


def _fields(value):
    return dict(value) if isinstance(value, BaseModel) else vars(value)


def _pair_off(ours, theirs):
    def covers(some, others):
        return all(any(is_same(one, other) for other in others) for one in some)

    return covers(ours, theirs) and covers(theirs, ours)
