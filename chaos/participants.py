"""A depot whose effects are lines in a ledger outside Kafka, and a bank whose effects are keyed state."""

import asyncio
import os
import resource
import signal
import time

from pydantic import BaseModel

from chaos import ledger
from chaos import messages as m
from sagabus import Context, Participant

_RETENTION = float(os.environ.get("CHAOS_RETENTION", "86400"))
# Longer than the workers' session timeout, so that heartbeats sent from the blocked loop would come too late.
_BLOCK_SECONDS = 10


class Account(BaseModel):
    serial: int = 0
    balance: int = 0


depot = Participant("depot", retention=_RETENTION)
bank = Participant("bank", state=Account, retention=_RETENTION)


@depot.handle
async def take(command: m.Take, ctx: Context) -> m.Taken | m.SoldOut:
    if command.fate == "refused":
        return m.SoldOut()
    ledger.write("do", command.run, command.step, ctx.transaction_id)
    if command.fate == "flaky" and ctx.attempt == 1:
        raise ConnectionError("planned: the effect took place, and its reply was lost")
    if command.fate == "slow":
        await asyncio.sleep(2)
    if command.fate == "blocking":
        time.sleep(_BLOCK_SECONDS)  # noqa: ASYNC251
    if command.fate == "fatal":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.raise_signal(signal.SIGSEGV)
    return m.Taken()


@depot.handle
async def put_back(command: m.PutBack, taken: m.Taken | None, ctx: Context) -> None:
    ledger.write("undo", command.run, command.step, ctx.original.transaction_id, ctx.transaction_id)


def _enter[E: m.Entry](cls: type[E], amount: int, ctx: Context) -> E:
    account = ctx.state
    account.serial += 1
    account.balance += amount
    return cls(account=ctx.key, serial=account.serial, amount=amount, balance=account.balance)


@bank.handle(atomic=True)
async def pay(command: m.Pay, ctx: Context) -> m.Paid | m.Declined:
    return m.Declined() if command.declined else _enter(m.Paid, command.amount, ctx)


@bank.handle(atomic=True)
async def refund(command: m.Refund, paid: m.Paid, ctx: Context) -> m.Refunded:
    return _enter(m.Refunded, -paid.amount, ctx)


@bank.handle(atomic=True)
async def audit(command: m.Audit, ctx: Context) -> m.Audited:
    return _enter(m.Audited, 0, ctx)
