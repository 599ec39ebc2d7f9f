"""A run's one wake time, and what is due when it comes."""

from sagabus.engine import claims, correlation, locks, outcomes, sending
from sagabus.engine.operation import Operation
from sagabus.engine.run import AT_PIVOT, ROLLBACK, RunState
from sagabus.engine.turn import Turn, cause_of


def wake_time(run: RunState) -> int:
    """0 if only an input can move it."""
    if run.paused:
        return 0
    if run.phase == "scheduled":
        return run.started
    if run.fault:
        return min(run.fault.due, run.deadline) if deadline_frees(run) else run.fault.due
    if is_over(run):
        return 0 if run.is_kept_for_parent else run.expires
    wake = 0 if run.phase in ROLLBACK else run.deadline
    for operation in run.operations.values():
        if operation.due and (not wake or operation.due < wake):
            wake = operation.due
        if operation.expires and (not wake or operation.expires < wake):
            wake = operation.expires
    return wake


def timeout_time(run: RunState) -> int:
    """When a silence first decides something, by a timeout or the deadline; 0 if it never does."""
    times = [each.expires for each in run.operations.values() if each.expires and each.kind != "sleep"]
    return min([*times, run.deadline] if run.deadline and run.phase not in ROLLBACK else times, default=0)


def is_over(run: RunState) -> bool:
    """Nothing is left but to expire."""
    return run.phase == "early" or bool(run.ended and not run.active and not run.fault)


def deadline_frees(run: RunState) -> bool:
    """A step that cannot begin is no obstacle to a rollback."""
    cannot_begin = run.fault is not None and run.fault.during == "begin"
    return cannot_begin and bool(run.deadline) and not run.paused and run.phase not in ROLLBACK


def is_too_late_for_pivot(turn: Turn) -> bool:
    """A declined pivot has no answer on its way, so the clock alone says whether the deadline has passed."""
    return turn.run.phase in AT_PIVOT and 0 < turn.run.deadline <= turn.now and turn.is_pivot_declined()


def pass_deadline(turn: Turn) -> None:
    turn.run.deadline = 0
    turn.roll_back(cause_of("deadline", "", "The saga's deadline has passed."))


def fire(turn: Turn, until: int) -> None:
    run = turn.run
    if run.phase not in ROLLBACK and (0 < run.deadline <= until or is_too_late_for_pivot(turn)):
        pass_deadline(turn)
    for operation in list(run.operations.values()):
        if 0 < operation.expires <= until:
            outcomes.time_out(turn, operation)
        elif 0 < operation.due <= until:
            if not operation.is_between_attempts:
                _overdue(turn, operation)
            elif not outcomes.is_moot(turn, operation):
                sending.retry(turn, operation)


def _overdue(turn: Turn, operation: Operation) -> None:
    if not operation.silences:
        turn.note("overdue", operation.step, operation.index)
    operation.silences += 1
    operation.due = 0
    if operation.state == "waiting" and (claim := claims.awaited(turn.run, operation.step)) and claim.state == "asked":
        locks.ask(turn, operation, claim) if claim.lock else correlation.ask(turn, operation.step)
    elif operation.state == "sent" and (node := turn.node_of(operation)).resend:
        turn.effects.tally.counts["resends", turn.plan.name, node.name] += 1
        sending.transmit(turn, operation, turn.run.item(operation.step, operation.index))
