"""The order saga with local steps. As on the peers, each function is given the order and returns its own name."""

from pydantic import BaseModel

from benchmarks.order.messages import PlaceOrder
from sagabus import Fail, Retry, Saga


class Did(BaseModel):
    did: str
    order_id: str


class Reserved(Did): ...


class Charged(Did): ...


class Shipped(Did): ...


async def reserve(start: PlaceOrder) -> Reserved:
    return Reserved(did="reserve", order_id=start.order.order_id)


async def release(start: PlaceOrder) -> Did:
    return Did(did="release", order_id=start.order.order_id)


async def charge(start: PlaceOrder) -> Charged:
    return Charged(did="charge", order_id=start.order.order_id)


async def refund(start: PlaceOrder) -> Did:
    return Did(did="refund", order_id=start.order.order_id)


async def ship(start: PlaceOrder) -> Shipped:
    if not start.order.shippable:
        raise Fail("cannot ship")
    return Shipped(did="ship", order_id=start.order.order_id)


async def cancel_shipment(start: PlaceOrder) -> Did:
    return Did(did="cancel_shipment", order_id=start.order.order_id)


def trail(reserved: Reserved, charged: Charged, shipped: Shipped) -> list[str]:
    return [reserved.did, charged.did, shipped.did]


order = Saga("order", version="1.0.0", start=PlaceOrder)
for step, compensation in (reserve, release), (charge, refund), (ship, cancel_shipment):
    order.local(step, compensate=compensation, timeout=120, retry=Retry.exponential(retries=3))
order.result(trail)
