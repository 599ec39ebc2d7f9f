"""The versions of one saga that a process has, and which of them a run uses."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sagabus.errors import DefinitionError
from sagabus.plan.index import Index
from sagabus.plan.nodes import Plan, line_of


class Versions:
    def __init__(self, plans: Sequence[Plan]) -> None:
        ordered = sorted(plans, key=lambda plan: plan.number)
        self.newest = ordered[-1]
        self.name = self.newest.name
        self.lines = {plan.line: plan for plan in ordered}
        """The highest patch of each major.minor."""
        self.by_version = {plan.version: plan for plan in self.lines.values()}
        self.by_start = {plan.start_type: plan for plan in ordered}
        """The highest version that each type starts."""
        plans = list(reversed(self.lines.values()))
        self.index = Index((field for plan in plans for field in plan.index), {plan.line: plan.start for plan in plans})
        problems = [
            f'Saga "{self.name}" {version} is declared {count} times. Give each its own version.'
            for version, count in Counter(plan.version for plan in ordered).items()
            if count > 1
        ]
        for plan in ordered:
            if plan.version != self.lines[plan.line].version:
                problems += patch_problems(self.lines[plan.line], plan.version, plan.graph())
        if problems:
            raise DefinitionError(problems)

    def plan_for(self, version: str) -> Plan | None:
        return self.lines.get(line_of(version))


def patch_problems(plan: Plan, version: str, graph: dict[str, Any]) -> list[str]:
    """Whether runs of `version`, which has that graph, could go on under `plan`."""
    ours = plan.graph()
    if ours == graph:
        return []
    old, new = graph["steps"], ours["steps"]
    changes = [f'step "{name}" is gone' for name in old if name not in new]
    changes += [f'step "{name}" is new' for name in new if name not in old]
    changes += [
        f'step "{name}" has {part}={new[name].get(part)!r}, not {old[name].get(part)!r}'
        for name in old
        if name in new
        for part in old[name] | new[name]
        if new[name].get(part) != old[name].get(part)
    ]
    changes += [
        f"{part}={ours[part]!r}, not {graph[part]!r}" for part in ("start", "partial") if ours[part] != graph[part]
    ]
    major, minor, _ = plan.number
    return [
        f"{plan} has another graph than {version}, whose runs it would take over: {'; '.join(changes[:5])}. "
        f"Release the change as {major}.{minor + 1}.0, and keep {plan.line} deployed until its runs have ended."
    ]
