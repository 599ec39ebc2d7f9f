"""What a person can do to a run. Each raises `Refused`, with nothing changed, if it does not apply."""

from sagabus.engine import answers, forward, mailbox, rollback, view, waits
from sagabus.engine import transactions as tx
from sagabus.engine.state import HELD, Fault, Item, Pending, Step
from sagabus.engine.timers import is_moot, pass_deadline
from sagabus.engine.turn import Turn, cause_of
from sagabus.errors import BadInput, Refused
from sagabus.plan.nodes import Bound, Node, Value
from sagabus.wire.codec import decode
from sagabus.wire.requests import Repair


def apply(turn: Turn, repair: Repair) -> None:
    run, paused = turn.run, turn.run.paused
    stale = repair.seen is not None and repair.seen != view.revision(run)
    if run.ending and not run.stuck and not run.active:
        if repair.action == "cancel" and run.ending == "compensated" and not stale:
            return
        raise Refused(f"The run has already ended, as {run.ending}.")
    if repair.skip_paused and paused:
        raise Refused("It is paused, so somebody may be mending it by hand. Repair it alone, or include paused runs.")
    if stale:
        now = ", ".join(view.progress(turn.plan.name, run).steps) or "no step"
        raise Refused(
            f"It has moved on or been repaired since you looked, and is now {run.status} at {now}. "
            "Nothing was done. Look at it again."
        )
    if run.fault and run.fault.during == "version" and repair.action != "pause":
        if repair.action != "resolve" or not run.ending or run.active:
            raise Refused(run.fault.reason)
        _set_aside_queue(turn, repair, run.fault)
    else:
        {"cancel": _cancel, "pause": _pause, "retry": _retry, "resolve": _resolve}[repair.action](turn, repair)
    run.repairs, run.last_repair = run.repairs + 1, repair.action
    # No timer fires during a pause, and the next step might be the pivot.
    if paused and not run.paused and not run.rollback and 0 < run.deadline <= turn.now:
        pass_deadline(turn)


def _note(turn: Turn, repair: Repair, what: str = "") -> None:
    turn.remark(repair.action, _said(repair, what), repair.step or "")


def _said(repair: Repair, what: str) -> str:
    return " ".join(filter(None, (what, repair.who and f"by {repair.who}"))) + (f": {repair.why}" if repair.why else "")


def _cancel(turn: Turn, repair: Repair) -> None:
    run = turn.run
    if run.pivot == "passed":
        raise Refused("The run is past its pivot, so it only goes forward. Use `retry` or `resolve`.")
    if run.ending and not run.rollback:
        raise Refused(f"The run has already ended, as {run.ending}.")
    _note(turn, repair)
    if not run.rollback:
        run.fault, run.paused = None, False
        # The rollback looks at held events again once the waits have closed, so a `match` that raises cannot stop it.
        run.todo[:] = [name for name in run.todo if not name.startswith(HELD) or run.pivot]
        turn.roll_back(cause_of("cancelled", "", _said(repair, "Cancelled")))


def _pause(turn: Turn, repair: Repair) -> None:
    _note(turn, repair)
    turn.run.paused = True


def _retry(turn: Turn, repair: Repair) -> None:
    run = turn.run
    troubled = [*(run.blocked or ()), *([run.fault.step] if run.fault else [])]
    if repair.step is not None and repair.step not in troubled and not _of_step(turn, repair.step):
        names = sorted({*troubled, *(_node(turn, pending).name for pending in run.pending.values())})
        raise Refused(f'Step "{repair.step}" is not open. These are: {", ".join(names) or "none"}.')
    _note(turn, repair)
    run.fault, run.paused = None, False
    run.todo += run.blocked or ()
    if turn.is_too_late_for_pivot():
        pass_deadline(turn)
    if run.queue < run.queue_end:
        return  # the answers may be among what is queued
    for id, pending in _of_step(turn, repair.step):
        if is_moot(turn, pending):
            run.todo.append(pending.step)
        elif pending.kind in ("command", "compensation") and (pending.resting or pending.silences):
            # The person vouches for it, so a participant that has forgotten the TransactionId may now run it.
            if pending.attempt:
                pending.first_sent = pending.first_sent or pending.sent or pending.since
            pending.sent = turn.now
            if pending.resting:
                tx.retry(turn, id, pending)
                pending.stuck, pending.retries, pending.since = "", 0, turn.now
            else:
                tx.transmit(turn, id, pending, run.item(pending.step, pending.index))


def _resolve(turn: Turn, repair: Repair) -> None:
    run = turn.run
    blocked = [name for name in run.blocked or () if repair.step in (None, name)]
    if run.fault:
        if repair.step not in (None, run.fault.step):
            raise Refused(f"First repair this: {run.fault.reason}")
        _resolve_fault(turn, run.fault, repair)
    elif blocked:
        _skip_compensation(turn, blocked[0], repair)
    else:
        id, pending = _target(turn, repair)
        if run.last_repair == "resolve" and repair.step is None and not pending.stuck:
            name = _node(turn, pending).name
            raise Refused(f'It has been resolved already, and is now at "{name}". To resolve that too, name the step.')
        answer = _check(turn, pending, repair)
        _note(turn, repair, f"as {repair.verdict}")
        _resolve_pending(turn, id, pending, repair, answer)
    run.fault = None
    # Others that were paused with it may have been seen to by hand as well.
    run.paused = run.paused and any(pending.stuck for pending in run.pending.values())


def _of_step(turn: Turn, step: str | None) -> list[tuple[str, Pending]]:
    return [(id, pending) for id, pending in turn.run.pending.items() if step in (None, _node(turn, pending).name)]


def _target(turn: Turn, repair: Repair) -> tuple[str, Pending]:
    """One transaction at a time: a word about one refund must not settle a hundred."""
    found = [each for each in _of_step(turn, repair.step) if repair.item in (None, each[1].index)]
    found = [each for each in found if each[1].stuck] or found
    if not found:
        raise Refused("The run has no such step or item open. See what it waits for with `show`.")
    if len(found) > 1:
        names = ", ".join(f'"{_node(turn, pending).name}" item {pending.index}' for _, pending in found[:5])
        raise Refused(f"{len(found)} are open, among them {names}. Name the step and item to resolve.")
    return found[0]


def _node(turn: Turn, pending: Pending) -> Node:
    return turn.plan.nodes.get(pending.step) or turn.node(pending.step, turn.run.item(pending.step, pending.index))


def _check(turn: Turn, pending: Pending, repair: Repair) -> tuple[str, str]:
    if pending.kind == "compensation":
        _check_done(repair)
        return "", ""
    return _answer_for(turn, _node(turn, pending), repair)


def _check_done(repair: Repair) -> None:
    if repair.verdict != "done":
        raise Refused("A compensation is never given up. Undo the step by hand, then resolve it as done.")


def _answer_for(turn: Turn, node: Node, repair: Repair) -> tuple[str, str]:
    """The type and JSON of the answer that the person gives, checked as a participant's would be."""
    failing = repair.verdict == "failed"
    if failing and turn.goes_only_forward(node):
        raise Refused(f'The run is past its pivot, so "{node.name}" cannot fail. Retry it, or resolve it as done.')
    types = [name for name in node.answers if (name in node.failures) == failing]
    if repair.answer is None:
        if not failing and not turn.run.rollback and _is_needed(turn, node):
            raise Refused(f'Later steps need the answer of "{node.name}". Give one: {" or ".join(types)}.')
        return "", ""
    type_name, text = repair.answer.type or (types[0] if len(types) == 1 else ""), repair.answer.text
    if type_name not in types:
        raise Refused(f'As {repair.verdict}, "{node.name}" takes {" or ".join(types) or "no answer"}. Name the type.')
    if issubclass(node.answers[type_name], Value):
        text = f'{{"value":{text}}}'
    try:
        decode(node.answers[type_name], text.encode())
    except BadInput as error:
        raise Refused(str(error)) from None
    return type_name, text


def _is_needed(turn: Turn, node: Node) -> bool:
    functions = [
        getattr(each, part)
        for each in turn.plan.nodes.values()
        for part in ("when", "send", "match", "compensate", "timeout")
    ]
    params = [param for bound in (*functions, turn.plan.result) if isinstance(bound, Bound) for param in bound.params]
    return any(node.name in param.steps and not param.optional and not param.many for param in params)


def _resolve_pending(turn: Turn, id: str, pending: Pending, repair: Repair, answer: tuple[str, str]) -> None:
    run, node = turn.run, _node(turn, pending)
    cause = cause_of("failure", node.name, _said(repair, "Resolved as failed"), *answer)
    if pending.kind in ("wait", "sleep"):
        _add_answer(turn, node, run.begun(node.name), repair, answer)
        return (
            waits.succeed(turn, node, pending)
            if repair.verdict == "done"
            else waits.give_up(turn, node, pending, cause)
        )
    item = run.item(pending.step, pending.index)
    if pending.kind == "compensation":
        return answers.undone(turn, id, pending, item, "")
    item.answer_type, item.answer, item._answer = *answer, None
    if repair.verdict == "done":
        tx.succeed(turn, id, pending, item, node)
    else:
        # The command may still be on its way, so whatever can safely follow it is sent.
        item.overruled = pending.attempt > 0
        tx.fail(turn, id, pending, "failed", cause, undo=node.undoes_unknown and item.overruled)


def _add_answer(turn: Turn, node: Node, step: Step, repair: Repair, answer: tuple[str, str]) -> None:
    item = Item()
    item.answer_type, item.answer = answer
    item.outcome = "succeeded" if repair.verdict == "done" else "failed"
    item.effect = repair.verdict == "done" and node.compensate is not None
    turn.note(item.outcome, node.name, step.items, "", item.answer_type)
    waits.add(turn, node, step, item)


def _resolve_fault(turn: Turn, fault: Fault, repair: Repair) -> None:
    run = turn.run
    if fault.during == "undo":
        _skip_compensation(turn, run.todo[0], repair)
    elif fault.during == "begin":
        if (node := turn.plan.nodes.get(run.todo[0])) is None:
            raise Refused("The run could not begin. Deploy a fix, or cancel it.")
        answer = _answer_for(turn, node, repair)
        _note(turn, repair, f"as {repair.verdict}")
        step = forward.enter(turn, node)
        _add_answer(turn, node, step, repair, answer)
        if repair.verdict == "failed":
            tx.fail_step(turn, node, step, cause_of("failure", node.name, _said(repair, "Resolved as failed"), *answer))
        elif node.pivot:
            tx.pass_pivot(turn)
    elif repair.verdict == "failed":
        raise Refused(
            "No step is open to fail. Resolve it as done to pass over what cannot be read, or cancel the run."
        )
    elif fault.during == "result":
        _note(turn, repair, "with no result")
        run.no_result = True
    else:
        _note(turn, repair, "by moving the event to the dead letters")
        _set_aside(turn, repair, fault, fault.mail)


def _set_aside_queue(turn: Turn, repair: Repair, fault: Fault) -> None:
    """For an ended run whose version is gone for good."""
    _check_done(repair)
    _note(turn, repair, "by moving its late events to the dead letters")
    for number in range(turn.run.queue, turn.run.queue_end):
        _set_aside(turn, repair, fault, number)
    turn.run.fault = None


def _set_aside(turn: Turn, repair: Repair, fault: Fault, number: int) -> None:
    turn.effects.dead.append((mailbox.read(turn.run, number), f"{_said(repair, 'Set aside')}. {fault.reason}"))
    mailbox.remove(turn.run, number)


def _skip_compensation(turn: Turn, name: str, repair: Repair) -> None:
    _check_done(repair)
    _note(turn, repair, "as done")
    turn.run.item(name, rollback.next_index(name, turn.run.begun(name))).effect = False
    turn.run.todo.append(name)
