"""Events that a run keeps: queued until it starts or is repaired, or held until a step waits for them."""

from sagabus.engine.parts import Mail
from sagabus.engine.run import MAIL, NO_MAIL, UNBEGUN, Mailbox, Offer, RunState
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Event


def enqueue(run: RunState, envelope: Envelope) -> None:
    why, limit = ("has not started", limits.HELD_EVENTS) if run.phase in UNBEGUN else ("is stuck", limits.QUEUED_EVENTS)
    envelope.check_size()
    if run.mailbox.end - run.mailbox.first >= limit:
        raise BadInput(full(why, limit))
    run.parts[f"{MAIL}{run.mailbox.end}"] = Mail(envelope)
    _own(run).end += 1


def hold(run: RunState, envelope: Envelope, text: str, event: Event | None) -> None:
    """With `text` as its payload, and offer it to the waits. The caller has checked its size."""
    envelope.value = text.encode()
    number = _own(run).last_held = run.mailbox.last_held - 1
    run.mailbox.held[number] = envelope.type
    run.parts[f"{MAIL}{number}"] = Mail(envelope, event)
    run.todo.append(Offer(number))


def read(run: RunState, number: int) -> Mail:
    mail: Mail = run.part(f"{MAIL}{number}")
    return mail


def remove(run: RunState, number: int) -> None:
    run.drop(f"{MAIL}{number}")
    if number >= 0:
        run.mailbox.first = number + 1
    else:
        del run.mailbox.held[number]


def full(why: str, limit: int) -> str:
    return f"The run {why}, and already keeps {limit:,} events. Replay this one when it has moved on."


def _own(run: RunState) -> Mailbox:
    if run.mailbox is NO_MAIL:
        run.mailbox = Mailbox()
    return run.mailbox
