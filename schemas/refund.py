from sagabus import Command
from schemas.values import Money


class RefundOrder(Command, type="refund.order"):
    order_id: str
    amount: Money
