"""An error or a failure has come for a command or compensation: whether to try again, or to let it end."""

from typing import Final

from sagabus.engine import outcomes, sending
from sagabus.engine.operation import Operation
from sagabus.engine.parts import Item, Stored
from sagabus.engine.run import ROLLBACK
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn, cause_of
from sagabus.errors import is_interrupt
from sagabus.plan.nodes import Node
from sagabus.wire.builtin import EXPIRED, INACCESSIBLE, NO_HANDLER, Errored, Later, describe
from sagabus.wire.messages import Event

_UNKNOWN: Final = (
    " (Nobody knows whether it happened, and it cannot be undone blindly, so it is asked again until it answers.)"
)


def erred(turn: Turn, operation: Operation, node: Node, error: Errored, answer: Stored) -> None:
    if error.message == EXPIRED and 0 < operation.expires <= turn.now:
        return  # its timer is due, and says whether that was the step's timeout or the deadline
    if error.kinds == [NO_HANDLER]:
        # A deploy that is on its way will mend it, so it spends no retry and rolls nothing back.
        await_deploy(turn, operation, error.message)
        operation.back_off(turn.now + min(turn.plan.overdue_after, SLOW_RETRY))
        operation.retries -= 1
        return
    delay, is_command = _delay(turn, operation, node, error), operation.kind == "command"
    operation.has_erred = True
    if is_command and node.undoes_unknown and not turn.goes_only_forward(node):
        if (delay is None and INACCESSIBLE not in error.kinds) or turn.run.phase in ROLLBACK:
            return outcomes.end(turn, operation, "unknown", None, cause_of("error", node.name, error.message, answer))
    is_blind = delay is None and is_command and not node.undoes_unknown
    outcomes.back_off(
        turn, operation, delay, answer.type, error.message[:700] + _UNKNOWN if is_blind else error.message
    )


def failed(
    turn: Turn, operation: Operation, item: Item, failure: Event, answer: Stored, is_uncertain: bool, is_handled: bool
) -> None:
    """`is_handled`: it is a reaction's command, and another reaction has taken up the failure."""
    run, name, index, node = turn.run, operation.step, operation.index, turn.node(operation.step, item)
    delay, why = _delay(turn, operation, node, failure), describe_failure(failure, answer.text)
    if operation.kind == "command":
        item.answer = answer
        cause = cause_of("failure", node.name, why, answer)
        # An earlier attempt, which erred or crashed, may have had the effect that this one denies.
        may_have_acted = is_uncertain or operation.has_erred or node.compensate_on_failure
        if not is_handled and (run.phase in ROLLBACK or (delay is None and not turn.goes_only_forward(node))):
            return outcomes.end(turn, operation, "failed", answer, cause, may_have_acted or turn.plan.partial)
        # Its step goes on, so no rollback will undo this try.
        compensation = sending.build_compensation(turn, node, item) if may_have_acted else None
        if is_handled:
            outcomes.end(turn, operation, "handled", answer, cause, may_have_acted=False)
            if compensation:
                sending.open_compensation(turn, name, index, item, compensation)
            return
        if compensation:
            turn.note("retrying", name, index, item.round, answer.type, why)
            item.outcome = "failed"
            del run.operations[operation.id]
            run.begun(name).open -= 1
            operation.suspend(SLOW_RETRY if delay is None else delay)
            sending.open_compensation(turn, name, index, item, compensation).suspended = operation
            return
    sending.next_round(turn, operation, item, turn.now)
    outcomes.back_off(turn, operation, delay, answer.type, why)


def put_off(turn: Turn, operation: Operation, later: Later) -> None:
    operation.put_off(turn.now + later.milliseconds, later.may_have_acted)
    turn.note("put off", operation.step, operation.index, detail=f"For {later.milliseconds / 1000:g} s.")
    turn.run.todo.append(operation.step)


def await_deploy(turn: Turn, operation: Operation, why: str) -> None:
    operation.awaits_deploy = operation.awaits_deploy or not operation.stuck
    outcomes.get_stuck(turn, operation, why)


def describe_failure(failure: Event, text: str) -> str:
    reason = getattr(failure, "reason", None)
    return f"{type(failure).__name__}: {reason[:900] if isinstance(reason, str) and reason else text[:200]}"


def _delay(turn: Turn, operation: Operation, node: Node, trouble: Event) -> int | None:
    """Until the next retry; None if there is to be none."""
    policy = node.compensation_retry if operation.kind == "compensation" else node.retry
    if operation.awaits_deploy:
        operation.stuck, operation.awaits_deploy = "", False
    try:
        if operation.stuck or not policy.covers(trouble):
            return None
    except BaseException as error:
        if is_interrupt(error):
            raise
        raise Faulted(node.name, f"The retry policy's `when` raised {describe(error)}", error) from None
    delay = policy.delay(operation.retries, turn.now - operation.since, operation.id)
    return None if delay is None or 0 < operation.expires <= turn.now + delay else delay
