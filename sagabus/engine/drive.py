"""The loop that does everything a run is ready for, and shows the run as stuck when something is."""

import orjson

from sagabus.engine import ending, events, forward, locks, mailbox, reactions, records, rollback, timers, view, waits
from sagabus.engine.calls import AT_ONCE, duration, start_message
from sagabus.engine.parts import START
from sagabus.engine.run import ROLLBACK, UNDOING, Fault, Offer
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn
from sagabus.errors import BadInput


def drive(turn: Turn) -> None:
    run = turn.run
    todo = run.todo
    try:
        while not run.fault and run.phase != "scheduled":
            turn.during, turn.mail = "begin", 0
            if run.pending_cause:
                turn.roll_back(run.pending_cause)  # if the pivot has been declined since
            if todo and not run.paused:
                if isinstance(task := todo[0], str):
                    _advance(turn, task)
                elif isinstance(task, Offer):
                    waits.offer(turn, task.number)
                elif run.phase not in ROLLBACK:
                    _begin_run(turn)
                del todo[0]
            elif run.mailbox.first < run.mailbox.end:
                _apply_queued(turn)
            elif run.active or run.paused or run.ended:
                break
            else:
                _conclude(turn)
    except Faulted as faulted:
        record_fault(turn, faulted)
    if turn.has_got_stuck or run.stuck:
        _show_stuck(turn)
    if run.parent and run.phase == "past pivot":
        ending.answer_cancels(turn, run.parent)


def record_fault(turn: Turn, faulted: Faulted) -> None:
    reason = f'Step "{faulted.step}": {faulted.reason}' if faulted.step else faulted.reason
    turn.run.fault = Fault(turn.during, faulted.step, reason, turn.mail, turn.now + SLOW_RETRY)
    turn.has_got_stuck, turn.error = True, faulted.error


def _show_stuck(turn: Turn) -> None:
    run = turn.run
    troubles = [(run.fault.step, run.fault.reason)] if run.fault else list(run.blocked.items())
    stuck = ((view.step_name(run, each), each.stuck) for each in run.operations.values() if each.stuck)
    step, reason = troubles[0] if troubles else next(stuck, ("", ""))
    if reason and not run.stuck:
        turn.note("stuck", step, detail=reason)
        turn.effects.stuck.append((run.process_id, reason, turn.error))
        body = {"saga": turn.plan.name, "version": run.version, "step": step, "reason": reason}
        records.announce(turn, "sagabus.stuck", orjson.dumps(body).decode(), repeatable=True)
    run.stuck = reason


def _advance(turn: Turn, name: str) -> None:
    run = turn.run
    step = run.step(name)
    if step is None and run.phase not in ROLLBACK:
        node = turn.plan.nodes[name]
        if not run.ended and forward.holds(run, node.after):
            forward.begin(turn, node)
    elif step is not None and step.phase == "forward":
        forward.advance(turn, name, step)
    else:
        turn.during = "undo"
        if step is not None and step.phase == "undoing":
            rollback.advance(turn, name, step)
        elif run.phase in UNDOING and (step is None or step.phase == "settled"):
            rollback.reach(turn, name, step)


def _begin_run(turn: Turn) -> None:
    run, deadline = turn.run, duration(turn, turn.plan.deadline, START)
    reactions.add(turn, reactions.prepare(turn, start_message(turn), run.item(START, 0).command) or [])
    run.deadline = deadline and run.started + deadline
    # One that had passed at the start must not let the first step begin, which may be the pivot.
    if deadline == AT_ONCE:
        timers.pass_deadline(turn)


def _apply_queued(turn: Turn) -> None:
    turn.during, turn.mail = "event", turn.run.mailbox.first
    envelope = mailbox.read(turn.run, turn.mail).envelope
    try:
        events.apply(turn, envelope)
    except BadInput as error:
        turn.effects.dead.append((envelope, str(error)))
    mailbox.remove(turn.run, turn.mail)


def _conclude(turn: Turn) -> None:
    """No step is active."""
    run = turn.run
    if run.phase == "draining":
        if not locks.retake(turn):
            rollback.begin(turn)
    elif run.unhandled:
        forward.roll_back_for(turn, run.unhandled[0])
    else:
        turn.during = "result"
        ending.end(turn)
