from pydantic import BaseModel

from sagabus import Command, Event, Failure, Retry, Saga

ACCOUNTS, OPENING = 100, 10_000
FROZEN = 7
"""It takes no credit, so that transfers to it are compensated."""


class Balance(BaseModel):
    cents: int = OPENING
    lowest: int = OPENING


class Transfer(Command, type="transfer.start"):
    source: int
    target: int
    cents: int


class Moved(Event, type="ledger.moved"): ...


class Denied(Failure, type="ledger.denied"): ...


class Debit(Command[Moved | Denied], type="ledger.debit", key="account"):
    account: int
    cents: int


class Credit(Debit, type="ledger.credit", key="account"): ...


class Return(Debit, type="ledger.return", key="account"): ...


def debit(start: Transfer) -> Debit:
    return Debit(account=start.source, cents=start.cents)


def give_back(start: Transfer) -> Return:
    return Return(account=start.source, cents=start.cents)


def credit(start: Transfer) -> Credit:
    return Credit(account=start.target, cents=start.cents)


transfer = Saga("transfer", version="1.0.0", start=Transfer)
transfer.step(debit, compensate=give_back, retry=Retry.constant(600, 0.2))
transfer.step(credit, pivot=True, retry=Retry.constant(600, 0.2))
