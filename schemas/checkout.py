from sagabus import Command
from schemas.values import Money, Quantity


class PlaceOrder(Command, type="checkout.place"):
    order_id: str
    sku: str
    quantity: Quantity = 1
    amount: Money
    country: str
