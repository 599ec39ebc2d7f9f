"""How an operation ends, and what follows for its item, its step and the run.

An answer, an event, a timer, a rollback and a person can each end one. All of them call `end`.
"""

from typing import Final, Literal

from sagabus.engine import claims, sending
from sagabus.engine.operation import Operation
from sagabus.engine.parts import NOTHING, Item, ItemOutcome, StepState, Stored
from sagabus.engine.run import AT_PIVOT
from sagabus.engine.turn import SLOW_RETRY, Turn, cause_of
from sagabus.plan.nodes import Node
from sagabus.wire.builtin import Cause, clip

End = Literal["succeeded", "failed", "unknown", "overruled", "handled", "dropped"]
""""handled": a reaction's command failed, and another reaction has taken that up. "dropped": nobody needs the wait."""

_MOOT: Final = "Not sent again: the run is rolling back, or another item of this step has failed."


def end(
    turn: Turn,
    operation: Operation,
    how: End,
    answer: Stored | None = None,
    cause: Cause | None = None,
    may_have_acted: bool = True,
) -> None:
    """What may have acted is compensated, if its step fails or the run rolls back. Each failure has a `cause`."""
    run, name, index = turn.run, operation.step, operation.index
    step, item = run.begun(name), run.find_item(name, index)  # a wait that ends without an event has no item
    node = turn.plan.nodes[item.reaction if item and item.reaction else name]
    if cause and node.kind == "wait":
        run.expects_late_events = run.expects_late_events or node.compensate is not None
        if run.expects_late_events:
            turn.offer_held_events()
    del run.operations[operation.id]
    step.open -= 1
    run.todo.append(name)
    if operation.kind == "lock":
        claims.withdraw(turn, name)
    if how == "dropped":
        return
    if item and operation.kind == "compensation":
        return _undone(turn, operation, step, item, answer or NOTHING)

    if item:
        record(node, item, "failed" if how == "handled" else how, answer, may_have_acted)
        if how in ("unknown", "overruled"):
            item.sent = item.sent or operation.first_sent or operation.sent or operation.since
    round = item.round if item and operation.kind == "command" else ""
    if cause is None:
        turn.note(how, name, index, round, answer.type if answer else "")
        if item and item.is_child and name not in run.children:
            run.children += (name,)
        if node.pivot and run.phase in AT_PIVOT:
            _pass_pivot(turn)
        return
    said = answer or cause.payload
    turn.note("unknown" if how == "unknown" else "failed", name, index, round, said.type if said else "", cause.message)
    if how != "handled":
        _fail_step(turn, node, step, index, cause)


def record(node: Node, item: Item, outcome: ItemOutcome, answer: Stored | None, may_have_acted: bool) -> None:
    item.outcome, item.answer = outcome, answer or item.answer
    item.undo = "needed" if may_have_acted and (node.compensate or item.is_child) else "not needed"


def time_out(turn: Turn, operation: Operation) -> None:
    """A step's `timeout` has passed, or its sleep is over. `sending.time_limit` says when that is."""
    if operation.kind == "sleep":
        return end(turn, operation, "succeeded")
    node, is_waiting = turn.node_of(operation), operation.state == "waiting"
    lacking = {"wait": "No event", "lock": f'Lock "{node.lock}" was not free'}.get(operation.kind, "No outcome")
    why = f"{lacking} within {(operation.expires - operation.since) / 1000:g} s."
    if turn.goes_only_forward(node) or (operation.kind == "wait" and operation.stuck) or is_retaking(turn, operation):
        operation.expires = 0
        return get_stuck(turn, operation, why) if is_waiting else back_off(turn, operation, None, "", why)
    give_up(turn, operation, cause_of("timeout", node.name, why))


def give_up(turn: Turn, operation: Operation, cause: Cause) -> None:
    """Stop waiting. A command may have happened, unless nothing was sent since it last failed."""
    is_open = operation.may_have_happened
    end(turn, operation, "unknown" if is_open else "failed", None, cause, is_open or turn.plan.partial)


def is_moot(turn: Turn, operation: Operation) -> bool:
    """Its step has stopped, and nothing is learnt by trying the command again: it failed, or can be undone blindly."""
    if operation.kind != "command" or not turn.is_stopped(turn.run.begun(operation.step)):
        return False
    return operation.state == "unsent" or turn.node_of(operation).undoes_unknown


def is_retaking(turn: Turn, operation: Operation) -> bool:
    """It is a lock that the run has had before, and needs again for its compensations."""
    return operation.kind == "lock" and turn.run.begun(operation.step).outcome == "succeeded"


def wind_down(turn: Turn, name: str) -> None:
    """End what a stopped step has no reason to wait for. A command that is under way is left to answer or time out."""
    for operation in [each for each in turn.run.operations.values() if each.step == name]:
        if operation.state == "waiting":
            # A wait that is stuck on an error has something for a person to look into.
            is_queued = any(claim.state == "queued" for claim in claims.of_step(turn.run, name))
            if (operation.kind == "lock" or is_queued or not operation.stuck) and not is_retaking(turn, operation):
                end(turn, operation, "dropped")
        elif operation.kind == "command":
            node = turn.node_of(operation)
            is_cancellable = turn.run.item(name, operation.index).is_child and not node.compensate
            if is_cancellable or (operation.is_between_attempts and is_moot(turn, operation)):
                give_up(turn, operation, cause_of("cancelled", node.name, _MOOT))


def back_off(turn: Turn, operation: Operation, delay: int | None, type_name: str, why: str) -> None:
    """The operation does not end, and is tried again after `delay`. With none left it is stuck, and tried slowly."""
    operation.back_off(turn.now + (SLOW_RETRY if delay is None else delay))
    if delay is None:
        get_stuck(turn, operation, why)
    turn.note("retrying", operation.step, operation.index, "", type_name, why)


def get_stuck(turn: Turn, operation: Operation, why: str) -> None:
    what = "The compensation of" if operation.kind == "compensation" else "Step"
    node = turn.node_of(operation)
    item = f", item {operation.index}" if node.fan_out and node.kind != "reaction" else ""
    operation.stuck, turn.has_got_stuck = clip(f'{what} "{node.name}"{item}: {why}'), True
    if operation.kind == "wait":  # a lock goes on asking
        operation.due = 0


def _undone(turn: Turn, compensation: Operation, step: StepState, item: Item, answer: Stored) -> None:
    item.undo, item.compensation_answer = "not needed", answer
    turn.note("undone", compensation.step, compensation.index, f"u{item.compensation_round}", answer.type)
    if command := compensation.suspended:
        item.outcome = "open"
        step.open += 1
        sending.next_round(turn, command, item, turn.now + command.backoff)


def _pass_pivot(turn: Turn) -> None:
    if cause := turn.run.pending_cause:
        turn.note("refused", detail=f"The pivot has succeeded, so the run goes on. Too late: {cause.message}")
    turn.run.pass_pivot()


def _fail_step(turn: Turn, node: Node, step: StepState, index: int, cause: Cause) -> None:
    run, pending_cause = turn.run, turn.run.pending_cause
    if step.cause is None:
        step.cause, step.failed_item = cause, index
    if node.pivot and run.phase in AT_PIVOT:
        run.leave_pivot()
    if not node.fallbacks and not turn.plan.partial:
        turn.roll_back(cause)
    elif pending_cause:
        turn.roll_back(pending_cause)
