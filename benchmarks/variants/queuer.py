"""A saga whose runs all want one key. Most end as soon as they have it, so they cost little but their place in line."""

from sagabus import Command, Event, Lock, Saga


class Queue(Command, type="queuer.queue"):
    stays: bool = False


class Leave(Event, type="queuer.leave"): ...


def the_key() -> str:
    return "key"


def stays(start: Queue) -> bool:
    return start.stays


line = Lock("line")
# A run that becomes overdue is written once more. Only the longer queue would take long enough to pay for that.
queuer = Saga("queuer", version="1.0.0", start=Queue, overdue_after=3600)
queuer.lock(line, the_key)
queuer.wait(Leave, when=stays)
