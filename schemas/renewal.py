from sagabus import Command
from schemas.values import Money


class Renew(Command, type="renewal.renew"):
    subscription: str
    amount: Money
