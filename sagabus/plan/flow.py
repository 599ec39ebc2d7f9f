"""What can be proved of the paths through a plan: which steps can run, which exclude each other, which come first."""

from collections.abc import Callable, Collection, Iterable
from functools import reduce
from operator import and_, or_

from sagabus.plan.edges import Condition, Edge, Join, joins
from sagabus.plan.logic import ALWAYS, NEVER, Logic
from sagabus.plan.nodes import Node


class Flow:
    """Only a step with a `failed` or `finished` edge branches: any other failure ends the path in a rollback."""

    def __init__(self, steps: dict[str, Node]) -> None:
        self._steps = steps
        self._logic = Logic()
        self._bits = {name: 1 << index for index, name in enumerate(steps)}
        self._fails = {name: self._logic.variable(index) for index, name in enumerate(steps) if steps[name].fallbacks}
        self._reached: dict[str, int] = {}
        self._ancestors: dict[str, int] = {}
        self._settled: dict[str, int] = {}
        for name, step in steps.items():
            self._reached[name] = self._holds(step.after)
            self._ancestors[name] = reduce(or_, (self._ancestors[p] | self._bits[p] for p in step.predecessors), 0)
        for name, step in steps.items():
            self._settled[name] = self._settled_by(step.after)

    def reachable(self, step: str) -> bool:
        return self._reached[step] != NEVER

    def leads_to(self, step: str, later: str) -> bool:
        return bool(self._ancestors[later] & self._bits[step])

    def after_any(self, steps: Iterable[str]) -> list[str]:
        """The steps that one of these leads to."""
        bits = reduce(or_, (self._bits[step] for step in steps), 0)
        return [name for name, ancestors in self._ancestors.items() if ancestors & bits]

    def settled_before(self, step: str, later: str) -> bool:
        """When `later` starts, `step` has finished or will never start."""
        return bool(self._settled[later] & self._bits[step])

    def is_ordered(self, a: str, b: str) -> bool:
        """They are never open at the same time."""
        return self.settled_before(a, b) or self.settled_before(b, a)

    def exclusive(self, a: str, b: str) -> bool:
        """They never both pass."""
        return self._logic.both(self._holds(Edge(a)), self._holds(Edge(b))) == NEVER

    def may_run_if_passed(self, step: str, other: str) -> bool:
        return self._logic.both(self._reached[step], self._holds(Edge(other))) != NEVER

    def one_always_passes(self, steps: Collection[str]) -> bool:
        return reduce(self._logic.either, (self._holds(Edge(step)) for step in steps), NEVER) == ALWAYS

    def one_passed_before(self, steps: Collection[str], later: str) -> bool:
        proved: set[str] = set()

        def proves(edge: Edge) -> bool:
            return edge.step in proved or (edge.step in steps and edge.outcome == "passed")

        for name, step in self._steps.items():
            if _on_every_path(step.after, proves):
                proved.add(name)
            if name == later:
                break
        return later in proved

    def stranded_arm(self, step: str) -> Condition | None:
        """An arm of one of its joins that can hold on a path where the step then never starts."""
        reached = self._reached[step]
        for join in joins(self._steps[step].after):
            for arm in join.arms if join.needs_all else ():
                if self._logic.without(self._holds(arm), reached) != NEVER and not self._leads_on(arm, join):
                    return arm
        return None

    def _leads_on(self, arm: Condition, join: Join) -> bool:
        """An arm that only repeats what another arm comes after is no branch of its own."""
        others = (other for other in join.arms if isinstance(other, Edge))
        return (
            isinstance(arm, Edge) and arm.outcome == "passed" and any(self.leads_to(arm.step, o.step) for o in others)
        )

    def _holds(self, after: Condition) -> int:
        logic = self._logic
        if not isinstance(after, Edge):
            combine, start = (logic.both, ALWAYS) if after.needs_all else (logic.either, NEVER)
            return reduce(combine, map(self._holds, after.arms), start)
        reached, fails = self._reached[after.step], self._fails.get(after.step, NEVER)
        if after.outcome == "finished":
            return reached
        return logic.both(reached, fails) if after.outcome == "failed" else logic.without(reached, fails)

    def _settled_by(self, after: Condition) -> int:
        if not isinstance(after, Edge):
            return reduce(or_ if after.needs_all else and_, map(self._settled_by, after.arms)) if after.arms else 0
        settled = self._settled[after.step] | self._bits[after.step]
        if after.step in self._fails:
            holds = self._holds(after)
            settled |= sum(
                self._bits[name] for name, path in self._reached.items() if self._logic.both(path, holds) == NEVER
            )
        return settled


def _on_every_path(after: Condition, proves: Callable[[Edge], bool]) -> bool:
    if isinstance(after, Edge):
        return proves(after)
    return (any if after.needs_all else all)(_on_every_path(arm, proves) for arm in after.arms)
