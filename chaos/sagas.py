"""A short saga on keyed state, and one with parallel steps, a timeout and a child."""

import os
from typing import Any

from chaos.messages import Parcel, Pay, PutBack, Refund, Take, Transfer, Trip
from sagabus import START, Retry, Saga

_OPTIONS: dict[str, Any] = {
    "version": "1.0.0",
    "retry": Retry.constant(retries=5, delay=0.5),
    "retention": float(os.environ.get("CHAOS_RETENTION", "86400")),
}


def pay(start: Transfer) -> Pay:
    return Pay(account=start.account, amount=1 + start.run % 100)


def refund(command: Pay) -> Refund:
    return Refund(account=command.account)


def goods(start: Transfer) -> Take:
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
