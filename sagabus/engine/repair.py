"""What a person can do to a run. Each raises `Refused`, with nothing changed, if it does not apply."""

from sagabus.engine import claims, forward, mailbox, outcomes, rollback, sending, timers, view, waits
from sagabus.engine.operation import Operation
from sagabus.engine.parts import NOTHING, Item, Stored
from sagabus.engine.run import AT_PIVOT, ROLLBACK, Fault, Offer
from sagabus.engine.turn import Turn, cause_of
from sagabus.errors import BadInput, Refused
from sagabus.plan.nodes import Bound, Node, Value
from sagabus.wire.codec import decode
from sagabus.wire.requests import Repair


def check(turn: Turn, repair: Repair) -> bool:
    """Returns whether there is anything to do."""
    run = turn.run
    is_stale = repair.seen is not None and repair.seen != view.revision(run)
    if run.ending and not run.stuck and not run.active:
        if repair.action == "cancel" and run.phase == "compensated" and not is_stale:
            return False
        raise Refused(f"The run has already ended, as {run.ending}.")
    if repair.skip_paused and run.paused:
        raise Refused("It is paused, so somebody may be mending it by hand. Repair it alone, or include paused runs.")
    if is_stale:
        now = ", ".join(view.progress(turn.plan.name, run).steps) or "no step"
        raise Refused(
            f"It has moved on or been repaired since you looked, and is now {run.status} at {now}. "
            "Nothing was done. Look at it again."
        )
    return True


def apply(turn: Turn, repair: Repair) -> None:
    run, was_paused = turn.run, turn.run.paused
    if not check(turn, repair):
        return
    if run.fault and run.fault.during == "version" and repair.action != "pause":
        if repair.action != "resolve" or not run.ending or run.active:
            raise Refused(run.fault.reason)
        # The run has ended, and its version is gone for good.
        _check_done(repair)
        _note(turn, repair, "by moving its late events to the dead letters")
        _set_aside(turn, repair, run.fault, range(run.mailbox.first, run.mailbox.end))
        run.clear_fault()
    else:
        {"cancel": _cancel, "pause": _pause, "retry": _retry, "resolve": _resolve}[repair.action](turn, repair)
    run.repairs, run.last_repair = run.repairs + 1, repair.action
    # No timer fires during a pause, and the next step might be the pivot.
    if was_paused and not run.paused and run.phase not in ROLLBACK and 0 < run.deadline <= turn.now:
        timers.pass_deadline(turn)


def _note(turn: Turn, repair: Repair, what: str = "") -> None:
    turn.note(repair.action, repair.step or "", detail=_said(repair, what))


def _said(repair: Repair, what: str) -> str:
    return " ".join(filter(None, (what, repair.who and f"by {repair.who}"))) + (f": {repair.why}" if repair.why else "")


def _cancel(turn: Turn, repair: Repair) -> None:
    run = turn.run
    if run.phase == "past pivot":
        raise Refused("The run is past its pivot, so it only goes forward. Use `retry` or `resolve`.")
    if run.phase in ("completed", "partial"):
        raise Refused(f"The run has already ended, as {run.ending}.")
    _note(turn, repair)
    if run.phase not in ROLLBACK:
        run.paused = False
        if run.phase not in AT_PIVOT:
            # The rollback offers held events again once the waits have ended, so a `match` that raises cannot stop it.
            run.todo[:] = [task for task in run.todo if not isinstance(task, Offer)]
        turn.roll_back(cause_of("cancelled", "", _said(repair, "Cancelled")))


def _pause(turn: Turn, repair: Repair) -> None:
    _note(turn, repair)
    turn.run.paused = True


def _retry(turn: Turn, repair: Repair) -> None:
    run = turn.run
    troubled = [*run.blocked, *([run.fault.step] if run.fault else [])]
    if repair.step is not None and repair.step not in troubled and not _of_step(turn, repair.step):
        names = sorted({*troubled, *(turn.node_of(each).name for each in run.operations.values())})
        raise Refused(f'Step "{repair.step}" is not open. These are: {", ".join(names) or "none"}.')
    _note(turn, repair)
    run.clear_fault()
    run.paused = False
    run.todo += run.blocked
    if timers.is_too_late_for_pivot(turn):
        timers.pass_deadline(turn)
    if run.mailbox.first < run.mailbox.end:
        return  # the answers may be among what is queued
    for operation in _of_step(turn, repair.step):
        if outcomes.is_moot(turn, operation) or 0 < operation.expires <= turn.now:
            run.todo.append(operation.step)  # it is about to be given up
        elif operation.is_between_attempts or (operation.state == "sent" and operation.silences):
            # The person vouches for it, so a participant that has forgotten the TransactionId may now run it.
            if operation.state != "unsent":
                operation.first_sent = operation.first_sent or operation.sent or operation.since
            operation.sent = turn.now
            if operation.is_between_attempts:
                sending.retry(turn, operation)
                operation.stuck, operation.retries, operation.since = "", 0, turn.now
            else:
                sending.transmit(turn, operation, run.item(operation.step, operation.index))


def _resolve(turn: Turn, repair: Repair) -> None:
    run = turn.run
    if run.fault:
        if repair.step not in (None, run.fault.step):
            raise Refused(f"First repair this: {run.fault.reason}")
        _resolve_fault(turn, run.fault, repair)
        run.clear_fault()
    elif blocked := [name for name in run.blocked if repair.step in (None, name)]:
        _skip_compensation(turn, blocked[0], repair)
    else:
        operation = _target(turn, repair)
        node = turn.node_of(operation)
        if run.last_repair == "resolve" and repair.step is None and not operation.stuck:
            raise Refused(
                f'It has been resolved already, and is now at "{node.name}". To resolve that too, name the step.'
            )
        if operation.kind == "compensation" or outcomes.is_retaking(turn, operation):
            _check_done(repair)
        else:
            _check_not_past_lock(node, repair)
        if operation.state != "waiting" and run.item(operation.step, operation.index).is_child and claims.holdings(run):
            raise Refused(
                f'"{node.name}" awaits a child run, which may be using this run\'s locks. Repair the child instead: '
                f"its ProcessId is the TransactionId of the step."
            )
        answer = NOTHING if operation.kind == "compensation" else _answer_for(turn, node, repair)
        _end(turn, operation, node, repair, answer)
    # Others that were paused with it may have been seen to by hand as well.
    run.paused = run.paused and any(each.stuck for each in run.operations.values())


def _of_step(turn: Turn, step: str | None) -> list[Operation]:
    return [each for each in turn.run.operations.values() if step in (None, turn.node_of(each).name)]


def _target(turn: Turn, repair: Repair) -> Operation:
    """One operation at a time: a word about one refund must not settle a hundred."""
    found = [each for each in _of_step(turn, repair.step) if repair.item in (None, each.index)]
    found = [each for each in found if each.stuck] or found
    if not found:
        raise Refused("The run has no such step or item open. See what it waits for with `show`.")
    if len(found) > 1:
        names = ", ".join(f'"{turn.node_of(each).name}" item {each.index}' for each in found[:5])
        raise Refused(f"{len(found)} are open, among them {names}. Name the step and item to resolve.")
    return found[0]


def _check_done(repair: Repair) -> None:
    if repair.verdict != "done":
        raise Refused("A compensation is never given up. Undo the step by hand, then resolve it as done.")


def _check_not_past_lock(node: Node, repair: Repair) -> None:
    if node.lock and repair.verdict == "done":
        raise Refused(
            f'"{node.name}" takes a lock, and two runs must never hold one. Resolve this step as failed, or mend what '
            "keeps it from the lock."
        )


def _answer_for(turn: Turn, node: Node, repair: Repair) -> Stored:
    """The answer that the person gives, checked as a participant's would be."""
    failing = repair.verdict == "failed"
    if failing and turn.goes_only_forward(node):
        raise Refused(f'The run is past its pivot, so "{node.name}" cannot fail. Retry it, or resolve it as done.')
    types = [name for name in node.answers if (name in node.failures) == failing]
    if repair.answer is None:
        if not failing and turn.run.phase not in ROLLBACK and _is_needed(turn, node):
            raise Refused(f'Later steps need the answer of "{node.name}". Give one: {" or ".join(types)}.')
        return NOTHING
    type_name, text = repair.answer.type or (types[0] if len(types) == 1 else ""), repair.answer.text
    if type_name not in types:
        raise Refused(f'As {repair.verdict}, "{node.name}" takes {" or ".join(types) or "no answer"}. Name the type.')
    if issubclass(node.answers[type_name], Value):
        text = f'{{"value":{text}}}'
    try:
        decode(node.answers[type_name], text.encode())
    except BadInput as error:
        raise Refused(str(error)) from None
    return Stored(type_name, text)


def _is_needed(turn: Turn, node: Node) -> bool:
    nodes = turn.plan.nodes.values()
    functions = [
        part for each in nodes for part in (each.when, each.send, each.keys, each.match, each.compensate, each.timeout)
    ]
    params = [param for bound in (*functions, turn.plan.result) if isinstance(bound, Bound) for param in bound.params]
    return any(node.name in param.steps and not param.optional and not param.many for param in params)


def _end(turn: Turn, operation: Operation, node: Node, repair: Repair, answer: Stored) -> None:
    _note(turn, repair, f"as {repair.verdict}")
    if operation.state == "waiting":
        waits.add_item(turn, node.name, turn.run.begun(node.name), Item())
    if repair.verdict == "done":
        return outcomes.end(turn, operation, "succeeded", answer)
    # The command may still be on its way, so whatever can safely follow it is sent.
    is_open = operation.may_have_happened
    cause = cause_of("failure", node.name, _said(repair, "Resolved as failed"), answer)
    outcomes.end(turn, operation, "overruled" if is_open else "failed", answer, cause, is_open and node.undoes_unknown)


def _resolve_fault(turn: Turn, fault: Fault, repair: Repair) -> None:
    task = turn.run.todo[0] if turn.run.todo else None
    if fault.during in ("undo", "begin"):
        if not isinstance(task, str):
            raise Refused("The run could not begin. Deploy a fix, or cancel it.")
        if fault.during == "undo":
            return _skip_compensation(turn, task, repair)
        # The step has sent nothing, so it ends as a wait would.
        _check_not_past_lock(node := turn.plan.nodes[task], repair)
        answer = _answer_for(turn, node, repair)
        _end(turn, waits.open_operation(turn, node, forward.enter(turn, node, 0)), node, repair, answer)
    elif repair.verdict == "failed":
        raise Refused(
            "No step is open to fail. Resolve it as done to pass over what cannot be read, or cancel the run."
        )
    elif fault.during == "result":
        _note(turn, repair, "with no result")
        turn.run.skips_result = True
    else:
        _note(turn, repair, "by moving the event to the dead letters")
        _set_aside(turn, repair, fault, range(fault.mail, fault.mail + 1))


def _set_aside(turn: Turn, repair: Repair, fault: Fault, numbers: range) -> None:
    for number in numbers:
        reason = f"{_said(repair, 'Set aside')}. {fault.reason}"
        turn.effects.dead.append((mailbox.read(turn.run, number).envelope, reason))
        mailbox.remove(turn.run, number)


def _skip_compensation(turn: Turn, name: str, repair: Repair) -> None:
    _check_done(repair)
    _note(turn, repair, "as done")
    turn.run.item(name, rollback.next_index(name, turn.run.begun(name))).undo = "not needed"
    turn.run.todo.append(name)
