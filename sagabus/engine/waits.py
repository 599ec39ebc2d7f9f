"""Steps that send nothing: sleeps, and waits for another's event."""

from sagabus.engine import mailbox
from sagabus.engine import transactions as tx
from sagabus.engine.answers import describe_failure
from sagabus.engine.calls import call
from sagabus.engine.state import HELD, SEEN, Cause, Item, Pending, Step
from sagabus.engine.turn import Faulted, Turn, Unsupplied, cause_of
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.plan.nodes import Node, Plan
from sagabus.wire import headers as h
from sagabus.wire.builtin import ANSWERS, STANDS_IN, Errored, Failed, clip
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Event


def begin(turn: Turn, node: Node, step: Step) -> None:
    pending = turn.run.pending[node.name] = Pending()
    pending.kind, pending.step, pending.since = "sleep" if node.kind == "sleep" else "wait", node.name, turn.now
    if step.timeout:
        pending.expires = turn.now + step.timeout
    elif node.name != turn.plan.until:
        pending.due = turn.now + turn.plan.overdue_after
    step.open = 1
    turn.note("began", node.name)
    if turn.run.held:
        turn.run.todo.append(HELD)


def time_out(turn: Turn, id: str, pending: Pending) -> None:
    node = turn.plan.nodes[pending.step]
    if pending.kind == "sleep":
        tx.close(turn, id, pending)
        return turn.note("succeeded", node.name)
    why = f"No event within {(pending.expires - pending.since) / 1000:g} s."
    pending.expires = 0
    if pending.stuck or turn.goes_only_forward(node):
        return _get_stuck(turn, pending, why)
    turn.note("failed", node.name, 0, "", "", why)
    give_up(turn, node, pending, cause_of("timeout", node.name, why))


def give_up(turn: Turn, node: Node, pending: Pending, cause: Cause) -> None:
    turn.run.watching = turn.run.watching or node.compensate is not None
    if turn.run.held and turn.run.watching:
        turn.run.todo.append(HELD)
    tx.fail_step(turn, node, tx.close(turn, node.name, pending), cause)


def waiting_for(plan: Plan, type_name: str, event: Event) -> list[Node]:
    """An exception concerns the waits for whatever its handler might have returned."""
    if isinstance(event, Errored | Failed):
        return [node for answer in event.answers for node in plan.waits.get(answer, ()) if answer not in node.failures]
    return plan.waits.get(type_name, [])


def may_want(turn: Turn, type_name: str, event: Event) -> bool:
    """A wait that has had its event wants another only to undo that too."""
    nodes = waiting_for(turn.plan, type_name, event)
    return any(node.compensate or (turn.run.step(node.name) or Step()).outcome != "succeeded" for node in nodes)


def claim(turn: Turn, only: str) -> None:
    """Give each held event, or only the one of that number, to the wait that it belongs to, if there is one yet."""
    run, held = turn.run, turn.run.held or {}
    for number in [only] if only else list(held):
        if number in held:
            _claim(turn, int(number), held[number])
    # Checked last, so that events which nothing wants cannot keep out the one that is awaited.
    if only in held and len(held) > limits.HELD_EVENTS:
        envelope = mailbox.read(run, int(only))
        turn.effects.dead.append((envelope, mailbox.full("is not at a step that waits for them", limits.HELD_EVENTS)))
        mailbox.remove(run, int(only))
        if envelope.type not in turn.plan.reactions:
            run.drop(SEEN + envelope.identity())


def _claim(turn: Turn, number: int, type_name: str) -> None:
    if type_name not in STANDS_IN and not any(_may_claim(turn, node) for node in turn.plan.waits.get(type_name, ())):
        return
    envelope = mailbox.read(turn.run, number)
    try:
        event = _read(turn, envelope)
        node = _claimant(turn, type_name, event)
    except Faulted as fault:
        fault.during, fault.mail = "event", number
        raise
    if node:
        mailbox.remove(turn.run, number)
        take(turn, node, envelope, event)


def take(turn: Turn, node: Node, envelope: Envelope, event: Event) -> None:
    run, text = turn.run, envelope.payload().decode()
    item = Item()
    item.identity, item.transaction_id = envelope.identity(), clip(envelope.text(h.TRANSACTION_ID))
    if isinstance(event, Errored):
        item.outcome, item.effect, item.sent = "unknown", not node.read_only, envelope.timestamp
    else:
        item.answer_type, item.answer, item._answer = envelope.type, text, event
        item.outcome = "failed" if envelope.type in node.failures or isinstance(event, Failed) else "succeeded"
        undone_anyway = (
            node.compensate_on_failure or turn.plan.partial or envelope.headers.get(h.OUTCOME) == h.UNCERTAIN
        )
        item.effect = node.compensate is not None and (item.outcome == "succeeded" or undone_anyway)
    why = (
        ""
        if item.outcome == "succeeded"
        else event.message
        if isinstance(event, Errored)
        else describe_failure(event, text)
    )
    step = run.step(node.name)
    if step is None:
        step = run.add_step(node.name)
        step.phase = "settled"
    pending = run.pending.get(node.name)
    cannot_undo = item.effect and item.outcome != "succeeded" and not node.undoes_unknown
    if pending and item.outcome != "succeeded" and (cannot_undo or turn.goes_only_forward(node)):
        turn.note(item.outcome, node.name, step.items, "", envelope.type, clip(why))
        return _get_stuck(
            turn, pending, why + " It may have had an effect that cannot be undone blindly." * cannot_undo
        )
    turn.note(item.outcome if pending else "late answer", node.name, step.items, "", envelope.type, clip(why))
    add(turn, node, step, item)
    if pending is None:
        _undo_late(turn, node, step)
    elif item.outcome == "succeeded":
        succeed(turn, node, pending)
    else:
        give_up(
            turn,
            node,
            pending,
            cause_of("error" if item.outcome == "unknown" else "failure", node.name, why, envelope.type, text),
        )


def add(turn: Turn, node: Node, step: Step, item: Item) -> None:
    turn.run.add_item(node.name, step.items, item)
    step.items += 1
    if step.phase == "forward":
        step.cursor = step.items


def succeed(turn: Turn, node: Node, pending: Pending) -> None:
    tx.close(turn, node.name, pending)
    if node.pivot:
        tx.pass_pivot(turn)


def _undo_late(turn: Turn, node: Node, step: Step) -> None:
    run = turn.run
    # A settled step of a run that is rolling back has its turn still to come.
    if step.phase == "undone" or (step.phase == "settled" and not run.rollback):
        step.phase, step.cursor = "undoing", step.items - 1
        run.active.append(node.name)
    run.todo += [node.name, *(run.blocked or ())]


def _may_claim(turn: Turn, node: Node) -> bool:
    return node.name in turn.run.pending or _was_given_up(turn, node)


def _was_given_up(turn: Turn, node: Node) -> bool:
    step = turn.run.step(node.name)
    given_up = turn.run.rollback or (step and step.cause)
    # Its event is taken to be undone, or because another compensation waits to be given it.
    return bool(
        (node.compensate or turn.run.blocked) and given_up and (step is None or step.items < limits.HELD_EVENTS)
    )


def _claimant(turn: Turn, type_name: str, event: Event) -> Node | None:
    run, nodes = turn.run, waiting_for(turn.plan, type_name, event)
    for node in nodes:
        if node.name in run.pending and _matches(turn, node, type_name, event):
            return node
    # A later wait may want it.
    if not run.rollback and not run.ending and any(run.step(node.name) is None for node in nodes):
        return None
    given_up = [node for node in nodes if _was_given_up(turn, node) and _matches(turn, node, type_name, event)]
    return min(given_up, key=lambda node: (run.step(node.name) or Step()).items, default=None)


def _matches(turn: Turn, node: Node, type_name: str, event: Event) -> bool:
    if node.match is None or any(p.source == "event" and type_name not in p.classes for p in node.match.params):
        return True
    try:
        return bool(call(turn, node.match, node.name, event))
    except Unsupplied:
        # What it would be compared with never happened, so it cannot be this run's.
        return False


def _read(turn: Turn, envelope: Envelope) -> Event:
    nodes = turn.plan.waits.get(envelope.type)
    try:
        return decode(nodes[0].answers[envelope.type] if nodes else ANSWERS[envelope.type], envelope.payload())
    except BadInput as error:
        raise Faulted(
            nodes[0].name if nodes else "", f"This deploy cannot read an event that the run holds. {error}"
        ) from None


def _get_stuck(turn: Turn, pending: Pending, why: str) -> None:
    pending.stuck, pending.due = clip(f'Step "{pending.step}": {why}'), 0
    turn.troubled = True
