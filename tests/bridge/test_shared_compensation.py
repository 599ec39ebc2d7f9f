"""Two sagas that follow one event of an existing service ask it to undo that once."""

import pytest

from sagabus import Command, Event, Failure, Saga
from sagabus.bridge import Bridge, Mapped, Record
from sagabus.log.base import TopicSpec
from tests.cases.kit import DAY


class Placed(Event, type="legacy.placed"): ...


class Paid(Event, type="legacy.paid"): ...


class Shipped(Event, type="legacy.shipped"): ...


class Refunded(Event, type="legacy.refunded"): ...


class NotNow(Failure, type="legacy.not-now"): ...


class Refund(Command[Refunded | NotNow], type="legacy.refund"): ...


def refund() -> Refund:
    return Refund()


def following(name):
    saga = Saga(name, version="1.0.0", start=Placed)
    saga.wait(Paid, compensate=refund)
    saga.wait(Shipped)
    return saga


legacy = Bridge("legacy")


@legacy.source("replies")
def reply(record: Record) -> Mapped[Refunded | NotNow]:
    return Mapped(Refunded() if record.value == b"yes" else NotNow(), "order")


@legacy.sink("refunds")
def request(command: Refund) -> Record:
    return Record(b"refund")


@pytest.mark.parametrize("replies", [[b"yes"], [b"no", b"yes"]])
@pytest.mark.parametrize("later", [0, 30 * DAY])
def test_the_request_is_written_once_unless_it_is_refused(sandbox, replies, later):
    box = sandbox()
    box.wait(box.client.connection.log.create([TopicSpec(name, 1, {}) for name in ("replies", "refunds")]))
    box.deploy(following("first"), following("second"), legacy)
    box.publish(Placed(), "order")
    box.publish(Paid(), "order")
    first, second = (box.client.run(name, "order") for name in ("first", "second"))
    box.wait(first.cancel())
    if not later:
        box.wait(second.cancel())
    for value in replies:
        box.write("replies", None, value, [])
        box.advance(301)  # a compensation that is refused is tried again every five minutes
    assert box.result(first).status == "compensated"
    box.advance(later)
    box.wait(second.cancel())
    assert box.result(second).status == "compensated"
    assert len(box.cluster.partitions["refunds", 0].records) == len(replies)
