"""Both ends of that saga: the client seals or puts, and shipping opens or gets. `BLOBS` names a folder for blobs."""

import os

from benchmarks.common import Json
from benchmarks.order import messages as m
from benchmarks.order import shipping as plain
from benchmarks.variants.carrying_saga import PlaceOrder, Ship
from sagabus import Blob, Blobs, Participant, Sealed, Vault

SUBJECTS = 1000


class Carrier:
    def __init__(self) -> None:
        self.store = Blobs(os.environ["BLOBS"]) if "BLOBS" in os.environ else Vault()

    async def start_of(self, order: Json) -> PlaceOrder:
        given = m.Order(**order)
        if isinstance(self.store, Blobs):
            return PlaceOrder(order=given, carried=await self.store.put(invoice(given)))
        subject = int(given.order_id[-8:]) % SUBJECTS
        return PlaceOrder(order=given, carried=await self.store.seal(given.address, subject=subject))

    async def is_intact(self, order: m.Order, carried: Sealed[str] | Blob) -> bool:
        if isinstance(self.store, Blobs):
            return await self.store.get(carried) == invoice(order)
        return await self.store.open(carried) == order.address


def invoice(order: m.Order) -> bytes:
    """10 KB, and another for each order."""
    return order.order_id.encode().ljust(10_000)


shipping = Participant("shipping")
shipping.handle(plain.cancel_shipment)


@shipping.lifespan
async def connect():
    yield Carrier()


@shipping.handle
async def ship(command: Ship, carrier: Carrier) -> m.Shipped | m.CannotShip:
    if not await carrier.is_intact(command.order, command.carried):
        raise RuntimeError(f"{command.order.order_id} was changed on its way")
    return await plain.ship(command)
