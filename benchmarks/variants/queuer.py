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
queuer = Saga("queuer", version="1.0.0", start=Queue)
queuer.lock(line, the_key)
queuer.wait(Leave, when=stays)
