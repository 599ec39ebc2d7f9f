"""A saga that rests, waits and rolls back; keyed state that records order; two readers of one events topic."""

import asyncio
import os

from pydantic import BaseModel

from sagabus import Command, Context, Event, Failure, Participant, Saga


class Open(Command, type="deal.open"):
    account: str
    rest: float = 0


class Go(Event, type="deal.go"): ...


class Abort(Event, type="deal.abort"): ...


class Added(Event, type="bank.added"):
    account: str


class Add(Command[Added], type="bank.add", key="account"):
    account: str


class Subtract(Command, type="bank.subtract", key="account"):
    account: str


class Note(Command, type="bank.note", key="account"):
    account: str
    number: int
    slow: bool = False


class Declined(Failure, type="bank.declined"): ...


class Decline(Command[Declined], type="bank.decline"): ...


class Account(BaseModel):
    balance: int = 0
    notes: list[int] = []


class Count(BaseModel):
    events: int = 0


def add(start: Open) -> Add:
    return Add(account=start.account)


def subtract(start: Open) -> Subtract:
    return Subtract(account=start.account)


def rest(start: Open) -> float:
    return start.rest


deal = Saga("deal", version="1.0.0", start=Open)
deal.step(add, compensate=subtract)
deal.sleep(rest)
deal.wait(Go, fails_on=Abort)

bank = Participant("bank", state=Account)
audit = Participant("audit", state=Count)


@bank.handle(atomic=True)
async def on_add(command: Add, ctx: Context) -> Added:
    ctx.state.balance += 1
    return Added(account=command.account)


@bank.handle(atomic=True)
async def on_subtract(command: Subtract, added: Added, ctx: Context) -> None:
    ctx.state.balance -= 1


@bank.handle(atomic=True)
async def on_note(command: Note, ctx: Context) -> None:
    if command.slow and os.environ.get("HOLD_SLOW_NOTES"):
        await asyncio.Event().wait()
    ctx.state.notes.append(command.number)


@bank.handle
async def on_decline(command: Decline) -> Declined:
    return Declined()


@audit.on(key="account", atomic=True)
async def on_added(event: Added, ctx: Context) -> None:
    ctx.state.events += 1
