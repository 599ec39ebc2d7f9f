"""Events that a run keeps: queued until it starts or is repaired, or held until a step waits for them."""

from sagabus.engine.state import HELD, MAIL, Run
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.wire.envelope import Envelope

# Queued mail is numbered up from 0 and held mail down from -1.


def enqueue(run: Run, envelope: Envelope) -> None:
    limit = limits.QUEUED_EVENTS if run.token else limits.HELD_EVENTS
    envelope.check_size()
    if run.queue_end - run.queue >= limit:
        raise BadInput(full("is stuck" if run.token else "has not started", limit))
    run.parts[f"{MAIL}{run.queue_end}"] = envelope.to_row()
    run.queue_end += 1


def hold(run: Run, envelope: Envelope, text: str) -> None:
    """With `text` as its payload, and have the waits look at it. The caller has checked its size."""
    envelope.value = text.encode()
    run.held_count += 1
    run.held = run.held or {}
    run.held[str(-run.held_count)] = envelope.type
    run.parts[f"{MAIL}{-run.held_count}"] = envelope.to_row()
    run.todo.append(f"{HELD}{-run.held_count}")


def read(run: Run, number: int) -> Envelope:
    return Envelope.from_row(run.part(f"{MAIL}{number}"))


def remove(run: Run, number: int) -> None:
    run.drop(f"{MAIL}{number}")
    if number >= 0:
        run.queue = number + 1
    elif run.held:
        del run.held[str(number)]


def full(why: str, limit: int) -> str:
    return f"The run {why}, and already keeps {limit:,} events. Replay this one when it has moved on."
