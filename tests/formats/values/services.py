"""Services whose keys and values release 0.1.0 spelled in its own way. They run on that release and on this one."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, StrEnum
from typing import Literal, NewType

from pydantic import BaseModel, create_model
from sqlalchemy import Connection, text
from typing_extensions import TypeAliasType

from sagabus import Command, Context, Event, Failure, Participant, Saga
from sagabus.sql import SqlInbox


class Depot(Enum):
    NORTH = "north"
    SOUTH = "south"


class Right(Flag):
    READ = 1
    WRITE = 2


class Size(StrEnum):
    SMALL = "small"


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)

# Each kind of key: its type, the value that the release was given, and an equal one.
KEYS = {
    "enum": (Depot, Depot.NORTH, Depot.NORTH),
    "str-enum": (Size, Size.SMALL, Size.SMALL),
    "literal": (Literal[Colour.RED], Colour.RED, Colour.RED),
    "flags": (Right, Right.READ | Right.WRITE, Right(3)),
    "no-flags": (Right, Right(0), Right(0)),
    "decimal": (Decimal, Decimal("1.50"), Decimal("1.5")),
    "new-type": (NewType("Price", Decimal), Decimal("1E+2"), Decimal("100.00")),
    "alias": (TypeAliasType("Place", Depot | None), Depot.SOUTH, Depot.SOUTH),
    "float": (float, 2.0, 2),
    "datetime": (datetime, NOON.astimezone(timezone(timedelta(hours=2))), NOON),
}


class Tally(BaseModel):
    count: int = 0


class Counted(Event, type="tally.counted"):
    count: int


def tally(kind):
    """A participant for each kind, so that none is found only because another was looked for."""
    options = {"type": f"tally-{kind}.count", "key": "key"}
    command = create_model("Count", __base__=Command[Counted], __cls_kwargs__=options, key=(KEYS[kind][0], ...))
    participant = Participant(f"tally-{kind}", state=Tally)

    @participant.handle
    async def count(message: command, ctx: Context) -> Counted:
        ctx.state.count += 1
        return Counted(count=ctx.state.count)

    return participant, command


TALLIES = {kind: tally(kind) for kind in KEYS}


class Label(BaseModel):
    data: bytes


class Order(Command, type="order.place"):
    depot: Depot
    price: Decimal
    tags: set[str]
    label: Label
    seal: bytes


class Taken(Event, type="stock.taken"):
    left: int


class Take(Command[Taken], type="stock.take", key="depot"):
    depot: Depot


class PutBack(Command, type="stock.put-back"): ...


class Approved(Event, type="office.approved"): ...


class Rejected(Failure, type="office.rejected"): ...


class Shelf(BaseModel):
    taken: int = 0


def stock(engine):
    participant = Participant("stock", state=Shelf, inbox=SqlInbox(engine))

    @participant.handle(atomic=True)
    def take(command: Take, db: Connection, ctx: Context) -> Taken:
        ctx.state.taken += 1
        return Taken(left=db.scalar(text("UPDATE shelf SET pieces = pieces - 1 RETURNING pieces")))

    @participant.handle(atomic=True)
    def put_back(command: PutBack, taken: Taken, db: Connection, ctx: Context) -> None:
        ctx.state.taken -= 1
        db.execute(text("UPDATE shelf SET pieces = pieces + 1"))

    return participant


def take(order: Order) -> Take:
    return Take(depot=order.depot)


def put_back() -> PutBack:
    return PutBack()


def contents(order: Order) -> str:
    return (order.label.data + order.seal).hex()


ordering = Saga("order", version="1.0.0", start=Order)
ordering.step(take, compensate=put_back)
ordering.wait(Approved, fails_on=Rejected)
ordering.result(contents)

# The label is also valid base64, as which it must not be read.
ORDER = Order(depot=Depot.NORTH, price="5.00", tags={"red", "green", "blue"}, label=Label(data=b"abcd"), seal=b"\xff")


def everything(engine):
    return ordering, stock(engine), *(participant for participant, _ in TALLIES.values())
