"""Undoing steps: one that failed, before its `failed` edge is taken, or all of them, latest first."""

from sagabus.engine import forward, sending
from sagabus.engine.parts import REACTIONS, StepState, Stored
from sagabus.engine.run import ROLLBACK, UNDOING
from sagabus.engine.turn import Turn, Unsupplied


def begin(turn: Turn) -> None:
    """Every open step has settled. Reactions may have followed any step, so they are undone first."""
    turn.run.begin_undoing()
    turn.run.todo += [REACTIONS] if turn.run.step(REACTIONS) else turn.plan.sinks


def reach(turn: Turn, name: str, step: StepState | None) -> None:
    """Undo the step if everything that came after it has been."""
    run = turn.run
    later = (
        () if name == REACTIONS else turn.plan.nodes[name].successors or ((REACTIONS,) if run.step(REACTIONS) else ())
    )
    if all((each := run.step(other)) and each.has_made_way for other in later):
        step = step or run.add_step(name, StepState())
        step.phase, step.cursor = "undoing", 0
        run.active.append(name)
        advance(turn, name, step)


def next_index(name: str, step: StepState) -> int:
    """The items of a fan-out ran side by side. Reactions followed one another, and are undone latest first."""
    return step.items - 1 - step.cursor if name == REACTIONS else step.cursor


def advance(turn: Turn, name: str, step: StepState) -> None:
    run = turn.run
    was_blocked = run.blocked.pop(name, None)
    try:
        while step.cursor < step.items and _has_room(turn, name, step):
            _undo(turn, name, next_index(name, step))
            step.cursor += 1
    except Unsupplied as missing:
        # Events on different topics come in any order, so the one that is missing may be on its way.
        run.blocked[name], turn.has_got_stuck = f'The compensation of "{name}": {missing.reason}', True
        if not was_blocked:
            turn.offer_held_events()
    if is_done := step.cursor == step.items and not step.open:
        run.active.remove(name)
        step.phase = "undone" if run.phase in UNDOING else "settled"
    if run.phase not in UNDOING:
        if is_done and not step.outcome and name != REACTIONS:
            forward.finish(turn, name, step, "failed")
    elif not step.has_made_way and (is_done or _may_go_ahead(turn, name)):
        step.has_made_way = True
        run.todo += turn.plan.sinks if name == REACTIONS else turn.plan.nodes[name].predecessors


def succeeded_late(turn: Turn, name: str, index: int, answer: Stored) -> None:
    """A command that was given up has happened after all. Its compensation is to be told so."""
    run, item, step = turn.run, turn.run.item(name, index), turn.run.begun(name)
    item.late_success = answer
    if item.undo != "skipped":
        return
    if step.phase == "settled" and run.phase in ROLLBACK:
        item.undo = "needed"  # its turn is still to come
    elif compensation := sending.build_compensation(turn, turn.node(name, item), item):
        if name not in run.active:
            step.phase, step.cursor = "undoing", step.items
            run.active.append(name)
        sending.open_compensation(turn, name, index, item, compensation)
    else:
        item.undo = "not needed"


def _undo(turn: Turn, name: str, index: int) -> None:
    run, item = turn.run, turn.run.item(name, index)
    stands = turn.plan.partial and run.phase not in ROLLBACK and item.outcome == "succeeded" and not item.event_identity
    if item.undo != "needed" or stands:
        return
    if compensation := sending.build_compensation(turn, turn.node(name, item), item):
        sending.open_compensation(turn, name, index, item, compensation)
        return
    turn.note("nothing to undo", name, index)
    if item.command.type and item.outcome in ("unknown", "overruled") and not item.late_success.type:
        item.undo, run.expects_late_events = "skipped", True
    else:
        item.undo = "not needed"


def _has_room(turn: Turn, name: str, step: StepState) -> bool:
    return sending.has_room(turn, step) and (name != REACTIONS or not step.open or _may_go_ahead(turn, name))


def _may_go_ahead(turn: Turn, name: str) -> bool:
    return turn.plan.go_ahead and all(each.stuck for each in turn.run.operations.values() if each.step == name)
