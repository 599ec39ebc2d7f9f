"""Taking a step forward: beginning it when its edges hold, sending its items, and settling its outcome."""

from typing import Any, Literal

from sagabus.engine import correlation, locks, outcomes, sending, waits
from sagabus.engine.calls import call, duration, written
from sagabus.engine.parts import REACTIONS, Item, StepState
from sagabus.engine.run import ROLLBACK, RunState
from sagabus.engine.turn import Faulted, Turn
from sagabus.plan import limits
from sagabus.plan.edges import Condition, Edge
from sagabus.plan.nodes import Bound, Node
from sagabus.wire.routing import digest


def holds(run: RunState, after: Condition) -> bool:
    if not isinstance(after, Edge):
        if after.needs_all:
            return all(holds(run, arm) for arm in after.arms)
        return not after.arms or any(holds(run, arm) for arm in after.arms)
    step = run.step(after.step)
    if step is None or not step.outcome:
        return False
    return after.outcome == "finished" or (after.outcome == "failed") == (step.outcome == "failed")


def begin(turn: Turn, node: Node) -> None:
    name, items = node.name, []
    if node.when and not call(turn, node.when, name):
        return _skip(turn, name)
    if node.send:
        returned = call(turn, node.send, name)
        if returned is None and node.may_skip:
            return _skip(turn, name)
        items = items_of(turn, node, node.send, returned)
    keys = (locks.wanted if node.lock else correlation.wanted)(turn, node, node.keys) if node.keys else None
    step = enter(turn, node, duration(turn, node.timeout, name))
    if keys:
        turn.run.claims += tuple(keys)
    if node.send:
        for item in items:
            turn.run.add_item(name, step, item)
    elif node.kind == "nothing":
        waits.add_item(turn, name, step, Item(outcome="succeeded", undo="needed"))
    elif node.lock:
        locks.begin(turn, node, step)
    else:
        waits.begin(turn, node, step)
    advance(turn, name, step)


def enter(turn: Turn, node: Node, timeout: int) -> StepState:
    run = turn.run
    run.active.append(node.name)
    if node.pivot and run.phase == "running":
        run.reach_pivot()
        for each in run.operations.values():
            if each.step == REACTIONS:  # these are no longer bound by the deadline
                item = run.item(REACTIONS, each.index)
                each.expires = sending.time_limit(turn, REACTIONS, run.begun(REACTIONS), item, each.since)
    if run.unhandled:
        run.unhandled = tuple(each for each in run.unhandled if node.name not in turn.plan.nodes[each].fallbacks)
    return run.add_step(node.name, StepState("forward", turn.now, timeout))


def items_of(turn: Turn, node: Node, bound: Bound, returned: Any) -> list[Item]:
    commands = returned if node.fan_out and isinstance(returned, list | tuple) else (returned,)
    if len(commands) > limits.FAN_OUT:
        raise Faulted(
            node.name,
            f"{bound.name} returned {len(commands):,} commands, over the limit of {limits.FAN_OUT:,}. Use child sagas.",
        )
    items, size = [], 0
    for each in commands:
        command, key = written(each, node.commands, bound, node.name)
        if is_local := node.kind == "local":
            key = digest(turn.run.process_id, node.name)  # a lane of its own, so that parallel steps overlap
        if (size := size + len(command.text)) > limits.FAN_OUT_BYTES:
            raise Faulted(
                node.name, f"{bound.name} returned over {limits.FAN_OUT_BYTES:,} bytes of commands. Use child sagas."
            )
        items.append(Item(command, key, command.type in node.children, is_local))
    return items


def advance(turn: Turn, name: str, step: StepState) -> None:
    if turn.is_stopped(step):
        outcomes.wind_down(turn, name)
    else:
        while step.cursor < step.items and sending.has_room(turn, step):
            sending.open_command(turn, name, step, step.cursor)
            step.cursor += 1
    if not step.items and (operation := turn.run.operations.get(name)) and operation.kind == "lock":
        locks.advance(turn, operation)
    if not step.open:
        _settle(turn, name, step)


def finish(turn: Turn, name: str, step: StepState, outcome: Literal["succeeded", "skipped", "failed"]) -> None:
    """Let the step's edges be taken."""
    run, node = turn.run, turn.plan.nodes[name]
    step.outcome = outcome
    run.todo += node.successors
    if outcome == "failed":
        if turn.plan.partial:
            run.cause = run.cause or step.cause
        elif run.phase not in ROLLBACK and not any(_has_run(run, fallback) for fallback in node.fallbacks):
            run.unhandled += (name,)
    # Before anything else starts: a failure whose fallbacks have all been skipped rolls the run back.
    for failed in run.unhandled:
        if all(run.step(fallback) for fallback in turn.plan.nodes[failed].fallbacks):
            return roll_back_for(turn, failed)


def roll_back_for(turn: Turn, failed: str) -> None:
    if (cause := turn.run.begun(failed).cause) is None:
        raise RuntimeError(f'Step "{failed}" has failed without a cause.')
    turn.roll_back(cause)


def _has_run(run: RunState, name: str) -> bool:
    step = run.step(name)
    return step is not None and step.outcome != "skipped"


def _skip(turn: Turn, name: str) -> None:
    turn.note("skipped", name)
    finish(turn, name, turn.run.add_step(name, StepState("settled")), "skipped")


def _settle(turn: Turn, name: str, step: StepState) -> None:
    run = turn.run
    goes_on = run.phase not in ROLLBACK
    if step.cause is not None and goes_on:
        # Whatever it may have done is undone before its `failed` edge is taken.
        step.phase, step.cursor = "undoing", 0
        run.todo.append(name)
    else:
        step.phase = "settled"
        run.active.remove(name)
    if name != REACTIONS:
        turn.effects.tally.seconds["step_duration_seconds", turn.plan.name, name].append((turn.now - step.since) / 1000)
        if step.cause is None and goes_on:
            finish(turn, name, step, "succeeded")
