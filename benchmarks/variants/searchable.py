"""The order saga, with the fields that `INDEX` names, and with its payloads kept only if there are any."""

import os

from benchmarks.order import saga as plain
from benchmarks.order.messages import PlaceOrder
from sagabus import Retry, Saga

INDEX = os.environ["INDEX"].split()

order = Saga("order", version="1.0.0", start=PlaceOrder, index=INDEX, keep_payloads=bool(INDEX))
for step, undo in (plain.reserve, plain.release), (plain.charge, plain.refund), (plain.ship, plain.cancel_shipment):
    order.step(step, compensate=undo, timeout=120, retry=Retry.exponential(retries=3))
order.result(plain.trail)
