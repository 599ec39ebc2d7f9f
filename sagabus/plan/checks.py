"""Plans that compile, but could lose money or never end. Each check yields a step's name and its problem."""

from collections.abc import Iterator

from sagabus.plan.edges import written
from sagabus.plan.flow import Flow
from sagabus.plan.nodes import Node, Plan
from sagabus.wire.messages import spec_of

Found = Iterator[tuple[str, str]]


def check_plan(plan: Plan, flow: Flow) -> Found:
    for node in plan.nodes.values():
        for check in _undoing, _paths, _pivot, _partial, _keys:
            for problem in check(node, plan, flow):
                yield node.name, problem


def _undoing(node: Node, plan: Plan, flow: Flow) -> Iterator[str]:
    compensates = node.compensate is not None or bool(node.compensations)
    if compensates and (node.read_only or node.pivot):
        option = "read_only" if node.read_only else "pivot"
        yield f"has both `compensate` and `{option}`, which contradict each other. Remove one."
    if node.compensate_on_failure and not compensates:
        yield "has `compensate_on_failure` but nothing to send. Give it `compensate=`."
    if node.commands and node.timeout is not None and not node.undoes_unknown:
        if node.pivot:
            yield "is a pivot with a `timeout`, but silence does not say whether it happened. Remove it."
        elif compensates:
            yield (
                "has a `timeout`, but its compensation goes to another service and could overtake a slow command. "
                "Send both to one service, or remove the `timeout`."
            )
        else:
            yield (
                "has a `timeout` but no way to undo what may have happened by then. Give it `compensate=`, or "
                "`read_only=True` if it changes nothing, or remove the `timeout`."
            )


def _paths(node: Node, plan: Plan, flow: Flow) -> Iterator[str]:
    if node.kind == "reaction":
        return
    if not flow.reachable(node.name):
        if all(map(flow.reachable, node.predecessors)):
            yield f"can never start: no path satisfies `after={written(node.after)}`. For alternatives use `any_of`."
    elif arm := flow.stranded_arm(node.name):
        yield (
            f"is a join that a path strands: {written(arm)} can hold while the rest of `after={written(node.after)}` "
            "never will. Join on `any_of(step, its_fallback)`, or on `step.finished`."
        )
    if node.fallbacks and node.kind in ("sleep", "nothing"):
        yield f'cannot fail, yet "{node.fallbacks[0]}" waits for it to. Put that step plainly after it.'


def _pivot(pivot: Node, plan: Plan, flow: Flow) -> Iterator[str]:
    if not pivot.pivot:
        return
    if pivot.fan_out:
        yield "is a pivot that sends a list, of which some could succeed and some fail. Make the pivot one command."
    for node in plan.nodes.values():
        undone = node.compensate is not None or node.compensate_on_failure
        if node.kind == "reaction":
            if undone:
                yield f'is a pivot, but reaction "{node.name}" has a compensation and may run after it. Remove one.'
        elif node is pivot or node.name == plan.until or flow.settled_before(node.name, pivot.name):
            continue
        elif not flow.settled_before(pivot.name, node.name):
            yield f'is a pivot that is not ordered with "{node.name}". Put one after the other with `after=`.'
        elif not flow.may_run_if_passed(node.name, pivot.name):
            continue
        elif undone:
            yield f'is a pivot, but "{node.name}" has a compensation and comes after it. Move it before the pivot.'
        elif node.fallbacks and all(plan.nodes[fallback].may_skip for fallback in node.fallbacks):
            yield (
                f'is a pivot, so a failure of "{node.name}" cannot roll back, but every step on its `failed` or '
                "`finished` edge can be skipped. Make one unconditional."
            )


def _partial(node: Node, plan: Plan, flow: Flow) -> Iterator[str]:
    if plan.partial and (node.predecessors or node.pivot or node.kind in ("reaction", "nothing", "lock")):
        yield (
            'does not fit `on_failure="compensate-failed"`, where independent steps all start at once: there is no '
            "`after=`, pivot, lock, reaction or compensation-only step."
        )


def _keys(node: Node, plan: Plan, flow: Flow) -> Iterator[str]:
    for other in plan.nodes.values() if node.lock else ():
        is_ordered = other.lock != node.lock or other.name >= node.name or flow.is_ordered(node.name, other.name)
        if any(spec_of(cls).service == node.lock for cls in (*other.commands, *other.compensations)):
            yield f'takes the lock "{node.lock}", but "{other.name}" sends to a service of that name. Rename the lock.'
        if not is_ordered:
            yield f'takes "{node.lock}" side by side with "{other.name}". Take all its keys in one step, as a list.'
    for type_name in node.answers if node.key_field else ():
        others = [*plan.waits[type_name], *plan.reactions.get(type_name, ())]
        if other_way := next((each for each in others if each.key_field != node.key_field), None):
            remedy = "Give both the same `key`." if other_way.kind == "wait" else "Put a step after the wait instead."
            how = f'by "{other_way.key_field}"' if other_way.key_field else "by its ProcessId"
            yield (
                f'finds {type_name} by "{node.key_field}", but "{other_way.name}" finds it {how}, so two runs could '
                f"take one event. {remedy}"
            )
