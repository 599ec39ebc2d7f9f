"""A run's one wake time, and what is done when it comes."""

from sagabus.engine import transactions as tx
from sagabus.engine import waits
from sagabus.engine.state import Pending, Run
from sagabus.engine.turn import Turn, cause_of


def wake_time(run: Run) -> int:
    """0 if only an input can move it."""
    if run.paused:
        return 0
    if run.fault:
        return min(run.fault.due, run.deadline) if deadline_frees(run) else run.fault.due
    if is_over(run):
        return 0 if run.kept else run.expires
    wake = 0 if run.rollback else run.deadline
    for pending in run.pending.values():
        if pending.due and (not wake or pending.due < wake):
            wake = pending.due
        if pending.expires and (not wake or pending.expires < wake):
            wake = pending.expires
    return wake


def timeout_time(run: Run) -> int:
    """When a silence first decides something, by a timeout or the deadline; 0 if it never does."""
    times = [each.expires for each in run.pending.values() if each.expires and each.kind != "sleep"]
    return min([*times, run.deadline] if run.deadline and not run.rollback else times, default=0)


def is_over(run: Run) -> bool:
    """Nothing is left but to expire."""
    return not run.token or (bool(run.ending) and not run.active and not run.fault)


def deadline_frees(run: Run) -> bool:
    """A step that cannot begin is no obstacle to a rollback."""
    return bool(run.fault and run.fault.during == "begin" and run.deadline and not run.paused and not run.rollback)


def pass_deadline(turn: Turn) -> None:
    turn.run.deadline = 0
    turn.roll_back(cause_of("deadline", "", "The saga's deadline has passed."))


def fire(turn: Turn, until: int) -> None:
    run = turn.run
    if not run.rollback and not run.ending and (0 < run.deadline <= until or turn.is_too_late_for_pivot()):
        pass_deadline(turn)
    for id, pending in list(run.pending.items()):
        if 0 < pending.expires <= until:
            _time_out(turn, id, pending)
        elif pending.resting and pending.due <= until:
            if not is_moot(turn, pending):
                tx.retry(turn, id, pending)
        elif 0 < pending.due <= until:
            _silence(turn, id, pending)


def is_moot(turn: Turn, pending: Pending) -> bool:
    """Its step has been stopped, and the next look at that will close it without another try."""
    failed = turn.run.begun(pending.step).cause is not None and not turn.plan.partial
    if pending.kind != "command" or not (turn.run.rollback or failed):
        return False
    return not pending.attempt or turn.node(pending.step, turn.run.item(pending.step, pending.index)).undoes_unknown


def _time_out(turn: Turn, id: str, pending: Pending) -> None:
    if pending.kind in ("wait", "sleep"):
        return waits.time_out(turn, id, pending)
    item = turn.run.item(pending.step, pending.index)
    node = turn.node(pending.step, item)
    why = f"No outcome within {(pending.expires - pending.since) / 1000:g} s."
    if turn.goes_only_forward(node):
        pending.expires = 0
        tx.rest(turn, pending, item, None, "", why)
    else:
        tx.give_up(turn, id, pending, cause_of("timeout", node.name, why))


def _silence(turn: Turn, id: str, pending: Pending) -> None:
    if not pending.silences:
        turn.note("overdue", pending.step, pending.index)
    pending.silences += 1
    pending.due = 0
    if pending.kind != "wait":
        item = turn.run.item(pending.step, pending.index)
        if turn.node(pending.step, item).resend:
            turn.effects.counts["resends", turn.plan.name, item.reaction or pending.step] += 1
            tx.transmit(turn, id, pending, item)
