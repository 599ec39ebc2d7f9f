"""Deciding, at start-up, where each argument of a step's function will come from, and proving that it will be there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from itertools import combinations
from typing import Any, Literal

from sagabus.plan.declaration import Function
from sagabus.plan.deferred import wraps_async
from sagabus.plan.flow import Flow
from sagabus.plan.nodes import Bound, Injected, Node, Param, RunInfo, Value
from sagabus.plan.signatures import UNSAID, Problem, Wanted, name_of, signature
from sagabus.wire.builtin import Failed
from sagabus.wire.messages import Message, is_message, spec_of

Classes = dict[str, type[Message]]


@dataclass(frozen=True)
class Scope:
    """When a function is called, which settles what it can be given."""

    moment: Literal["start", "step", "compensation", "result"]
    node: Node | None = None
    events: Mapping[str, type[Message]] = field(default_factory=dict)
    """The event that it is called about."""


class Binder:
    def __init__(self, start: type[Message], steps: dict[str, Node], flow: Flow) -> None:
        self._start, self._steps, self._flow = start, steps, flow
        self._offers: dict[tuple[object, ...], dict[str, Classes]] = {}

    def bind(self, function: Function, scope: Scope) -> Bound:
        params = self.params(function, scope)
        if wraps_async(function):
            raise Problem(
                f"has an async function, {name_of(function)}, where the tracker needs a plain one with no side "
                "effects. Remove `async`, or make it a `local` step."
            )
        returns = signature(function).return_annotation
        return Bound(function, params, name_of(function), returns=Any if returns is UNSAID else returns)

    def params(self, function: Function, scope: Scope, skip: tuple[str, ...] = ()) -> tuple[Param, ...]:
        declared = [param for param in signature(function).parameters.values() if param.name not in skip]
        required = [param for param in declared if param.default is UNSAID]
        params, problems = [], []
        for param in declared:
            if param.annotation is UNSAID and required == [param]:
                # So that a lambda can be used.
                params.append(
                    Param(param.name, "event", dict(scope.events)) if scope.events else self._start_param(param.name)
                )
                continue
            try:
                if found := self._param(param.name, Wanted.of(param.annotation), scope):
                    params.append(found)
                elif param in required:
                    problems.append(self._unknown(param.name, Wanted.of(param.annotation), function, scope))
            except Problem as problem:
                problems.extend(problem.args)
        if problems:
            raise Problem(*problems)
        return tuple(params)

    def is_resource(self, param: Parameter, scope: Scope) -> bool:
        """Whether it has a type that is no message, and that nothing in the run gives it."""
        wanted = Wanted.of(param.annotation)
        if param.annotation is UNSAID or any(map(is_message, (wanted.element() or wanted).types)):
            return False
        try:
            return self._param(param.name, wanted, scope) is None
        except Problem:  # `params` reports it
            return False

    def _start_param(self, name: str) -> Param:
        return Param(name, "start", {spec_of(self._start).type: self._start})

    def _param(self, name: str, wanted: Wanted, scope: Scope) -> Param | None:
        if wanted.types == (RunInfo,):
            return Param(name, "info", {})
        if wanted.step is None:
            if events := _accepted(wanted, scope.events):
                return self._event_param(name, wanted, scope, events)
            if wanted.accepts(self._start) and self._start in wanted.types:
                return self._start_param(name)
        if scope.moment == "compensation" and scope.node and wanted.step in (None, scope.node.name):
            if own := self._own_param(name, wanted, scope.node):
                return own
        if found := self._steps_param(name, wanted, scope, many=False):
            return found
        if (element := wanted.element()) and (found := self._steps_param(name, element, scope, many=True)):
            return found
        return self._start_param(name) if wanted.step is None and wanted.accepts(self._start) else None

    def _event_param(self, name: str, wanted: Wanted, scope: Scope, events: Classes) -> Param:
        # A `match` is asked only about the events that it names; a reaction must take all of its own.
        if scope.node and scope.node.triggers and len(events) < len(scope.events) and not wanted.optional:
            everything = " | ".join(map(name_of, scope.events.values()))
            raise Problem(f"asks for {wanted}, but reacts to {everything}. Declare the parameter as all of them.")
        return Param(name, "event", events, optional=wanted.optional)

    def _own_param(self, name: str, wanted: Wanted, node: Node) -> Param | None:
        sent = {spec_of(command).type: command for command in node.commands}
        if commands := _accepted(wanted, sent):
            if len(commands) < len(sent) and not wanted.optional:
                raise Problem(f"asks for {wanted}, but may send another command. Declare it as `{wanted} | None`.")
            return Param(name, "command", commands, optional=wanted.optional)
        if answers := _accepted(wanted, _gives(node)):
            if not wanted.optional and not (
                node.kind == "wait" and _always_gives(node, answers) and not node.compensate_on_failure
            ):
                raise Problem(
                    f"has a compensation that asks for {wanted}, but it also runs when the outcome is unknown. "
                    f"Declare the parameter as `{wanted} | None`."
                )
            return Param(name, "answer", answers, optional=wanted.optional)
        return None

    def _steps_param(self, name: str, wanted: Wanted, scope: Scope, many: bool) -> Param | None:
        offers = self._visible(self._offers_of(wanted), wanted, scope)
        if not offers:
            return None
        self._check_unambiguous(wanted, offers)
        if not many and (wide := next((step for step in offers if self._steps[step].fan_out), None)):
            if any(type_name not in self._steps[wide].failures for type_name in offers[wide]):
                raise Problem(f'asks for one {wanted}, but "{wide}" sends a list. Declare it as `list[{wanted}]`.')
        if not many and not wanted.optional and (doubt := self._doubt(offers, scope)):
            raise Problem(f"asks for {wanted}, but {doubt}. Declare the parameter as `{wanted} | None`.")
        classes = {type_name: cls for each in offers.values() for type_name, cls in each.items()}
        return Param(name, "steps", classes, tuple(offers), wanted.optional, many)

    def _offers_of(self, wanted: Wanted) -> dict[str, Classes]:
        if wanted.step is not None:
            if wanted.step not in self._steps:
                raise Problem(f'asks for an answer from "{wanted.step}", and there is no such step. Check the name.')
            found = _accepted(wanted, _gives(self._steps[wanted.step]))
            return {wanted.step: found} if found else {}
        if wanted.types not in self._offers:
            accepted = {name: _accepted(wanted, _gives(step)) for name, step in self._steps.items()}
            self._offers[wanted.types] = {name: classes for name, classes in accepted.items() if classes}
        return self._offers[wanted.types]

    def _visible(self, offers: dict[str, Classes], wanted: Wanted, scope: Scope) -> dict[str, Classes]:
        node = scope.node
        if scope.moment == "result" or (node and node.kind == "reaction"):
            return offers
        earlier = {step: each for step, each in offers.items() if node and self._flow.leads_to(step, node.name)}
        if earlier or not offers:
            return earlier
        if scope.moment == "compensation":
            return offers
        raise Problem(
            f'asks for {wanted}, but "{next(iter(offers))}", which gives it, does not come before. Use `after=`.'
        )

    def _check_unambiguous(self, wanted: Wanted, offers: dict[str, Classes]) -> None:
        successes = [step for step, each in offers.items() if each.keys() - self._steps[step].failures]
        for a, b in combinations(offers, 2):
            if a in successes and b in successes:
                clash = not self._flow.exclusive(a, b)
            else:
                clash = any(cls in wanted.types and cls in offers[b].values() for cls in offers[a].values())
            if clash:
                raise Problem(
                    f'asks for {wanted}, which "{a}" and "{b}" give. Say which: `Annotated[{wanted}, From("{b}")]`.'
                )

    def _doubt(self, offers: dict[str, Classes], scope: Scope) -> str:
        """Why the argument may be absent; empty if it is proved to be there."""
        steps = [self._steps[name] for name in offers]
        sure = {step.name for step in steps if not step.may_skip and _always_gives(step, offers[step.name])}
        if scope.moment == "result":
            proved = self._flow.one_always_passes(sure)
        else:
            proved = scope.node is not None and self._flow.one_passed_before(sure, scope.node.name)
        if proved:
            return ""
        step = next((step for step in steps if step.name not in sure), steps[0])
        if step.name in sure:
            return f'"{step.name}" may not have succeeded by then'
        if step.may_skip:
            return f'"{step.name}" can be skipped (it has `when=`, or may return None)'
        return f'"{step.name}" can end in another way'

    def _unknown(self, name: str, wanted: Wanted, function: Function, scope: Scope) -> str:
        if wanted.types == (UNSAID,):
            return f"cannot supply `{name}` to {name_of(function)}, because it has no type. Annotate it."
        if any(isinstance(each, type) and issubclass(each, Injected) for each in wanted.types):
            return f"asks for {wanted}, which only handlers and `local` steps have. Ask for RunInfo."
        is_local = scope.node is not None and scope.node.kind == "local"
        return (
            f"asks for {wanted} (`{name}` of {name_of(function)}), which nothing gives it. Ask for "
            f"{name_of(self._start)}, RunInfo, or what an earlier step answers."
        ) + " A local step can also ask for what a `lifespan` of the saga yields." * is_local


def _gives(node: Node) -> Classes:
    return {**node.answers, "sagabus.failed": Failed} if node.kind == "local" or node.children else dict(node.answers)


def _accepted(wanted: Wanted, classes: Mapping[str, type[Message]]) -> Classes:
    return {name: cls for name, cls in classes.items() if all(map(wanted.accepts, _stands_for(cls)))}


def _stands_for(cls: type[Message]) -> tuple[object, ...]:
    return Wanted.of(cls.model_fields["value"].annotation).types if issubclass(cls, Value) else (cls,)


def _always_gives(node: Node, classes: Classes) -> bool:
    """Whether each way in which the step can succeed ends with one of these."""
    if any(all(spec_of(answer).is_failure for answer in spec_of(command).answers) for command in node.commands):
        return False
    successes = node.answers.keys() - node.failures
    return bool(successes) and successes <= classes.keys()
