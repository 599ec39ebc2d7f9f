"""An event's way into a run: as an answer, to a reaction, to a wait, or only into the timeline."""

from sagabus.engine import answers, mailbox, outbox, reactions, rollback, transactions, waits
from sagabus.engine.state import SEEN, Item, Pending
from sagabus.engine.turn import Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan.nodes import Node
from sagabus.wire import headers as h
from sagabus.wire.builtin import ANSWERS, STANDS_IN, Errored, clip
from sagabus.wire.codec import Model
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, Event, spec_of
from sagabus.wire.readings import first_reading

_CLOSING = (h.SUCCESS, h.FAILURE, h.UNCERTAIN)


def apply(turn: Turn, envelope: Envelope) -> None:
    """Raises `BadInput` or `Faulted` with nothing changed."""
    id, (_, sender, channel) = envelope.text(h.TRANSACTION_ID), envelope.topic.split(".")
    if channel != "events" or not id.startswith(turn.plan.id_prefix):
        # A service speaks only for itself. A signal comes by the saga's own topic, and can answer no command.
        if channel != "events" or envelope.type.partition(".")[0] in (sender, BUILT_IN):
            _observe(turn, envelope)
        return
    pending = turn.run.pending.get(id)
    if pending is None:
        return _late(turn, envelope, id)
    item = turn.run.item(pending.step, pending.index)
    node, undoing = turn.node(pending.step, item), pending.kind == "compensation"
    asked = outbox.service_of(item.undo_type if undoing else item.type, item)
    if sender != asked and sender != envelope.type.partition(".")[0]:
        return
    cls = (node.compensation_answers if undoing else node.answers).get(envelope.type) or ANSWERS.get(envelope.type)
    if cls:
        _answer(turn, envelope, id, pending, item, node, cls)
    elif envelope.headers.get(h.OUTCOME) in _CLOSING and sender == asked:
        raise Faulted(
            node.name,
            f"It was answered with {envelope.type!r}, which this deploy does not declare. Deploy one that does.",
        )
    else:
        _observe(turn, envelope, pending.step, pending.index)


def _answer(
    turn: Turn, envelope: Envelope, id: str, pending: Pending, item: Item, node: Node, cls: type[Event]
) -> None:
    plan, type_name = turn.plan, envelope.type
    try:
        event, text = _read(cls, envelope)
    except BadInput as error:
        # The command is still sent again, and a deploy that can read its recorded answer goes on from there.
        before = pending.stuck
        transactions.await_deploy(turn, pending, item, f"Its answer cannot be read. {error}")
        if pending.stuck != before:
            turn.effects.dead.append((envelope, str(error)))
        return
    if type_name == "sagabus.error" and isinstance(event, Errored):
        if not pending.resting and envelope.number(h.ATTEMPT) in (0, pending.attempt):
            answers.erred(turn, id, pending, item, event, text)
            turn.run.todo.append(pending.step)
        return
    forward = pending.kind == "command"
    caused = reactions.prepare(turn, type_name, event, text) if forward and plan.reactions else None
    shared = forward and type_name in plan.waits and _is_shared(turn, type_name, item, node)
    if shared:
        envelope.check_size()
    if forward and h.CHILD in envelope.headers:
        item.child = True
    if event.__wire__ and event.__wire__.is_failure:
        uncertain = envelope.headers.get(h.OUTCOME) == h.UNCERTAIN
        answers.failed(
            turn, id, pending, item, event, text, uncertain, handled=bool(item.reaction) and caused is not None
        )
        turn.run.todo.append(pending.step)
    elif forward:
        item.answer_type, item.answer, item._answer = type_name, text, event
        transactions.succeed(turn, id, pending, item, node)
    else:
        answers.undone(turn, id, pending, item, type_name)
    if caused:
        reactions.add(turn, caused)
    if shared:
        mailbox.hold(turn.run, envelope, text)


def _read(cls: type[Model], envelope: Envelope) -> tuple[Model, str]:
    event, stored = first_reading(cls, envelope.payload())
    return event, stored.decode()


def _is_shared(turn: Turn, type_name: str, item: Item, node: Node) -> bool:
    """A step's answer is the step's alone, lest it be undone twice. It may also end the run, though."""
    return any(wait.name == turn.plan.until for wait in turn.plan.waits[type_name]) or bool(
        item.reaction and not node.compensate
    )


def _observe(turn: Turn, envelope: Envelope, step: str = "", index: int = 0) -> None:
    """An event that closes no transaction."""
    run, plan, type_name = turn.run, turn.plan, envelope.type
    if run.receipt or run.part(seen := SEEN + envelope.identity()):
        return
    if nodes := plan.waits.get(type_name) or plan.reactions.get(type_name):
        cls = nodes[0].triggers.get(type_name) or nodes[0].answers[type_name]
    elif type_name in STANDS_IN:
        cls = ANSWERS[type_name]
    else:
        if step:
            run.parts[seen] = 1
            turn.note(
                "event", step, index, "", clip(type_name), clip((envelope.value or b"")[:1000].decode(errors="replace"))
            )
        return
    event, text = _read(cls, envelope)
    caused = reactions.prepare(turn, type_name, event, text)
    awaited = isinstance(event, Event) and waits.may_want(turn, type_name, event)
    if awaited:
        envelope.check_size()
        mailbox.hold(run, envelope, text)
    if awaited or type_name in plan.reactions:
        run.parts[seen] = 1
        turn.note("event", step, index, "", type_name, clip(text))
    reactions.add(turn, caused or [])


def _late(turn: Turn, envelope: Envelope, id: str) -> None:
    """Under a TransactionId that is closed: a duplicate, an answer after the timeout, or a further event."""
    run, parts = turn.run, id.split(":")
    if len(parts) != 6 or parts[2] != run.token or not parts[4].isdecimal() or len(parts[4]) > 9 or run.receipt:
        return
    step, index, round = parts[3], int(parts[4]), parts[5]
    item: Item | None = run.item(step, index)
    if item is None or not item.type:
        return
    node = turn.node(step, item)
    if not (envelope.type in node.answers or envelope.type in node.compensation_answers or envelope.type in ANSWERS):
        if envelope.topic.split(".")[1] == envelope.type.partition(".")[0]:
            _observe(turn, envelope, step, index)
    elif round == str(item.round) and not item.late and envelope.type not in (item.answer_type, "sagabus.error"):
        cls = node.answers.get(envelope.type) or ANSWERS.get(envelope.type)
        is_asked = envelope.topic.split(".")[1] in (item.type.partition(".")[0], envelope.type.partition(".")[0])
        if cls and is_asked and not spec_of(cls).is_failure and item.outcome != "succeeded":
            rollback.succeeded_late(turn, step, index, envelope.type, _read(cls, envelope)[1])
        item.late = True
        turn.note(
            "late answer",
            step,
            index,
            item.round,
            envelope.type,
            clip((envelope.value or b"").decode(errors="replace")),
        )
