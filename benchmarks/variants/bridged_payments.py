"""Payments through a bridge. Its source reads what its sink writes, as if an existing service had answered at once."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from benchmarks.order.messages import Charge, Charged, Refund, Refunded
from sagabus.bridge import Bridge, Mapped, Record


def request(command: Charge | Refund) -> Record:
    did, order_id = "charge" if isinstance(command, Charge) else "refund", command.order.order_id
    return Record.json({"did": did, "order_id": order_id}, key=order_id)


def reply(record: Record) -> Mapped[Charged | Refunded]:
    data = record.read()
    return Mapped((Charged if data["did"] == "charge" else Refunded)(**data), data["order_id"])


def as_async(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(function)
    async def mapping(given: Any) -> Any:
        return function(given)

    return mapping


payments, topic = Bridge("payments"), os.environ["TOPIC"]
for declare, function in (payments.sink(topic), request), (payments.source(topic), reply):
    declare(as_async(function) if os.environ["MAPPINGS"] == "async" else function)
