"""From a declaration to a plan, collecting every problem on the way."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from sagabus.errors import DefinitionError
from sagabus.plan import limits, retry
from sagabus.plan.binding import Binder, Scope
from sagabus.plan.checks import check_plan
from sagabus.plan.declaration import Declaration, DeclaredStep
from sagabus.plan.durations import milliseconds
from sagabus.plan.edges import START, edges
from sagabus.plan.flow import Flow
from sagabus.plan.index import checked_fields
from sagabus.plan.nodes import Node, Plan, Version
from sagabus.plan.signatures import Problem, name_of
from sagabus.plan.steps import StepCompiler, duration
from sagabus.wire.headers import check_policy
from sagabus.wire.messages import BUILT_IN, NAME, complete, is_message, spec_of

UNTIL = "until"

_VERSION = re.compile(r"\.".join([r"(0|[1-9][0-9]{0,8})"] * 3))


class _Problems:
    def __init__(self, saga: Declaration) -> None:
        self.found: list[str] = []
        self._where = f'Saga "{saga.name}" {saga.version}'

    def add(self, problem: str, step: str | None = None) -> None:
        self.found.append(f"{self._where}: {'it' if step is None else f'step {chr(34)}{step}{chr(34)}'} {problem}")

    @contextlib.contextmanager
    def about(self, step: str | None = None) -> Iterator[None]:
        try:
            yield
        except (Problem, ValueError) as problem:
            for each in problem.args:
                self.add(each, step)
        except DefinitionError as error:
            self.found += error.problems

    def stop(self) -> None:
        if self.found:
            raise DefinitionError(list(dict.fromkeys(self.found)))


def compile_plan(saga: Declaration) -> Plan:
    problems = _Problems(saga)
    with problems.about():
        _check_saga(saga)
    until = [] if saga.until is None else [DeclaredStep("wait", UNTIL, START, {}, events=saga.until)]
    compilers = _read_steps(saga, [*saga.steps, *until], problems)
    nodes = _order({name: compiler.node for name, compiler in compilers.items()}, problems)
    if not is_message(saga.start) or nodes is None:
        problems.stop()
    nodes = nodes or {}
    steps = {name: node for name, node in nodes.items() if node.kind != "reaction"}
    flow = Flow(steps)
    binder = Binder(saga.start, steps, flow)
    for name, compiler in compilers.items():
        with problems.about(name):
            compiler.bind(binder)
    for name in flow.after_any(name for name, step in steps.items() if step.send):
        steps[name].follows_a_command = True
    plan = _plan(saga, nodes, binder, problems)
    plan.locals = [local for compiler in compilers.values() for local in compiler.locals.values()]
    answers = (each for node in nodes.values() for each in (node.answers, node.triggers, node.compensation_answers))
    commands = (cls for node in nodes.values() for cls in (*node.commands, *node.compensations))
    for cls in {saga.start, *commands, *(cls for each in answers for cls in each.values())}:
        with problems.about():
            complete(cls)
    for name, problem in check_plan(plan, flow):
        problems.add(problem, name)
    problems.stop()
    return plan


def parse_version(version: object) -> Version | None:
    found = _VERSION.fullmatch(version) if isinstance(version, str) else None
    return found and (int(found[1]), int(found[2]), int(found[3]))


def _check_saga(saga: Declaration) -> None:
    problems = []
    if not isinstance(saga.name, str) or not NAME.fullmatch(f"{saga.name}-local") or saga.name == BUILT_IN:
        problems.append("needs a name of up to 74 ASCII letters, digits, `_` and `-`, since topics are named after it.")
    if not parse_version(saga.version):
        problems.append('has a malformed version. Write three numbers, such as "1.0.0".')
    if not is_message(saga.start):
        problems.append(f"cannot start with {name_of(saga.start)}. Give a Command or Event class that has a `type=`.")
    elif (spec := spec_of(saga.start)).is_command and spec.service != saga.name:
        problems.append(
            f'starts with "{spec.type}", which goes to "{spec.service}". Begin that type with "{saga.name}.".'
        )
    elif spec.key or spec.service == BUILT_IN:
        problems.append(
            f"cannot start with {name_of(saga.start)}: a start is your own message, keyed by its ProcessId."
        )
    if saga.on_failure not in ("compensate", "compensate-failed"):
        problems.append(f'has `on_failure={saga.on_failure!r}`. Write "compensate" or "compensate-failed".')
    if saga.retry is not None and (problem := retry.problem_with(saga.retry)):
        problems.append(f"has a `retry` that cannot work: {problem}")
    if not saga.steps:
        problems.append("has no steps. Add one with `step`, `local`, `wait` or `on`.")
    elif saga.until is None and all(step.kind == "reaction" for step in saga.steps):
        problems.append("has only reactions, so nothing says when a run is over. Name its last event with `until=`.")
    if len(saga.results) > 1:
        problems.append("has more than one `result` function. Keep one.")
    if problems:
        raise Problem(*problems)


def _read_steps(saga: Declaration, steps: list[DeclaredStep], problems: _Problems) -> dict[str, StepCompiler]:
    if len(steps) > limits.STEPS:
        problems.add(f"has {len(steps):,} steps, over the limit of {limits.STEPS:,}. Use a fan-out, or child sagas.")
        problems.stop()
    for name, count in Counter(step.name for step in steps).items():
        if count > 1:
            problems.add(f"is declared {count} times. Give each its own `name=`.", name)
    compilers = {}
    for step in steps:
        if step.name not in compilers:
            compiler = compilers[step.name] = StepCompiler(saga, step)
            with problems.about(step.name):
                compiler.check_options()
            with problems.about(step.name):
                compiler.read_types()
    return compilers


def _order(nodes: dict[str, Node], problems: _Problems) -> dict[str, Node] | None:
    """Link the nodes and sort them. None if they do not form a graph that can be reasoned about."""
    steps = {name: node for name, node in nodes.items() if node.kind != "reaction"}
    known = len(problems.found)
    for name, node in steps.items():
        for edge in edges(node.after):
            if (source := steps.get(edge.step)) is None:
                problems.add(
                    f"comes after {edge.step!r}, which is not one of its steps. Pass what `step()` returned.", name
                )
                continue
            if edge.step not in node.predecessors:
                node.predecessors += (edge.step,)
                source.successors += (name,)
            if edge.outcome != "passed" and name not in source.fallbacks:
                source.fallbacks += (name,)
    if sum(bool(node.fallbacks) for node in steps.values()) > limits.BRANCHES:
        problems.add(f"has more than {limits.BRANCHES} steps with `failed` or `finished` edges. Use child sagas.")
    try:
        order = list(TopologicalSorter({name: node.predecessors for name, node in steps.items()}).static_order())
    except CycleError as cycle:
        problems.add(f"has a cycle: {' -> '.join(cycle.args[1])}. Remove an `after=`; to repeat work, use `on`.")
    return {name: nodes[name] for name in order} | nodes if len(problems.found) == known else None


def _plan(saga: Declaration, nodes: dict[str, Node], binder: Binder, problems: _Problems) -> Plan:
    number = parse_version(saga.version) or (0, 0, 0)
    partial = saga.on_failure == "compensate-failed"
    go_ahead = bool(saga.go_ahead)
    plan = Plan(saga.name, str(saga.version), number, saga.start, partial, go_ahead, 0, 0, saga.propagate, nodes)
    plan.until = "" if saga.until is None else UNTIL
    plan.keep_payloads, plan.lifespans = saga.keep_payloads, tuple(saga.lifespans)
    with problems.about():
        plan.index = checked_fields(saga.start, saga.index)
    for option in "overdue_after", "retention":
        with problems.about():
            setattr(plan, option, milliseconds(getattr(saga, option), f"sets `{option}`, which"))
    with problems.about():
        check_policy(saga.propagate, str(plan))
    with problems.about():
        if saga.deadline is not None:
            plan.deadline = duration(saga.deadline, binder, Scope("start"), "`deadline`")
    with problems.about("result"):
        if saga.results:
            plan.result = binder.bind(saga.results[0], Scope("result"))
    return plan
