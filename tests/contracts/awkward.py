"""Messages with every kind of field for which JSON Schema's dialects, or a model's two directions, disagree."""

import enum
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, Field

from sagabus import Command, Event, Failure, Saga


class Size(enum.Enum):
    SMALL, LARGE = "small", "large"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Folder(Event, type="awkward.größe"):
    """It holds itself."""

    children: list["Folder"] = []


class Denied(Failure, type="other.denied"): ...


class Everything(Command[Folder | Denied], type="awkward.everything", key="id"):
    id: UUID
    price: Decimal = Field(gt=0, decimal_places=2)
    at: AwareDatetime
    wait: timedelta
    data: bytes
    pair: tuple[int, str]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    size: Size = Size.SMALL
    tags: frozenset[str] = frozenset("abcdefgh")
    counts: dict[Size, int] = {}
    folder: Folder | None = None
    written: int = Field(validation_alias="read")


class Begin(Command, type="chores.begin"): ...


async def count(begin: Begin) -> int:
    return 1


def everything(begin: Begin) -> Everything:
    return SAMPLE


chores = Saga("chores", version="1.0.0", start=Begin)
chores.local(count, read_only=True)
chores.step(everything, read_only=True)

SAMPLE = Everything(
    id=UUID(int=1),
    price=Decimal("0.10"),
    at=datetime(2030, 1, 1, tzinfo=UTC),
    wait=timedelta(seconds=90),
    data=b"\xff\xfe",
    pair=(1, "a"),
    pet=Dog(),
    counts={Size.LARGE: 2**70},
    folder=Folder(children=[Folder()]),
    written=1,
)
