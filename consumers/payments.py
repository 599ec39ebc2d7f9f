"""Charges and credits. Its ledger counts cents."""

from decimal import Decimal

from consumers.ledger import Ledger, keep_ledger
from sagabus import Context, Participant
from schemas.payments import (
    CardCharged,
    CardDeclined,
    CardRefunded,
    ChargeCard,
    CreditIssued,
    CreditRefused,
    CreditRevoked,
    RefundCard,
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
