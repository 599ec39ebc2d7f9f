"""The order saga, with its stock commands spread over `KEYS` routing keys."""

import os

from benchmarks.order import saga as plain
from benchmarks.order.messages import PlaceOrder
from benchmarks.variants.messages import Release, Reserve
from sagabus import Retry, Saga

KEYS = int(os.environ["KEYS"])


def sku_of(start: PlaceOrder) -> str:
    return str(int(start.order.order_id[-8:]) % KEYS)


def reserve(start: PlaceOrder) -> Reserve:
    return Reserve(order=start.order, sku=sku_of(start))


def release(start: PlaceOrder) -> Release:
    return Release(order=start.order, sku=sku_of(start))


order = Saga("order", version="1.0.0", start=PlaceOrder)
for step, compensation in (reserve, release), (plain.charge, plain.refund), (plain.ship, plain.cancel_shipment):
    order.step(step, compensate=compensation, timeout=120, retry=Retry.exponential(retries=3))
order.result(plain.trail)
