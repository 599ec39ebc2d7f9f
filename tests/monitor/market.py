"""Two sagas that share a lock, a wait that finds its event by a field, and a handler with a limit."""

from sagabus import Command, Event, Limit, Lock, Participant, Saga


class Sell(Command, type="sale.open"):
    order: str


class Refund(Command, type="refund.open"):
    order: str


class Captured(Event, type="till.captured"):
    payment_id: str


class PayBack(Command, type="till.pay-back"): ...


def order_id(start: Sell | Refund) -> str:
    return start.order


def payment_id(start: Sell) -> str:
    return f"pi_{start.order}"


def pay_back() -> PayBack:
    return PayBack()


orders = Lock("order-lock")

sale = Saga("sale", version="1.0.0", start=Sell, overdue_after=3600)
sale.lock(orders, order_id)
sale.wait(Captured, key="payment_id", equals=payment_id, compensate=pay_back, name="payment")

refund = Saga("refund", version="1.0.0", start=Refund, overdue_after=3600)
refund.lock(orders, order_id)
refund.step(pay_back, pivot=True)

till = Participant("till")


@till.handle(limit=Limit(at_once=5))
async def on_pay_back(command: PayBack) -> None:
    pass
