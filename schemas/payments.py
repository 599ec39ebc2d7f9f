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
