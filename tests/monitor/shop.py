"""Sagas whose input says how they go, and one participant that serves them all."""

from decimal import Decimal
from typing import Literal

from sagabus import START, Command, Event, Failure, Participant, Retry, Saga


class PlaceOrder(Command, type="checkout.place"):
    fate: Literal["shipped", "lost", "refund fails"] = "shipped"
    note: str = ""
    amount: Decimal = Decimal("49.90")
    serial: int = 1


class Charged(Event, type="shop.charged"):
    amount: Decimal


class Undeliverable(Failure, type="shop.undeliverable"):
    reason: str


class Reserve(Command, type="shop.reserve"):
    sku: str = "kettle"


class Release(Command, type="shop.release"):
    sku: str = "kettle"


class Charge(Command[Charged], type="shop.charge"):
    amount: Decimal


class Refund(Command, type="shop.refund"):
    order: PlaceOrder


class Shipped(Event, type="shop.shipped"):
    tracking: str


class Ship(Command[Shipped | Undeliverable], type="shop.ship"):
    deliverable: bool


shop = Participant("shop")


@shop.handle
async def on_reserve(command: Reserve) -> None:
    pass


@shop.handle
async def on_release(command: Release) -> None:
    pass


@shop.handle
async def on_charge(command: Charge) -> Charged:
    return Charged(amount=command.amount)


@shop.handle
async def on_refund(command: Refund) -> None:
    if command.order.fate == "refund fails":
        raise ConnectionError(f"the card processor answered 503 {command.order.note}".strip())


@shop.handle
async def on_ship(command: Ship) -> Shipped | Undeliverable:
    return Shipped(tracking="1Z999") if command.deliverable else Undeliverable(reason="No carrier serves this address.")


def reserve() -> Reserve:
    return Reserve()


def release() -> Release:
    return Release()


def charge(order: PlaceOrder) -> Charge:
    return Charge(amount=order.amount)


def refund(order: PlaceOrder) -> Refund:
    return Refund(order=order)


def ship(order: PlaceOrder) -> Ship:
    return Ship(deliverable=order.fate == "shipped")


checkout = Saga("checkout", version="1.0.0", start=PlaceOrder)
checkout.step(reserve, compensate=release)
checkout.step(charge, compensate=refund, compensation_retry=Retry.constant(2, 0.05))
checkout.step(ship, pivot=True)


class Apply(Command, type="loan.apply"):
    amount: int = 1


class Approved(Event, type="loan.approved"):
    limit: Decimal


class Verified(Event, type="loan.verified"):
    pass


class Appealed(Event, type="loan.appealed"):
    pass


loan = Saga("loan", version="2.1.0", start=Apply, overdue_after=3600)
approval = loan.wait(Approved, name="approval")
identity = loan.wait(Verified, name="identity", after=START)
loan.wait(Appealed, name="appeal", after=identity.failed)
loan.step(reserve, name="set_aside", compensate=release, after=[approval, identity.finished])


@loan.result
def granted(approved: Approved) -> Decimal:
    return approved.limit


class Remind(Command, type="reminder.remind"):
    pass


reminder = Saga("reminder", version="1.0.0", start=Remind, retention=1)
reminder.sleep(3600)
