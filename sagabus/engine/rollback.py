"""Undoing steps: one that failed, before its `failed` edge is taken, or all of them, latest first."""

from sagabus.engine import forward
from sagabus.engine import transactions as tx
from sagabus.engine.state import HELD, REACTIONS, Run, Step
from sagabus.engine.turn import Turn, Unsupplied


def begin(turn: Turn) -> None:
    """Every open step has settled. Reactions may have followed any step, so they are undone first."""
    turn.run.rollback = "undoing"
    turn.run.todo += [REACTIONS] if turn.run.step(REACTIONS) else turn.plan.sinks


def reach(turn: Turn, name: str, step: Step | None) -> None:
    """Undo the step if everything that came after it has been."""
    run = turn.run
    later = (
        () if name == REACTIONS else turn.plan.nodes[name].successors or ((REACTIONS,) if run.step(REACTIONS) else ())
    )
    if all(_is_released(run, each) for each in later):
        step = step or run.add_step(name)
        step.phase, step.cursor = "undoing", 0
        run.active.append(name)
        advance(turn, name, step)


def next_index(name: str, step: Step) -> int:
    """The items of a fan-out ran side by side. Reactions followed one another, and are undone latest first."""
    return step.items - 1 - step.cursor if name == REACTIONS else step.cursor


def advance(turn: Turn, name: str, step: Step) -> None:
    run = turn.run
    was_blocked = run.blocked and run.blocked.pop(name, None)
    try:
        while step.cursor < step.items and _has_room(turn, name, step):
            _undo(turn, name, step, next_index(name, step))
            step.cursor += 1
    except Unsupplied as missing:
        # Events on different topics come in any order, so the one that is missing may be on its way.
        run.blocked = {**(run.blocked or {}), name: f'The compensation of "{name}": {missing.reason}'}
        turn.troubled = True
        if run.held and not was_blocked:
            run.todo.append(HELD)
    done = step.cursor == step.items and not step.open
    if done:
        run.active.remove(name)
        step.phase = "undone" if run.rollback == "undoing" else "settled"
    if run.rollback != "undoing":
        if done and not step.outcome and name != REACTIONS:
            forward.finish(turn, name, step, "failed")
    elif not step.released and (done or _may_go_ahead(turn, name)):
        step.released = True
        run.todo += turn.plan.sinks if name == REACTIONS else turn.plan.nodes[name].predecessors


def succeeded_late(turn: Turn, name: str, index: int, type_name: str, text: str) -> None:
    """A command that was given up has happened after all. Its participant may forget that before it is undone."""
    run, item = turn.run, turn.run.item(name, index)
    item.late_type, item.late_answer = type_name, text
    if not item.undo_skipped:
        return
    step = run.begun(name)
    if step.phase == "settled" and run.rollback:
        item.undo_skipped, item.effect = False, True  # its turn is still to come
        return
    compensation = tx.build_compensation(turn, turn.node(name, item), item)
    item.undo_skipped = False
    if compensation:
        if name not in run.active:
            step.phase, step.cursor = "undoing", step.items
            run.active.append(name)
        item.effect = True
        tx.open_compensation(turn, name, index, item, compensation)
        step.open += 1


def _undo(turn: Turn, name: str, step: Step, index: int) -> None:
    item = turn.run.item(name, index)
    stands = turn.plan.partial and not turn.run.rollback and item.outcome == "succeeded" and not item.identity
    if not item.effect or stands:
        return
    if compensation := tx.build_compensation(turn, turn.node(name, item), item):
        tx.open_compensation(turn, name, index, item, compensation)
        step.open += 1
    else:
        item.effect = False
        turn.note("nothing to undo", name, index)
        if item.type and (item.outcome == "unknown" or item.overruled) and not item.late_type:
            item.undo_skipped = turn.run.watching = True


def _has_room(turn: Turn, name: str, step: Step) -> bool:
    return tx.has_room(turn, step) and (name != REACTIONS or not step.open or _may_go_ahead(turn, name))


def _may_go_ahead(turn: Turn, name: str) -> bool:
    return turn.plan.go_ahead and all(pending.stuck for pending in turn.run.pending.values() if pending.step == name)


def _is_released(run: Run, name: str) -> bool:
    step = run.step(name)
    return step is not None and step.released
