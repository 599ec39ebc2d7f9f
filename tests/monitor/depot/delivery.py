from sagabus import Saga
from tests.monitor.depot.messages import Carry, Deliver, Pack, Pick


def label() -> None:
    pass


def pick() -> Pick:
    return Pick()


def pack() -> Pack:
    return Pack()


def carry(order: Deliver) -> Carry:
    return Carry(order=order)


delivery = Saga("delivery", version="1.0.0", start=Deliver)
labelled = delivery.local(label)
for step in pick, pack, carry:
    delivery.step(step, after=labelled)
