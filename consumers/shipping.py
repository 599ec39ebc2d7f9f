"""Parcels, out and in. Its ledger counts them."""

from consumers.ledger import Ledger, keep_ledger
from sagabus import Context, Participant
from schemas.returns import ReturnRequested
from schemas.shipping import (
    CannotShip,
    OrderShipped,
    ParcelReceived,
    ParcelRejected,
    ParcelSentBack,
    SendBack,
    ShipOrder,
)

COUNTRIES = {"DE", "FR", "GB", "JP", "US"}

shipping = Participant("shipping")
keep_ledger(shipping)


@shipping.handle
def ship(command: ShipOrder, ctx: Context, ledger: Ledger) -> OrderShipped | CannotShip:
    if command.country not in COUNTRIES:
        return CannotShip(reason=f"No carrier goes to {command.country}.")
    ledger.post(ctx, "sent", 1)
    return OrderShipped(tracking=f"{command.country}-{command.order_id}")


@shipping.on
def collect(event: ReturnRequested, ctx: Context, ledger: Ledger) -> ParcelReceived | ParcelRejected:
    if event.country not in COUNTRIES:
        return ParcelRejected(reason=f"No carrier collects from {event.country}.")
    ledger.post(ctx, "received", 1)
    return ParcelReceived(order_id=event.order_id, sku=event.sku, quantity=event.quantity, amount=event.amount)


@shipping.handle
def send_back(command: SendBack, received: ParcelReceived | None, ctx: Context, ledger: Ledger) -> ParcelSentBack:
    ledger.void(ctx)
    return ParcelSentBack()
