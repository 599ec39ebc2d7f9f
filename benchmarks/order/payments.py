from benchmarks.order.messages import Charge, Charged, Refund, Refunded
from sagabus import Participant

payments = Participant("payments")


@payments.handle
async def charge(command: Charge) -> Charged:
    return Charged(did="charge", order_id=command.order.order_id)


@payments.handle
async def refund(command: Refund, original: Charged | None) -> Refunded:
    return Refunded(did="refund", order_id=command.order.order_id)
