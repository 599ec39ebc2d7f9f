"""An event's way into a run: as an answer, to a reaction, to a wait, or only into the timeline."""

from typing import Final

from sagabus.engine import answers, correlation, mailbox, outcomes, reactions, records, rollback, waits
from sagabus.engine.operation import Operation
from sagabus.engine.parts import START, Item, Stored
from sagabus.engine.run import SEEN
from sagabus.engine.turn import Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan.nodes import Node
from sagabus.wire import headers as h
from sagabus.wire.builtin import ANSWERS, LATER, STANDS_IN, Errored, Later, clip
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.ids import TrackedId
from sagabus.wire.messages import BUILT_IN, Event, Message, service_of, spec_of
from sagabus.wire.readings import first_reading
from sagabus.wire.routing import address_of

_CLOSING: Final = (h.SUCCESS, h.FAILURE, h.UNCERTAIN)


def apply(turn: Turn, envelope: Envelope) -> None:
    """If it raises `BadInput` or `Faulted`, the event has not been applied."""
    id, (sender, channel) = envelope.text(h.TRANSACTION_ID), address_of(envelope.topic)
    is_correlated = h.ROUTE in envelope.headers and envelope.text(h.ROUTE).startswith("run ")
    if channel != "events" or is_correlated or not id.startswith(turn.plan.id_prefix):
        # A service speaks only for itself. A signal comes by the saga's own topic, and can answer no command.
        if channel != "events" or service_of(envelope.type) in (sender, BUILT_IN):
            _observe(turn, envelope)
        return
    if (operation := turn.run.operations.get(id)) is None:
        return _late(turn, envelope, sender, TrackedId.parse(id))
    item = turn.run.item(operation.step, operation.index)
    node, undoing = turn.node(operation.step, item), operation.kind == "compensation"
    asked = records.recipient(item.compensation.type if undoing else item.command.type, item)
    if sender != asked and sender != service_of(envelope.type):
        return
    if cls := (node.compensation_answers if undoing else node.answers).get(envelope.type) or ANSWERS.get(envelope.type):
        _answer(turn, envelope, operation, item, node, cls)
    elif envelope.type == LATER:
        if _is_for_this_attempt(envelope, operation):
            answers.put_off(turn, operation, decode(Later, envelope.payload()))
    elif envelope.headers.get(h.OUTCOME) in _CLOSING and sender == asked:
        raise Faulted(
            node.name,
            f"It was answered with {envelope.type!r}, which this deploy does not declare. Deploy one that does.",
        )
    else:
        _observe(turn, envelope, operation.step, operation.index)


def _answer(turn: Turn, envelope: Envelope, operation: Operation, item: Item, node: Node, cls: type[Event]) -> None:
    try:
        event, answer = _read(cls, envelope)
    except BadInput as error:
        # The command stays open. When it is sent again, a deploy that can read the recorded answer goes on.
        before = operation.stuck
        answers.await_deploy(turn, operation, f"Its answer cannot be read. {error}")
        if operation.stuck != before:
            turn.effects.dead.append((envelope, str(error)))
        return
    if answer.type == "sagabus.error" and isinstance(event, Errored):
        if _is_for_this_attempt(envelope, operation):
            answers.erred(turn, operation, node, event, answer)
            turn.run.todo.append(operation.step)
        return
    caused, is_shared = None, False
    if operation.kind == "command":
        if turn.plan.reactions:
            caused = reactions.prepare(turn, event, answer)
        if is_shared := answer.type in turn.plan.waits and _is_shared(turn, answer.type, item, node):
            envelope.check_size()
        if h.CHILD in envelope.headers:
            item.is_child = True
    if spec_of(cls).is_failure:
        is_uncertain, is_handled = envelope.headers.get(h.OUTCOME) == h.UNCERTAIN, caused is not None
        answers.failed(turn, operation, item, event, answer, is_uncertain, is_handled and bool(item.reaction))
        turn.run.todo.append(operation.step)
    else:
        outcomes.end(turn, operation, "succeeded", answer)
    if caused:
        reactions.add(turn, caused)
    if is_shared:
        mailbox.hold(turn.run, envelope, answer.text, None)


def _is_for_this_attempt(envelope: Envelope, operation: Operation) -> bool:
    return operation.state == "sent" and envelope.number(h.ATTEMPT) in (0, operation.attempt)


def _read[M: Message](cls: type[M], envelope: Envelope) -> tuple[M, Stored]:
    event, stored = first_reading(cls, envelope.payload())
    return event, Stored(envelope.type, stored.decode(), event)


def _is_shared(turn: Turn, type_name: str, item: Item, node: Node) -> bool:
    """A step's answer is the step's alone, lest it be undone twice. It may also end the run, though."""
    ends_run = any(wait.name == turn.plan.until for wait in turn.plan.waits[type_name])
    return ends_run or bool(item.reaction and not node.compensate)


def _observe(turn: Turn, envelope: Envelope, step: str = "", index: int = 0) -> None:
    """An event that ends no command."""
    run, plan, type_name = turn.run, turn.plan, envelope.type
    if run.is_receipt or run.part(seen := SEEN + envelope.identity()):
        return
    if nodes := plan.waits.get(type_name) or plan.reactions.get(type_name):
        cls = nodes[0].triggers.get(type_name) or nodes[0].answers[type_name]
    elif type_name in STANDS_IN:
        cls = ANSWERS[type_name]
    else:
        if step:
            run.parts[seen] = 1
            text = (envelope.value or b"")[:1000].decode(errors="replace")
            turn.note("event", step, index, "", clip(type_name), text)
        return
    event, stored = _read(cls, envelope)
    caused, is_reacted_to = reactions.prepare(turn, event, stored), type_name in plan.reactions
    if is_awaited := isinstance(event, Event) and waits.may_want(turn, type_name, event):
        envelope.check_size()
        # A reaction's function may have changed a list in it.
        mailbox.hold(run, envelope, stored.text, event if isinstance(event, Event) and not is_reacted_to else None)
    if is_awaited or is_reacted_to:
        run.parts[seen] = 1
        turn.note("event", step, index, "", type_name, stored.text)
    reactions.add(turn, caused or [])


def _late(turn: Turn, envelope: Envelope, sender: str, id: TrackedId | None) -> None:
    """Under a TransactionId that is closed: a duplicate, an answer after the timeout, or a further event."""
    run, type_name = turn.run, envelope.type
    if id is None or id.token != run.token or run.is_receipt:
        return
    item = run.find_item(id.step, id.item)
    if item is None or not item.command.type or id.step == START:
        return
    node, is_last_round = turn.node(id.step, item), id.round == item.round and not id.is_compensation
    cls = node.answers.get(type_name) or ANSWERS.get(type_name)
    if cls is None and type_name not in node.compensation_answers:
        if sender == service_of(type_name):
            _observe(turn, envelope, id.step, id.item)
    elif is_last_round and not item.was_answered_late and type_name not in (item.answer.type, "sagabus.error"):
        is_asked = sender in (service_of(item.command.type), service_of(type_name))
        if cls and is_asked and not spec_of(cls).is_failure and item.outcome != "succeeded":
            rollback.succeeded_late(turn, id.step, id.item, _read(cls, envelope)[1])
            if run.ended:
                correlation.linger(turn)
        item.was_answered_late = True
        text = (envelope.value or b"").decode(errors="replace")
        turn.note("late answer", id.step, id.item, item.round, type_name, text)
