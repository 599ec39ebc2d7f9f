"""What a team adds to a choreography that runs on plain topics. The topics' names begin with `LEGACY_PREFIX`."""

import os

from sagabus import Command, Event, Failure, Saga
from sagabus.bridge import Bridge, Mapped, Record

PREFIX = os.environ.get("LEGACY_PREFIX", "")


class Ordered(Event, type="legacy.ordered"):
    order: int


class Paid(Event, type="legacy.paid"):
    order: int


class Shipped(Event, type="legacy.shipped"): ...


class NotShipped(Failure, type="legacy.not-shipped"): ...


class Refunded(Event, type="legacy.refunded"):
    receipt: str


class Refund(Command[Refunded], type="legacy.refund"):
    order: int


def refund(ordered: Ordered) -> Refund:
    return Refund(order=ordered.order)


orders = Saga("orders", version="1.0.0", start=Ordered)
orders.wait(Paid, compensate=refund)
orders.wait(Shipped, fails_on=NotShipped)

bridge = Bridge("legacy")


@bridge.source(f"{PREFIX}orders")
def ordered(record: Record) -> Mapped[Ordered]:
    number = record.read()["no"]
    return Mapped(Ordered(order=number), f"order-{number}")


@bridge.source(f"{PREFIX}payments")
def paid(record: Record) -> Mapped[Paid | Refunded]:
    data = record.read()
    if data["kind"] == "refund":
        return Mapped(Refunded(receipt=data["receipt"]), str(data["no"]))
    return Mapped(Paid(order=data["no"]), f"order-{data['no']}")


@bridge.source(f"{PREFIX}parcels")
def shipped(record: Record) -> Mapped[Shipped | NotShipped]:
    number, state = record.value.decode().split(";")
    return Mapped(Shipped() if state == "OK" else NotShipped(), f"order-{number}")


@bridge.sink(f"{PREFIX}refunds", reference="order")
def ask_for_refund(command: Refund) -> Record:
    return Record.json({"no": command.order})
