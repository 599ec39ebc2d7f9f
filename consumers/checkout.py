"""A saga driven by commands: it tells each service what to do, and what to undo."""

from consumers.locks import orders
from sagabus import Retry, Saga
from schemas.checkout import PlaceOrder
from schemas.payments import CardCharged, ChargeCard, RefundCard
from schemas.shipping import OrderShipped, ShipOrder
from schemas.stock import ReleaseStock, ReserveStock


def order_id(order: PlaceOrder) -> str:
    return order.order_id


def reserve(order: PlaceOrder) -> ReserveStock:
    return ReserveStock(order_id=order.order_id, sku=order.sku, quantity=order.quantity)


def release(order: PlaceOrder) -> ReleaseStock:
    return ReleaseStock(order_id=order.order_id)


def charge(order: PlaceOrder) -> ChargeCard:
    return ChargeCard(order_id=order.order_id, amount=order.amount)


def refund(order: PlaceOrder) -> RefundCard:
    return RefundCard(order_id=order.order_id)


def ship(order: PlaceOrder, charged: CardCharged) -> ShipOrder:
    return ShipOrder(order_id=order.order_id, charge_id=charged.charge_id, country=order.country)


def tracking(shipped: OrderShipped) -> str:
    return shipped.tracking


checkout = Saga("checkout", version="1.1.0", start=PlaceOrder, index=["sku", "country"])
checkout.lock(orders, order_id)
checkout.step(reserve, compensate=release)
checkout.step(charge, compensate=refund, retry=Retry.fibonacci(retries=3, base=1), timeout=30)
checkout.step(ship, pivot=True)
checkout.result(tracking)
