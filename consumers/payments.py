"""Charges, credits and debits. Its ledger counts cents."""

from decimal import Decimal
from hashlib import sha256

from consumers.ledger import Ledger, keep_ledger
from sagabus import Context, Participant
from schemas.payments import (
    BookDebit,
    CardCharged,
    CardDeclined,
    CardRefunded,
    ChargeCard,
    CreditIssued,
    CreditRefused,
    CreditRevoked,
    DebitRequested,
    NotCharged,
    PaidBack,
    PayBack,
    RefundCard,
    RequestDebit,
    ReturnDebit,
    RevokeCredit,
)
from schemas.shipping import ParcelReceived

LIMIT = Decimal(1000)

payments = Participant("payments")
keep_ledger(payments)


@payments.handle
def charge(command: ChargeCard, ctx: Context, ledger: Ledger) -> CardCharged | CardDeclined:
    if command.amount > LIMIT:
        return CardDeclined(reason=f"{command.amount} is over the limit of {LIMIT}.")
    ledger.post(ctx, "sales", int(command.amount * 100))
    return CardCharged(charge_id=ctx.transaction_id)


@payments.handle
def refund(command: RefundCard, charged: CardCharged | None, ctx: Context, ledger: Ledger) -> CardRefunded:
    # `charged` is None when nobody knows whether the card was charged. Voiding is right in both cases.
    ledger.void(ctx)
    return CardRefunded()


@payments.on
def credit(event: ParcelReceived, ctx: Context, ledger: Ledger) -> CreditIssued | CreditRefused:
    if event.amount > LIMIT:
        return CreditRefused(reason=f"{event.amount} is over the limit of {LIMIT}.")
    ledger.post(ctx, "credits", -int(event.amount * 100))
    return CreditIssued(**dict(event))


@payments.handle
def revoke_credit(command: RevokeCredit, issued: CreditIssued | None, ctx: Context, ledger: Ledger) -> CreditRevoked:
    ledger.void(ctx)
    return CreditRevoked()


@payments.handle
def pay_back(command: PayBack, ctx: Context, ledger: Ledger) -> PaidBack | NotCharged:
    charged = ledger.total(f"order-{command.order_id}")
    if not ledger.post(ctx, f"refunds of {command.order_id}", -int(command.amount * 100), floor=-charged):
        return NotCharged(reason=f"Less than {command.amount} is left of the charge for order {command.order_id}.")
    return PaidBack()


@payments.handle
def request_debit(command: RequestDebit, ctx: Context) -> DebitRequested:
    # A real bank makes the id, and gives the same one for the same idempotency key.
    return DebitRequested(payment_id=f"pay_{sha256(ctx.transaction_id.encode()).hexdigest()[:12]}")


@payments.handle
def book_debit(command: BookDebit, ctx: Context, ledger: Ledger) -> None:
    ledger.post(ctx, "subscriptions", int(command.amount * 100))


@payments.handle
def return_debit(command: ReturnDebit, ctx: Context, ledger: Ledger) -> None:
    ledger.post(ctx, "returned debits", -int(command.amount * 100))
