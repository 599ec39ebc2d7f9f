"""The order saga with the steps that ADDED names: lock, step, wait or correlated. No two orders have the same key."""

import os

from benchmarks.order import saga as plain
from benchmarks.order.messages import PlaceOrder
from benchmarks.variants.messages import Captured, Screen
from sagabus import Lock, Retry, Saga

ADDED = os.environ["ADDED"].split()


def order_id(start: PlaceOrder) -> str:
    return start.order.order_id


def payment_id(start: PlaceOrder) -> str:
    return f"payment-{start.order.order_id}"


def screen(start: PlaceOrder) -> Screen:
    return Screen(order=start.order)


retry = Retry.exponential(retries=3)
order = Saga("order", version="1.0.0", start=PlaceOrder)
if "lock" in ADDED:
    order.lock(Lock("orders"), order_id, name="lock", timeout=120)
if "step" in ADDED:
    order.step(screen, name="step", read_only=True, timeout=120, retry=retry)
order.step(plain.reserve, compensate=plain.release, timeout=120, retry=retry)
order.step(plain.charge, compensate=plain.refund, timeout=120, retry=retry)
if "wait" in ADDED:
    order.wait(Captured, name="wait", timeout=120)
if "correlated" in ADDED:
    order.wait(Captured, name="correlated", key="payment_id", equals=payment_id, timeout=120)
order.step(plain.ship, compensate=plain.cancel_shipment, timeout=120, retry=retry)
order.result(plain.trail)
