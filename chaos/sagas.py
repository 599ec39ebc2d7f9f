"""The sagas under test. docs/chaos.md says what each exercises."""

import os
from typing import Any

from chaos import ledger
from chaos.messages import Audit, Parcel, Pay, PutBack, Refund, Rental, Signed, Sweep, Take, Transfer, Trip
from sagabus import START, Context, Lock, Retry, Saga

_OPTIONS: dict[str, Any] = {
    "version": "1.0.0",
    "retry": Retry.constant(retries=5, delay=0.5),
    "retention": float(os.environ.get("CHAOS_RETENTION", "86400")),
}


def pay(start: Transfer | Rental) -> Pay:
    return Pay(account=start.account, amount=1 + start.run % 100)


def refund(command: Pay) -> Refund:
    return Refund(account=command.account)


def goods(start: Transfer | Rental) -> Take:
    return Take(run=start.run, step="goods", fate=start.fate)


def put_back(command: Take) -> PutBack:
    return PutBack(run=command.run, step=command.step)


transfer = Saga("transfer", start=Transfer, **_OPTIONS)
transfer.step(pay, compensate=refund)
transfer.step(goods, compensate=put_back)


def box(start: Parcel) -> Take:
    return Take(run=start.run, step="box")


parcel = Saga("parcel", start=Parcel, **_OPTIONS)
parcel.step(box, compensate=put_back)


def seat(start: Trip) -> Take:
    return Take(run=start.run, step="seat", fate="fine" if start.fate == "refused" else start.fate)


def seat_timeout(start: Trip) -> float:
    return 1 if start.fate == "slow" else 30


def room(start: Trip) -> Take:
    return Take(run=start.run, step="room")


def luggage(start: Trip) -> Parcel:
    return Parcel(run=start.run)


def fare(start: Trip) -> Pay:
    return Pay(account=start.account, amount=1 + start.run % 100, declined=start.fate == "refused")


trip = Saga("trip", start=Trip, **_OPTIONS)
_bookings = [
    trip.step(seat, compensate=put_back, timeout=seat_timeout),
    trip.step(room, compensate=put_back, after=START),
    trip.step(luggage, after=START),
]
trip.step(fare, compensate=refund, after=_bookings)


def contract(start: Rental) -> str:
    return f"contract-{start.run}"


def tear_up(signed: Signed) -> PutBack:
    return PutBack(run=signed.run, step="contract")


async def issue_permit(start: Rental, signed: Signed, ctx: Context) -> None:
    ledger.write("got", start.run, "contract", signed.run)
    ledger.write("do", start.run, "permit", ctx.transaction_id)
    if start.fate == "flaky" and ctx.attempt == 1:
        raise ConnectionError("planned: the effect took place, and its reply was lost")


def revoke_permit(start: Rental, ctx: Context) -> None:
    ledger.write("undo", start.run, "permit", ctx.original.transaction_id, ctx.transaction_id)


def till(start: Rental) -> str:
    return start.account


def count_till(start: Rental) -> Audit:
    return Audit(account=start.account)


tills = Lock("till-lock")

rental = Saga("rental", start=Rental, **_OPTIONS)
rental.wait(Signed, key="contract", equals=contract, compensate=tear_up)
rental.local(issue_permit, compensate=revoke_permit)
rental.lock(tills, till)
rental.step(count_till, read_only=True)
rental.step(pay, compensate=refund)
rental.step(goods, compensate=put_back)


async def tidy(ctx: Context) -> None:
    ledger.write("do", ctx.process_id, "tidy", ctx.transaction_id)


sweep = Saga("sweep", start=Sweep, **_OPTIONS)
sweep.local(tidy, pivot=True)
