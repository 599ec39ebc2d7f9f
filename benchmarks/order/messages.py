"""As on the peers, every step and compensation is sent the whole order, and answers with its own name."""

from pydantic import BaseModel

from sagabus import Command, Event, Failure


class Line(BaseModel):
    sku: str
    qty: int


class Order(BaseModel):
    order_id: str
    customer: str
    items: list[Line]
    amount_cents: int
    address: str
    shippable: bool


class Did(Event):
    did: str
    order_id: str


class Reserved(Did, type="stock.reserved"): ...


class Released(Did, type="stock.released"): ...


class Charged(Did, type="payments.charged"): ...


class Refunded(Did, type="payments.refunded"): ...


class Shipped(Did, type="shipping.shipped"): ...


class ShipmentCancelled(Did, type="shipping.cancelled"): ...


class CannotShip(Failure, type="shipping.refused"):
    reason: str


class PlaceOrder(Command, type="order.place"):
    order: Order


class Reserve(Command[Reserved], type="stock.reserve"):
    order: Order


class Release(Command[Released], type="stock.release"):
    order: Order


class Charge(Command[Charged], type="payments.charge"):
    order: Order


class Refund(Command[Refunded], type="payments.refund"):
    order: Order


class Ship(Command[Shipped | CannotShip], type="shipping.ship"):
    order: Order


class CancelShipment(Command[ShipmentCancelled], type="shipping.cancel"):
    order: Order
