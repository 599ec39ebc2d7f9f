"""A second saga with an index, whose runs are soon overdue. It has a process of its own, which a test may stop."""

from sagabus import Command, Event, Saga


class Claim(Command, type="claim.open"):
    customer_id: str = "nobody"


class Assessed(Event, type="claim.assessed"): ...


claim = Saga("claim", version="1.0.0", start=Claim, overdue_after=0.2, index=["customer_id"])
claim.wait(Assessed, name="assessment")
