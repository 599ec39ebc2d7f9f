from sagabus import Command, Event, Failure
from schemas.values import Quantity


class StockReserved(Event, type="stock.reserved"): ...


class OutOfStock(Failure, type="stock.out-of-stock"):
    reason: str


class ReserveStock(Command[StockReserved | OutOfStock], type="stock.reserve"):
    order_id: str
    sku: str
    quantity: Quantity


class StockReleased(Event, type="stock.released"): ...


class ReleaseStock(Command[StockReleased], type="stock.release"):
    order_id: str


class Restocked(Event, type="stock.restocked"): ...


class RestockRefused(Failure, type="stock.restock-refused"):
    reason: str


class RestockRevoked(Event, type="stock.restock-revoked"): ...


class RevokeRestock(Command[RestockRevoked], type="stock.revoke-restock"):
    order_id: str
