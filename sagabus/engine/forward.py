"""Taking a step forward: beginning it when its edges hold, sending its items, and settling its outcome."""

from typing import Any, Literal

from sagabus.engine import transactions as tx
from sagabus.engine import waits
from sagabus.engine.calls import call, duration, written
from sagabus.engine.state import REACTIONS, Item, Run, Step
from sagabus.engine.turn import Faulted, Turn, cause_of
from sagabus.plan import limits
from sagabus.plan.edges import Condition, Edge
from sagabus.plan.nodes import Bound, Node
from sagabus.wire.routing import digest


def holds(run: Run, after: Condition) -> bool:
    if not isinstance(after, Edge):
        return (all if after.needs_all else any)(holds(run, arm) for arm in after.arms)
    step = run.step(after.step)
    if step is None or not step.outcome:
        return False
    return after.outcome == "finished" or (after.outcome == "failed") == (step.outcome == "failed")


def begin(turn: Turn, node: Node) -> None:
    name, items = node.name, None
    if node.when and not call(turn, node.when, name):
        return _skip(turn, name)
    if node.send:
        returned = call(turn, node.send, name)
        if returned is None and node.may_skip:
            return _skip(turn, name)
        items = items_of(turn, node, node.send, returned)
    timeout = 0 if node.timeout is None else duration(turn, node.timeout, name)
    step = enter(turn, node)
    if timeout:
        step.timeout = timeout
    if items is not None:
        add_items(turn, name, step, items)
    elif node.kind == "nothing":
        item = Item()
        item.outcome, item.effect = "succeeded", True
        waits.add(turn, node, step, item)
    else:
        waits.begin(turn, node, step)
    advance(turn, name, step)


def enter(turn: Turn, node: Node) -> Step:
    run = turn.run
    step = run.add_step(node.name)
    step.since = turn.now
    run.active.append(node.name)
    if node.pivot and not run.pivot:
        run.pivot = "open"
    if run.unhandled:
        run.unhandled = [failed for failed in run.unhandled if node.name not in turn.plan.nodes[failed].handlers]
    return step


def items_of(turn: Turn, node: Node, bound: Bound, returned: Any) -> list[Item]:
    commands = returned if node.fan_out and isinstance(returned, list | tuple) else (returned,)
    if len(commands) > limits.FAN_OUT:
        raise Faulted(
            node.name,
            f"{bound.name} returned {len(commands):,} commands, over the limit of {limits.FAN_OUT:,}. Use child sagas.",
        )
    items, size = [], 0
    for command in commands:
        item = Item()
        item.type, item.body, key = written(turn, command, node.commands, bound, node.name)
        if key:
            item.key = key
        elif node.kind == "local":
            item.key = digest(turn.run._process_id, node.name)  # a lane of its own, so that parallel steps overlap
        if item.type in node.children:
            item.child = True
        if (size := size + len(item.body)) > limits.FAN_OUT_BYTES:
            raise Faulted(
                node.name, f"{bound.name} returned over {limits.FAN_OUT_BYTES:,} bytes of commands. Use child sagas."
            )
        items.append(item)
    return items


def add_items(turn: Turn, name: str, step: Step, items: list[Item]) -> None:
    for index, item in enumerate(items, step.items):
        turn.run.add_item(name, index, item)
    step.items += len(items)


def advance(turn: Turn, name: str, step: Step) -> None:
    stopped = bool(turn.run.rollback) or (step.cause is not None and not turn.plan.partial)
    if stopped and step.open:
        _wind_down(turn, name)
    while not stopped and step.cursor < step.items and tx.has_room(turn, step):
        tx.open_command(turn, name, step, step.cursor)
        step.cursor += 1
    if not step.open:
        _settle(turn, name, step)


def finish(turn: Turn, name: str, step: Step, outcome: Literal["succeeded", "skipped", "failed"]) -> None:
    """Let the step's edges be taken."""
    run, node = turn.run, turn.plan.nodes[name]
    step.outcome = outcome
    run.todo += node.successors
    if outcome == "failed":
        if turn.plan.partial:
            run.cause = run.cause or step.cause
        elif not run.rollback and not any(_has_run(run, handler) for handler in node.handlers):
            run.unhandled = [*(run.unhandled or ()), name]
    # Before anything else starts: a failure whose handlers have all been skipped rolls the run back.
    for failed in run.unhandled or ():
        if all(run.step(handler) for handler in turn.plan.nodes[failed].handlers):
            return roll_back_for(turn, failed)


def roll_back_for(turn: Turn, failed: str) -> None:
    turn.roll_back(turn.run.begun(failed).cause or {})


def _has_run(run: Run, name: str) -> bool:
    step = run.step(name)
    return step is not None and step.outcome != "skipped"


def _skip(turn: Turn, name: str) -> None:
    step = turn.run.add_step(name)
    step.phase = "settled"
    turn.note("skipped", name)
    finish(turn, name, step, "skipped")


def _settle(turn: Turn, name: str, step: Step) -> None:
    run = turn.run
    if step.cause is not None and not run.rollback:
        # Whatever it may have done is undone before its `failed` edge is taken.
        step.phase, step.cursor = "undoing", 0
        run.todo.append(name)
    else:
        step.phase = "settled"
        run.active.remove(name)
    if name != REACTIONS:
        turn.effects.seconds["step_duration_seconds", turn.plan.name, name].append((turn.now - step.since) / 1000)
        if step.cause is None and not run.rollback:
            finish(turn, name, step, "succeeded")


def _wind_down(turn: Turn, name: str) -> None:
    """Close what there is no reason to wait for. A command that is under way is left to answer or time out."""
    run = turn.run
    for id, pending in [each for each in run.pending.items() if each[1].step == name]:
        if pending.kind in ("wait", "sleep"):
            if not pending.stuck:
                tx.close(turn, id, pending)
        elif pending.kind == "command":
            item = run.item(name, pending.index)
            node = turn.node(name, item)
            if (item.child and not node.compensate) or not pending.attempt or (pending.resting and node.undoes_unknown):
                tx.give_up(
                    turn, id, pending, cause_of("cancelled", node.name, "Given up, because of another's trouble.")
                )
