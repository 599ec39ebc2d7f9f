"""The warehouse. Its ledger counts the units that have left and come back."""

from consumers.ledger import Ledger, keep_ledger
from sagabus import Context, Participant
from schemas.payments import CreditIssued
from schemas.stock import (
    OutOfStock,
    ReleaseStock,
    ReserveStock,
    Restocked,
    RestockRefused,
    RestockRevoked,
    RevokeRestock,
    StockReleased,
    StockReserved,
)

OPENING_STOCK = {"kettle": 1_000_000, "mug": 1_000_000, "teapot": 1_000_000}

stock = Participant("stock")
keep_ledger(stock)


@stock.handle
def reserve(command: ReserveStock, ctx: Context, ledger: Ledger) -> StockReserved | OutOfStock:
    if not ledger.post(ctx, command.sku, -command.quantity, floor=-OPENING_STOCK.get(command.sku, 0)):
        return OutOfStock(reason=f"Not enough of {command.sku} is in stock.")
    return StockReserved()


@stock.handle
def release(command: ReleaseStock, reserved: StockReserved | None, ctx: Context, ledger: Ledger) -> StockReleased:
    ledger.void(ctx)
    return StockReleased()


@stock.on
def restock(event: CreditIssued, ctx: Context, ledger: Ledger) -> Restocked | RestockRefused:
    if event.sku not in OPENING_STOCK:
        return RestockRefused(reason=f"We do not sell {event.sku}.")
    ledger.post(ctx, event.sku, event.quantity)
    return Restocked()


@stock.handle
def revoke_restock(command: RevokeRestock, restocked: Restocked | None, ctx: Context, ledger: Ledger) -> RestockRevoked:
    ledger.void(ctx)
    return RestockRevoked()
