"""The order saga, whose start and `Ship` also carry a sealed address or a blob."""

from benchmarks.order import messages as m
from benchmarks.order import saga as plain
from sagabus import Blob, Retry, Saga, Sealed


class PlaceOrder(m.PlaceOrder, type="order.place"):
    carried: Sealed[str] | Blob


class Ship(m.Ship, type="shipping.ship"):
    carried: Sealed[str] | Blob


def ship(start: PlaceOrder) -> Ship:
    return Ship(order=start.order, carried=start.carried)


order = Saga("order", version="1.0.0", start=PlaceOrder)
for step, compensation in (plain.reserve, plain.release), (plain.charge, plain.refund), (ship, plain.cancel_shipment):
    order.step(step, compensate=compensation, timeout=120, retry=Retry.exponential(retries=3))
order.result(plain.trail)
