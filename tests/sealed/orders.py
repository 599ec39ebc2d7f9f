"""The messages and sagas of the tests on Kafka. Their tracker is given no key and no store."""

from sagabus import Blob, Command, Event, Retry, Saga, Sealed
from tests.sealed.kit import Address


class Order(Command, type="order.place"):
    to: Sealed[Address]
    note: str


class Shipped(Event, type="depot.shipped"):
    to: Sealed[Address]
    note: str


class Ship(Command[Shipped], type="depot.ship"):
    order: Order


class Copy(Command, type="copy.start"):
    store: str
    path: str
    subject: str | None


class Scanned(Event, type="depot.scanned"):
    file: Blob


class Scan(Command[Scanned], type="depot.scan"):
    job: Copy


class Print(Command, type="depot.print"):
    job: Copy
    file: Blob


def ship(order: Order) -> Ship:
    return Ship(order=order)


def scan(job: Copy) -> Scan:
    return Scan(job=job)


def print_out(job: Copy, scanned: Scanned) -> Print:
    return Print(job=job, file=scanned.file)


order = Saga("order", version="1.0.0", start=Order)
order.step(ship, read_only=True, retry=Retry.none())

copy = Saga("copy", version="1.0.0", start=Copy)
copy.step(scan, read_only=True)
copy.step(print_out, read_only=True)
