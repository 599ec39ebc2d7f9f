"""Opening, sending again and closing the transaction of one command or compensation."""

from typing import Literal

from sagabus.engine import outbox
from sagabus.engine.calls import call, written
from sagabus.engine.state import Cause, Item, Pending, Step
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn
from sagabus.plan.nodes import Node
from sagabus.wire.builtin import clip

# A step's open transactions are in the run's head, which is written at every event.
WINDOW = 128
_CROWDED = 1024
# Re-sends back off to this many times `overdue_after`: about an hour, by default.
_MOST_DOUBLINGS = 7

Compensation = tuple[str, str, str]
"""Its type, JSON and routing key."""


def has_room(turn: Turn, step: Step) -> bool:
    return not step.open or (step.open < WINDOW and len(turn.run.pending) < _CROWDED)


def open_command(turn: Turn, name: str, step: Step, index: int) -> None:
    run = turn.run
    item = run.item(name, index)
    pending = Pending()
    pending.step, pending.since = name, turn.now
    if index:
        pending.index = index
    if timeout := item.timeout or step.timeout:
        pending.expires = turn.now + timeout
    if run.deadline and turn.node(name, item).undoes_unknown:
        pending.expires = min(pending.expires or run.deadline, run.deadline)
    step.open += 1
    id = outbox.command_id(turn, name, index, item)
    run.pending[id] = pending
    turn.note("began", name, index, 1, item.type)
    transmit(turn, id, pending, item)


def build_compensation(turn: Turn, node: Node, item: Item) -> Compensation | None:
    if item.child and not node.compensate:
        return "sagabus.cancel", "{}", item.key
    if node.compensate is None or (command := call(turn, node.compensate, node.name, undoing=item)) is None:
        return None
    type_name, body, key = written(turn, command, node.compensations, node.compensate, node.name)
    # It follows its command down the same lane, so that it can never overtake it.
    if item.type.partition(".")[0] != type_name.partition(".")[0]:
        return type_name, body, key
    if key and key != (item.key or turn.run._process_id):
        raise Faulted(node.name, f"{node.compensate.name} names the key {key!r}, but must follow its command's key.")
    return type_name, body, item.key


def open_compensation(turn: Turn, name: str, index: int, item: Item, compensation: Compensation) -> Pending:
    item.undo_type, item.undo_body, item.undo_key = compensation
    item.undo_round += 1
    pending = Pending()
    pending.kind, pending.step, pending.index, pending.since = "compensation", name, index, turn.now
    id = outbox.compensation_id(turn, name, index, item)
    turn.run.pending[id] = pending
    turn.note("compensating", name, index, f"u{item.undo_round}", item.undo_type)
    turn.effects.counts["compensations", turn.plan.name, item.reaction or name] += 1
    transmit(turn, id, pending, item)
    return pending


def transmit(turn: Turn, id: str, pending: Pending, item: Item) -> None:
    pending.due = turn.now + (turn.plan.overdue_after << min(pending.silences, _MOST_DOUBLINGS))
    outbox.send(turn, id, pending, item)


def rest(turn: Turn, pending: Pending, item: Item, delay: int | None, type_name: str, why: str) -> None:
    """Try again after `delay`; without one, slowly, as something stuck."""
    pending.resting, pending.silences = True, 0
    pending.due = turn.now + (SLOW_RETRY if delay is None else delay)
    if delay is None:
        _get_stuck(turn, pending, item, why)
    turn.note("retrying", pending.step, pending.index, "", type_name, clip(why))


def await_deploy(turn: Turn, pending: Pending, item: Item, why: str) -> None:
    pending.awaits_deploy = pending.awaits_deploy or not pending.stuck
    _get_stuck(turn, pending, item, why)


def _get_stuck(turn: Turn, pending: Pending, item: Item, why: str) -> None:
    name = item.reaction or pending.step
    pending.stuck = clip(
        f'The compensation of "{name}": {why}' if pending.kind == "compensation" else f'Step "{name}": {why}'
    )
    turn.troubled = True


def next_round(turn: Turn, id: str, pending: Pending, item: Item) -> None:
    """A failure has closed this TransactionId for good, so the next try takes another."""
    del turn.run.pending[id]
    pending.attempt, pending.erred, pending.first_sent = 0, False, 0
    if pending.kind == "compensation":
        item.undo_round += 1
        turn.run.pending[outbox.compensation_id(turn, pending.step, pending.index, item)] = pending
    else:
        item.round += 1
        turn.run.pending[outbox.command_id(turn, pending.step, pending.index, item)] = pending


def retry(turn: Turn, id: str, pending: Pending) -> None:
    item = turn.run.item(pending.step, pending.index)
    if not pending.attempt:
        pending.sent = turn.now
    pending.attempt += 1
    pending.retries += 1
    pending.resting = False
    turn.effects.counts["retries", turn.plan.name, item.reaction or pending.step] += 1
    transmit(turn, id, pending, item)


def close(turn: Turn, id: str, pending: Pending) -> Step:
    run = turn.run
    del run.pending[id]
    step = run.begun(pending.step)
    step.open -= 1
    run.todo.append(pending.step)
    return step


def succeed(turn: Turn, id: str, pending: Pending, item: Item, node: Node) -> None:
    close(turn, id, pending)
    item.outcome = "succeeded"
    if node.compensate or item.child:
        item.effect = True
    if item.child and pending.step not in (turn.run.children or ()):
        turn.run.children = [*(turn.run.children or ()), pending.step]
    turn.note("succeeded", pending.step, pending.index, item.round, item.answer_type)
    if node.pivot:
        pass_pivot(turn)


def pass_pivot(turn: Turn) -> None:
    run = turn.run
    if run.wanted:
        turn.remark("refused", f"The pivot has succeeded, so the run goes on. Too late: {run.wanted['message']}")
    run.pivot, run.wanted, run.deadline = "passed", None, 0


def fail(
    turn: Turn, id: str, pending: Pending, outcome: Literal["failed", "unknown"], cause: Cause, undo: bool
) -> None:
    item = turn.run.item(pending.step, pending.index)
    step, node = close(turn, id, pending), turn.node(pending.step, item)
    item.outcome, item.effect = outcome, undo and bool(node.compensate or item.child)
    if outcome == "unknown":
        item.sent = pending.first_sent or pending.sent or pending.since
    turn.note(
        outcome, pending.step, pending.index, item.round, (cause["payload"] or {}).get("type", ""), cause["message"]
    )
    if step.cause is None:
        step.troubled_item = pending.index
    fail_step(turn, node, step, cause)


def fail_step(turn: Turn, node: Node, step: Step, cause: Cause) -> None:
    run = turn.run
    step.cause = step.cause or cause
    if node.pivot and run.pivot == "open":
        run.pivot = ""
    if not node.handlers and not turn.plan.partial:
        turn.roll_back(cause)
    elif run.wanted:
        turn.roll_back(run.wanted)


def give_up(turn: Turn, id: str, pending: Pending, cause: Cause) -> None:
    """Stop waiting for a command. Unless nothing was sent since it last failed, it may have happened."""
    sent = pending.attempt > 0
    fail(turn, id, pending, "unknown" if sent else "failed", cause, undo=sent or turn.plan.partial)
