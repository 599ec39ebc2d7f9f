"""A choreography: shipping, payments and stock react to each other's events. The saga only watches, and undoes."""

from sagabus import Saga
from schemas.payments import CreditIssued, CreditRefused, RevokeCredit
from schemas.returns import ReturnRequested
from schemas.shipping import ParcelReceived, ParcelRejected, SendBack
from schemas.stock import Restocked, RestockRefused, RevokeRestock


def send_back(request: ReturnRequested) -> SendBack:
    return SendBack(order_id=request.order_id)


def revoke_credit(request: ReturnRequested) -> RevokeCredit:
    return RevokeCredit(order_id=request.order_id)


def revoke_restock(request: ReturnRequested) -> RevokeRestock:
    return RevokeRestock(order_id=request.order_id)


returns = Saga("returns", version="1.0.0", start=ReturnRequested)
returns.wait(ParcelReceived, fails_on=ParcelRejected, compensate=send_back)
returns.wait(CreditIssued, fails_on=CreditRefused, compensate=revoke_credit)
# The last step needs a compensation too: a cancel stops the run, but not the services.
returns.wait(Restocked, fails_on=RestockRefused, compensate=revoke_restock)
