"""Two sagas on business keys: a refund that waits for its order's checkout, and a renewal that a webhook confirms."""

from datetime import timedelta

from consumers.locks import orders
from sagabus import Saga
from schemas.payments import BookDebit, DebitBounced, DebitConfirmed, DebitRequested, PayBack, RequestDebit, ReturnDebit
from schemas.refund import RefundOrder
from schemas.renewal import Renew


def order_id(request: RefundOrder) -> str:
    return request.order_id


def pay_back(request: RefundOrder) -> PayBack:
    return PayBack(order_id=request.order_id, amount=request.amount)


# Without the lock, it could pay back a charge that a failing checkout is about to undo as well.
refund = Saga("refund", version="1.0.0", start=RefundOrder)
refund.lock(orders, order_id, timeout=300)
refund.step(pay_back, pivot=True)


def request_debit(renew: Renew) -> RequestDebit:
    return RequestDebit(subscription=renew.subscription, amount=renew.amount)


def payment_id(requested: DebitRequested) -> str:
    return requested.payment_id


def return_debit(renew: Renew, confirmed: DebitConfirmed) -> ReturnDebit:
    return ReturnDebit(payment_id=confirmed.payment_id, amount=renew.amount)


def book(renew: Renew) -> BookDebit:
    return BookDebit(amount=renew.amount)


renewal = Saga("renewal", version="1.0.0", start=Renew, index=["subscription"], retention=timedelta(days=30))
# A request moves no money. A debit that is confirmed too late does, and the wait's compensation returns it.
renewal.step(request_debit, read_only=True)
renewal.wait(
    DebitConfirmed,
    fails_on=DebitBounced,
    key="payment_id",
    equals=payment_id,
    timeout=timedelta(days=3),
    compensate=return_debit,
)
renewal.step(book, pivot=True)
