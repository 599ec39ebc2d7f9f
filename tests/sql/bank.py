"""Messages and helpers for the tests of the inbox and the outbox."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sagabus import Command, Event, Failure, Retry, Saga

BALANCE = "SELECT cents FROM accounts WHERE id = 'a'"
TAKE = text("UPDATE accounts SET cents = cents - :cents WHERE id = 'a' RETURNING cents")


class Taken(Event, type="till.taken"):
    left: int


class Short(Failure, type="till.short"): ...


class Noted(Event, type="till.noted"):
    number: int = 0


class Take(Command[Taken | Short], type="till.take", key="account"):
    cents: int
    account: str = "a"


class GiveBack(Command, type="till.give-back"):
    cents: int


class Buy(Command, type="buy.start"):
    cents: int


class Base(DeclarativeBase): ...


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


def take(order: Buy) -> Take:
    return Take(cents=order.cents)


def give_back(order: Buy) -> GiveBack:
    return GiveBack(cents=order.cents)


def buying(retry=None):
    saga = Saga("buy", version="1.0.0", start=Buy)
    saga.step(take, compensate=give_back, retry=retry or Retry.none())
    return saga


def scalar(engine, query=BALANCE):
    with engine.connect() as db:
        return db.scalar(text(query))


def async_twin(engine, **options):
    driver = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}[engine.dialect.name]
    return create_async_engine(engine.url.set(drivername=driver), **options)
