from sagabus import Command, Event, Failure
from schemas.returns import Return
from schemas.values import Money


class CardCharged(Event, type="payments.charged"):
    charge_id: str


class CardDeclined(Failure, type="payments.declined"):
    reason: str


class ChargeCard(Command[CardCharged | CardDeclined], type="payments.charge"):
    order_id: str
    amount: Money


class CardRefunded(Event, type="payments.refunded"): ...


class RefundCard(Command[CardRefunded], type="payments.refund"):
    order_id: str


class CreditIssued(Return, type="payments.credit-issued"): ...


class CreditRefused(Failure, type="payments.credit-refused"):
    reason: str


class CreditRevoked(Event, type="payments.credit-revoked"): ...


class RevokeCredit(Command[CreditRevoked], type="payments.revoke-credit"):
    order_id: str


class PaidBack(Event, type="payments.paid-back"): ...


class NotCharged(Failure, type="payments.not-charged"):
    reason: str


class PayBack(Command[PaidBack | NotCharged], type="payments.pay-back"):
    order_id: str
    amount: Money


class DebitRequested(Event, type="payments.debit-requested"):
    payment_id: str


class RequestDebit(Command[DebitRequested], type="payments.request-debit"):
    subscription: str
    amount: Money


class DebitConfirmed(Event, type="payments.debit-confirmed"):
    """From the bank's webhook, which knows no ProcessId."""

    payment_id: str


class DebitBounced(Failure, type="payments.debit-bounced"):
    payment_id: str


class BookDebit(Command, type="payments.book-debit"):
    amount: Money


class ReturnDebit(Command, type="payments.return-debit"):
    payment_id: str
    amount: Money
