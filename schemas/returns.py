from sagabus import Event
from schemas.values import Money, Quantity


class Return(Event):
    """What each service passes on to the next. Without `type=`, a class only shares its fields."""

    order_id: str
    sku: str
    quantity: Quantity = 1
    amount: Money


class ReturnRequested(Return, type="returns.requested"):
    country: str
