"""What the services under test say to each other."""

from typing import Literal

from sagabus import Command, Event, Failure

Fate = Literal["fine", "flaky", "refused", "slow", "blocking", "fatal"]
"""What a run meets: nothing, an error after an effect, a failure of its last step, or a handler that is late.

Only a fault orders the last two: a handler that blocks the event loop, and one that kills its process at every call.
"""


class Order(Command):
    run: int
    account: str
    fate: Fate


class Transfer(Order, type="transfer.start"): ...


class Trip(Order, type="trip.start"): ...


class Rental(Order, type="rental.start"): ...


class Signed(Event, type="notary.signed"):
    """It has no ProcessId of a run, and finds its rental by `contract`."""

    contract: str
    run: int


class Sweep(Command, type="sweep.start"): ...


class Parcel(Command, type="parcel.start"):
    run: int


class Taken(Event, type="depot.taken"): ...


class SoldOut(Failure, type="depot.sold-out"): ...


class Take(Command[Taken | SoldOut], type="depot.take"):
    run: int
    step: str
    fate: Fate = "fine"


class PutBack(Command, type="depot.put-back"):
    run: int
    step: str


class Entry(Event):
    """One change to an account, with the state that it left."""

    account: str
    serial: int
    amount: int
    balance: int


class Paid(Entry, type="bank.paid"): ...


class Refunded(Entry, type="bank.refunded"): ...


class Audited(Entry, type="bank.audited"): ...


class Declined(Failure, type="bank.declined"): ...


class Pay(Command[Paid | Declined], type="bank.pay", key="account"):
    account: str
    amount: int
    declined: bool = False


class Refund(Command[Refunded], type="bank.refund", key="account"):
    account: str


class Audit(Command[Audited], type="bank.audit", key="account"):
    account: str
