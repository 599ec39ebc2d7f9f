"""What a failure, an error or the success of a compensation means for an open transaction."""

from sagabus.engine import outbox
from sagabus.engine import transactions as tx
from sagabus.engine.state import Item, Pending
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn, cause_of
from sagabus.plan.nodes import Node
from sagabus.plan.retry import Retry
from sagabus.wire.builtin import NO_HANDLER, Errored, describe
from sagabus.wire.messages import Event, spec_of

_UNKNOWN = (
    " (Nobody knows whether it happened, and it cannot be undone blindly, so it is asked again until it answers or is "
    "resolved. To say no, return a Failure or raise Fail.)"
)


def undone(turn: Turn, id: str, pending: Pending, item: Item, type_name: str) -> None:
    item.effect = False
    turn.note("undone", pending.step, pending.index, f"u{item.undo_round}", type_name)
    if pending.resume is None:
        tx.close(turn, id, pending)
    else:
        _resume_command(turn, id, pending, item, pending.resume)


def erred(turn: Turn, id: str, pending: Pending, item: Item, error: Errored, text: str) -> None:
    node = turn.node(pending.step, item)
    if error.kinds == [NO_HANDLER]:
        # A deploy that is on its way will mend it, so it spends no retry and rolls nothing back.
        tx.await_deploy(turn, pending, item, error.message)
        pending.resting, pending.silences = True, 0
        pending.due = turn.now + min(turn.plan.overdue_after, SLOW_RETRY)
        pending.retries -= 1
        return
    delay = _delay(turn, id, pending, node, error)
    pending.erred = True
    if pending.kind == "command" and node.undoes_unknown and not turn.goes_only_forward(node):
        if delay is None or turn.run.rollback:
            cause = cause_of("error", node.name, error.message, "sagabus.error", text)
            return tx.fail(turn, id, pending, "unknown", cause, undo=True)
    blind = delay is None and pending.kind == "command" and not node.undoes_unknown
    tx.rest(turn, pending, item, delay, "sagabus.error", error.message[:700] + _UNKNOWN if blind else error.message)


def failed(
    turn: Turn, id: str, pending: Pending, item: Item, failure: Event, text: str, uncertain: bool, handled: bool
) -> None:
    """`handled`: it is a reaction's command, and another reaction has taken up the failure."""
    node, type_name = turn.node(pending.step, item), spec_of(type(failure)).type
    delay = _delay(turn, id, pending, node, failure)
    why = describe_failure(failure, text)
    if pending.kind == "compensation":
        tx.next_round(turn, id, pending, item)
        return tx.rest(turn, pending, item, delay, type_name, why)
    # An earlier attempt, which erred or crashed, may have had the effect that this one denies.
    may_have_acted = uncertain or pending.erred or node.compensate_on_failure
    again = not turn.run.rollback and not handled and (delay is not None or turn.goes_only_forward(node))
    item.answer_type, item.answer, item._answer = type_name, text, failure
    if may_have_acted and (again or handled) and (compensation := tx.build_compensation(turn, node, item)):
        del turn.run.pending[id]
        turn.note("retrying" if again else "failed", pending.step, pending.index, item.round, type_name, why)
        item.outcome, item.effect = "failed", True
        undoing = tx.open_compensation(turn, pending.step, pending.index, item, compensation)
        undoing.resume = (
            [SLOW_RETRY if delay is None else delay, pending.retries, pending.since, pending.expires] if again else None
        )
    elif again:
        tx.next_round(turn, id, pending, item)
        tx.rest(turn, pending, item, delay, type_name, why)
    elif handled:
        tx.close(turn, id, pending)
        item.outcome = "failed"
        turn.note("failed", pending.step, pending.index, item.round, type_name, why)
    else:
        cause = cause_of("failure", node.name, why, type_name, text)
        tx.fail(turn, id, pending, "failed", cause, undo=may_have_acted or turn.plan.partial)


def describe_failure(failure: Event, text: str) -> str:
    reason = getattr(failure, "reason", None)
    return f"{type(failure).__name__}: {reason[:900] if isinstance(reason, str) and reason else text[:200]}"


def _delay(turn: Turn, id: str, pending: Pending, node: Node, trouble: Event) -> int | None:
    policy: Retry = node.compensation_retry if pending.kind == "compensation" else node.retry
    if pending.awaits_deploy:
        pending.stuck, pending.awaits_deploy = "", False
    try:
        if pending.stuck or not policy.covers(trouble):
            return None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Faulted(node.name, f"The retry policy's `when` raised {describe(error)}", error) from None
    delay = policy.delay(pending.retries, turn.now - pending.since, id)
    return None if delay is None or 0 < pending.expires <= turn.now + delay else delay


def _resume_command(turn: Turn, id: str, undoing: Pending, item: Item, resume: list[int]) -> None:
    pending = Pending()
    pending.step, pending.index, pending.attempt, pending.resting = undoing.step, undoing.index, 0, True
    delay, pending.retries, pending.since, pending.expires = resume
    pending.due = turn.now + delay
    item.outcome = ""
    item.round += 1
    del turn.run.pending[id]
    turn.run.pending[outbox.command_id(turn, pending.step, pending.index, item)] = pending
    turn.run.todo.append(pending.step)
