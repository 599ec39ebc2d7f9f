"""Steps that send nothing: sleeps, and waits for another's event."""

from typing import Literal

from sagabus.engine import correlation, mailbox, outcomes
from sagabus.engine.answers import describe_failure
from sagabus.engine.calls import call
from sagabus.engine.operation import Kind, Operation
from sagabus.engine.parts import Item, Mail, StepState, Stored
from sagabus.engine.run import ROLLBACK, SEEN
from sagabus.engine.turn import Faulted, Turn, Unsupplied, cause_of
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.plan.nodes import Node, Plan
from sagabus.wire import headers as h
from sagabus.wire.builtin import ANSWERS, INACCESSIBLE, STANDS_IN, Errored, Failed, clip
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Event


def begin(turn: Turn, node: Node, step: StepState) -> None:
    operation = open_operation(turn, node, step)
    if step.timeout:
        operation.expires = turn.now + step.timeout
    elif node.name != turn.plan.until:
        operation.due = turn.now + turn.plan.overdue_after
    turn.note("began", node.name)
    if node.key_field:
        correlation.ask(turn, node.name)
    turn.offer_held_events()


def open_operation(turn: Turn, node: Node, step: StepState) -> Operation:
    kind: Kind = "sleep" if node.kind == "sleep" else "lock" if node.lock else "wait"
    operation = Operation(node.name, kind, "waiting", node.name, 0, turn.now)
    turn.run.operations[node.name], step.open = operation, 1
    return operation


def add_item(turn: Turn, name: str, step: StepState, item: Item) -> None:
    """One that has no command to send."""
    turn.run.add_item(name, step, item)
    if step.phase == "forward":
        step.cursor = step.items


def may_want(turn: Turn, type_name: str, event: Event) -> bool:
    """A wait that has had its event wants another only to undo that too."""
    nodes = _waiting_for(turn.plan, type_name, event)
    return any(node.compensate or (turn.run.step(node.name) or StepState()).outcome != "succeeded" for node in nodes)


def offer(turn: Turn, only: int | None) -> None:
    """Give each held event, or only the one of that number, to the wait that it belongs to, if there is one yet."""
    run, held = turn.run, turn.run.mailbox.held
    for number in list(held) if only is None else [only]:
        if number in held:
            _offer(turn, number, held[number])
    # Checked last, so that events which nothing wants cannot keep out the one that is awaited.
    if only is not None and only in held and len(held) > limits.HELD_EVENTS:
        envelope = mailbox.read(run, only).envelope
        turn.effects.dead.append((envelope, mailbox.full("is not at a step that waits for them", limits.HELD_EVENTS)))
        mailbox.remove(run, only)
        if envelope.type not in turn.plan.reactions:
            run.drop(SEEN + envelope.identity())


def _offer(turn: Turn, number: int, type_name: str) -> None:
    nodes = turn.plan.waits.get(type_name, ())
    if type_name in STANDS_IN or any(node.name in turn.run.operations or _was_given_up(turn, node) for node in nodes):
        turn.during, turn.mail, mail = "event", number, mailbox.read(turn.run, number)
        if taker := _taker(turn, type_name, event := _read(turn, mail)):
            mailbox.remove(turn.run, number)
            _take(turn, taker, mail.envelope, event)


def _take(turn: Turn, node: Node, envelope: Envelope, event: Event) -> None:
    run, name, stored = turn.run, node.name, Stored(envelope.type, envelope.payload().decode(), event)
    item = Item(event_identity=envelope.identity(), event_transaction_id=clip(envelope.text(h.TRANSACTION_ID)))
    how: Literal["succeeded", "failed", "unknown"] = "succeeded"
    answer, cause, may_have_acted = None if isinstance(event, Errored) else stored, None, True
    if isinstance(event, Errored):
        how, cause, may_have_acted = "unknown", cause_of("error", name, event.message, stored), not node.read_only
        item.sent = envelope.timestamp
    elif envelope.type in node.failures or isinstance(event, Failed):
        how, cause = "failed", cause_of("failure", name, describe_failure(event, stored.text), stored)
        is_uncertain = envelope.headers.get(h.OUTCOME) == h.UNCERTAIN
        may_have_acted = node.compensate is not None and (
            node.compensate_on_failure or turn.plan.partial or is_uncertain
        )
    step, operation = run.step(name) or run.add_step(name, StepState("settled")), run.operations.get(name)
    cannot_undo = may_have_acted and not node.undoes_unknown
    if operation is None and cause is None and (resolved := _resolved_by_hand(turn, node, step)):
        turn.note("late answer", name, 0, "", envelope.type)
        resolved.was_answered_late = True
        if not resolved.compensation_round:
            resolved.answer, resolved.event_identity = stored, item.event_identity
            resolved.event_transaction_id = item.event_transaction_id
            run.todo += run.blocked
    elif operation is None:
        turn.note("late answer", name, step.items, "", envelope.type, cause.message if cause else "")
        outcomes.record(node, item, how, answer, may_have_acted)
        add_item(turn, name, step, item)
        _undo_late(turn, name, step)
    elif cause and (cannot_undo or turn.goes_only_forward(node) or _awaits_mending(turn, event)):
        turn.note(how, name, step.items, "", envelope.type, cause.message)
        doubt = " It may have had an effect that cannot be undone blindly." if cannot_undo else ""
        outcomes.get_stuck(turn, operation, cause.message + doubt)
    else:
        add_item(turn, name, step, item)
        outcomes.end(turn, operation, how, answer, cause, may_have_acted)


def _awaits_mending(turn: Turn, event: Event) -> bool:
    """The awaited event can still come, from a replay of the handler's dead letter."""
    return isinstance(event, Errored) and INACCESSIBLE in event.kinds and turn.run.phase not in ROLLBACK


def _resolved_by_hand(turn: Turn, node: Node, step: StepState) -> Item | None:
    """A person said that the event had happened. When it comes after all, there is still only one to undo."""
    item = turn.run.item(node.name, 0) if step.items else None
    if item is None or item.outcome != "succeeded" or item.event_identity or item.was_answered_late:
        return None
    # A participant undoes its own event by its TransactionId, which a compensation that was sent without it lacked.
    return item if node.key_field or (item.undo == "needed" and not item.compensation_round) else None


def _undo_late(turn: Turn, name: str, step: StepState) -> None:
    run = turn.run
    # A settled step of a run that is rolling back has its turn still to come.
    if step.phase == "undone" or (step.phase == "settled" and run.phase not in ROLLBACK):
        step.phase, step.cursor = "undoing", step.items - 1
        run.active.append(name)
    run.todo += [name, *run.blocked]


def _waiting_for(plan: Plan, type_name: str, event: Event) -> list[Node]:
    """An exception concerns the waits for whatever its handler might have returned."""
    if type_name in STANDS_IN and isinstance(event, Errored | Failed):
        return [node for answer in event.answers for node in plan.waits.get(answer, ()) if answer not in node.failures]
    return plan.waits.get(type_name, [])


def _was_given_up(turn: Turn, node: Node) -> bool:
    run, step = turn.run, turn.run.step(node.name) or StepState()
    # Its event is taken to be undone, or because another compensation waits to be given it.
    is_wanted = bool(node.compensate or run.blocked) and step.items < limits.HELD_EVENTS
    return is_wanted and (run.phase in ROLLBACK or step.cause is not None)


def _taker(turn: Turn, type_name: str, event: Event) -> Node | None:
    run, nodes = turn.run, _waiting_for(turn.plan, type_name, event)
    for node in nodes:
        if node.name in run.operations and _matches(turn, node, type_name, event):
            return node
    # A later wait may want it.
    if run.phase not in ROLLBACK and not run.ended and any(run.step(node.name) is None for node in nodes):
        return None
    given_up = [node for node in nodes if _was_given_up(turn, node) and _matches(turn, node, type_name, event)]
    return min(given_up, key=lambda node: (run.step(node.name) or StepState()).items, default=None)


def _matches(turn: Turn, node: Node, type_name: str, event: Event) -> bool:
    if node.key_field and type_name not in STANDS_IN and not correlation.is_claimed(turn.run, node, event):
        return False
    if node.match is None or any(p.source == "event" and type_name not in p.classes for p in node.match.params):
        return True
    try:
        return bool(call(turn, node.match, node.name, event))
    except Unsupplied:
        # What it would be compared with never happened, so it cannot be this run's.
        return False


def _read(turn: Turn, mail: Mail) -> Event:
    event, mail.decoded, type_name = mail.decoded, None, mail.envelope.type
    nodes = turn.plan.waits.get(type_name)
    if event is not None:
        return event
    try:
        return decode(nodes[0].answers[type_name] if nodes else ANSWERS[type_name], mail.envelope.payload())
    except BadInput as error:
        raise Faulted(
            nodes[0].name if nodes else "", f"This deploy cannot read an event that the run holds. {error}"
        ) from None
