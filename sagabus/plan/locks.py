"""Locks, and proof that the steps which take them cannot wait for each other in a circle."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, permutations

from sagabus.plan.flow import Flow
from sagabus.plan.nodes import Node, Plan

Order = dict[tuple[str, str], str]
"""By the lock that is held and the lock that is then awaited with no timeout: where that happens."""


def deadlocks(plans: Sequence[Plan]) -> Iterator[str]:
    order: Order = {}
    for plan in plans:
        order |= _order_in(plan, plans)
    for (held, awaited), where in order.items():
        if held == awaited:
            yield (
                f'{where}, so two runs could wait for each other for ever. Take all the keys of "{held}" in one step, '
                "whose function returns a list, and before any child. Or give the step that waits a `timeout`."
            )
    sorter = TopologicalSorter[str]()
    for held, awaited in order:
        sorter.add(awaited, *{held} - {awaited})
    try:
        sorter.prepare()
    except CycleError as cycle:
        places = "; ".join(order[pair] for pair in pairwise(cycle.args[1]))
        yield (
            f"Runs could wait for each other for ever: {places}. Take the locks in one order everywhere, or give one "
            "of these steps a `timeout`."
        )


def _order_in(plan: Plan, plans: Sequence[Plan]) -> Order:
    own = [node for node in plan.nodes.values() if node.lock]
    if not own:
        return {}
    order, flow = Order(), Flow({name: node for name, node in plan.nodes.items() if node.kind != "reaction"})
    for held, awaited in permutations(own, 2):
        if awaited.timeout is None and not flow.settled_before(awaited.name, held.name):
            order[held.lock, awaited.lock] = _place(plan, awaited, held.lock)
    for sender in plan.nodes.values():
        for child, awaited in _locks_below(sender, plans):
            # A child that is undone takes its locks again, by when its parent may hold any of its own.
            for held in own if awaited.timeout is None else ():
                if (
                    held.lock != awaited.lock
                    or sender.kind == "reaction"
                    or not flow.settled_before(held.name, sender.name)
                ):
                    order[held.lock, awaited.lock] = f"{_place(child, awaited, held.lock)} through its parent, {plan}"
    return order


def _locks_below(sender: Node, plans: Sequence[Plan]) -> Iterator[tuple[Plan, Node]]:
    """The lock steps of the children that this step starts, and of theirs."""
    types, seen = set(sender.children), set[Plan]()
    while found := [plan for plan in plans if plan.start_type in types and plan not in seen]:
        seen.update(found)
        types.update(start for plan in found for node in plan.nodes.values() for start in node.children)
        yield from ((plan, node) for plan in found for node in plan.nodes.values() if node.lock)


def _place(plan: Plan, node: Node, held: str) -> str:
    return f'{plan}: step "{node.name}" waits for "{node.lock}" while it holds "{held}"'
