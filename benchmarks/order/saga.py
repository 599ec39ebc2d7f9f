"""Every step has a timeout and a retry policy, as it would in production."""

from benchmarks.order import messages as m
from sagabus import Retry, Saga


def reserve(start: m.PlaceOrder) -> m.Reserve:
    return m.Reserve(order=start.order)


def release(start: m.PlaceOrder) -> m.Release:
    return m.Release(order=start.order)


def charge(start: m.PlaceOrder) -> m.Charge:
    return m.Charge(order=start.order)


def refund(start: m.PlaceOrder) -> m.Refund:
    return m.Refund(order=start.order)


def ship(start: m.PlaceOrder) -> m.Ship:
    return m.Ship(order=start.order)


def cancel_shipment(start: m.PlaceOrder) -> m.CancelShipment:
    return m.CancelShipment(order=start.order)


def trail(reserved: m.Reserved, charged: m.Charged, shipped: m.Shipped) -> list[str]:
    return [reserved.did, charged.did, shipped.did]


order = Saga("order", version="1.0.0", start=m.PlaceOrder)
for step, compensation in (reserve, release), (charge, refund), (ship, cancel_shipment):
    order.step(step, compensate=compensation, timeout=120, retry=Retry.exponential(retries=3))
order.result(trail)
