"""The loop that does everything a run is ready for, and shows the run as stuck when something is."""

import orjson

from sagabus.engine import ending, events, forward, mailbox, outbox, reactions, rollback, timers, waits
from sagabus.engine.calls import duration, start_message
from sagabus.engine.state import HELD, REACTIONS, START, Fault
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn
from sagabus.errors import BadInput


def drive(turn: Turn) -> None:
    run = turn.run
    todo = run.todo
    try:
        while not run.fault:
            if run.wanted:
                turn.roll_back(run.wanted)  # if the pivot has been declined since
            if todo and not run.paused:
                _look(turn, todo[0])
                del todo[0]
            elif run.queue < run.queue_end:
                _apply_queued(turn)
            elif run.active or run.paused or not _conclude(turn):
                break
    except Faulted as faulted:
        record_fault(turn, faulted)
    if turn.troubled or run.stuck:
        show_trouble(turn)
    if run.cancels and run.pivot == "passed":
        ending.answer_cancels(turn)


def record_fault(turn: Turn, faulted: Faulted) -> None:
    fault = turn.run.fault = Fault()
    fault.during, fault.step, fault.mail, fault.due = faulted.during, faulted.step, faulted.mail, turn.now + SLOW_RETRY
    fault.reason = f'Step "{faulted.step}": {faulted.reason}' if faulted.step else faulted.reason
    turn.troubled, turn.error = True, faulted.error


def show_trouble(turn: Turn) -> None:
    run = turn.run
    troubles = [(run.fault.step, run.fault.reason)] if run.fault else []
    troubles += (run.blocked or {}).items()
    for pending in run.pending.values():
        if pending.stuck:
            item = run.item(pending.step, pending.index) if pending.step == REACTIONS else None
            troubles.append((item.reaction if item else pending.step, pending.stuck))
            break
    step, reason = troubles[0] if troubles else ("", "")
    if reason and not run.stuck:
        turn.remark("stuck", reason, step)
        turn.effects.stuck.append((run._process_id, reason, turn.error))
        body = {"saga": turn.plan.name, "version": run.version, "step": step, "reason": reason}
        outbox.announce(turn, "sagabus.stuck", orjson.dumps(body).decode(), repeatable=True)
    run.stuck = reason


def _look(turn: Turn, name: str) -> None:
    if name[:1] == HELD:
        return waits.claim(turn, only=name[1:])
    if name == START:
        return _begin_run(turn)
    run = turn.run
    step = run.step(name)
    if step is None and not run.rollback:
        node = turn.plan.nodes[name]
        if not run.ending and forward.holds(run, node.after):
            forward.begin(turn, node)
    elif step is not None and step.phase == "forward":
        forward.advance(turn, name, step)
    else:
        try:
            if step is not None and step.phase == "undoing":
                rollback.advance(turn, name, step)
            elif run.rollback == "undoing" and (step is None or step.phase == "settled"):
                rollback.reach(turn, name, step)
        except Faulted as faulted:
            faulted.during = "undo"
            raise


def _begin_run(turn: Turn) -> None:
    run, plan = turn.run, turn.plan
    if not run.rollback:
        start = run.item(START, 0)
        deadline = duration(turn, plan.deadline, START)
        reactions.add(turn, reactions.prepare(turn, start.type, start_message(turn), start.body) or [])
        run.deadline = deadline and run.started + deadline
        # One that had passed at the start must not let the first step begin, which may be the pivot.
        if deadline == 1:
            timers.pass_deadline(turn)


def _apply_queued(turn: Turn) -> None:
    number = turn.run.queue
    envelope = mailbox.read(turn.run, number)
    try:
        events.apply(turn, envelope)
    except BadInput as error:
        turn.effects.dead.append((envelope, str(error)))
    except Faulted as faulted:
        faulted.during, faulted.mail = "event", number
        raise
    mailbox.remove(turn.run, number)


def _conclude(turn: Turn) -> bool:
    """No step is active. Returns whether there is now more to do."""
    run = turn.run
    if run.ending:
        return False
    if run.rollback == "draining":
        rollback.begin(turn)
    elif run.unhandled and not run.rollback:
        forward.roll_back_for(turn, run.unhandled[0])
    else:
        try:
            ending.end(turn)
        except Faulted as faulted:
            faulted.during = "result"
            raise
        if run.held:
            run.todo.append(HELD)
    return True
