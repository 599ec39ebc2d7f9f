"""An order that skips its only step, so that a million are cheap to make. `INDEX` names its indexed fields."""

import os

from benchmarks.order.messages import PlaceOrder, Reserve
from sagabus import Saga


def reserve() -> Reserve | None:
    return None


order = Saga("order", version="1.0.0", start=PlaceOrder, index=os.environ["INDEX"].split())
order.step(reserve, read_only=True)
