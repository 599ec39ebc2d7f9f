"""Transfers between accounts that are files. Nothing but the saga's lock keeps two handlers from one account."""

import asyncio
import json
import os
from pathlib import Path

from sagabus import Command, Context, Fail, Lock, Participant, Saga
from tests.kafka.services import FOLDER


class Transfer(Command, type="transfer.start"):
    payer: str
    payee: str
    amount: int
    is_refused: bool


class Book(Command, type="books.book"):
    account: str
    amount: int
    is_refused: bool = False


def read(account: str) -> tuple[int, list[str]]:
    """Its balance, and the TransactionIds that made it."""
    path = Path(os.environ[FOLDER], account)
    return tuple(json.loads(path.read_text())) if path.exists() else (0, [])


def write(account: str, balance: int, booked: list[str]) -> None:
    # By a rename, so that a kill leaves no half of a file.
    draft = Path(os.environ[FOLDER], f"draft-{os.getpid()}")
    draft.write_text(json.dumps([balance, booked]))
    draft.replace(draft.with_name(account))


books = Participant("books")


@books.handle
async def book(command: Book, ctx: Context) -> None:
    if command.is_refused:
        raise Fail("The payee's bank refuses.")
    balance, booked = read(command.account)
    if ctx.transaction_id not in booked:
        await asyncio.sleep(0.001)  # as for a database's reply, so that other handlers come between
        write(command.account, balance + command.amount, [*booked, ctx.transaction_id])


def both(start: Transfer) -> list[str]:
    return [start.payer, start.payee]


def debit(start: Transfer) -> Book:
    return Book(account=start.payer, amount=-start.amount)


def pay_back(start: Transfer) -> Book:
    return Book(account=start.payer, amount=start.amount)


def credit(start: Transfer) -> Book:
    return Book(account=start.payee, amount=start.amount, is_refused=start.is_refused)


accounts = Lock("accounts")
transfer = Saga("transfer", version="1.0.0", start=Transfer)
transfer.lock(accounts, both)
transfer.step(debit, compensate=pay_back)
transfer.step(credit, pivot=True)
