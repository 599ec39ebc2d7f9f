"""Turning one declared step into a node: first what it sends and is answered, then its functions' arguments."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any

from pydantic import BaseModel

from sagabus.plan import local, retry
from sagabus.plan.binding import Binder, Scope
from sagabus.plan.declaration import OPTIONS, Declaration, DeclaredStep, Function, Lock
from sagabus.plan.durations import milliseconds
from sagabus.plan.edges import plain
from sagabus.plan.index import checked_key
from sagabus.plan.nodes import STARTS_SAGA, Bound, Local, Node, line_of
from sagabus.plan.signatures import Problem, name_of, sends
from sagabus.wire.messages import Command, Event, Message, is_message, is_service_name, members, spec_of

_NAME = re.compile(r"[\w-]{1,80}")
_MOST_LISTED = 100_000
_FLAGS = ("pivot", "read_only", "compensate_on_failure", "resend")


class StepCompiler:
    def __init__(self, saga: Declaration, step: DeclaredStep) -> None:
        self._saga, self._step, self._options = saga, step, step.options
        given = step.options.get("retry", saga.retry)
        self.node = Node(
            step.name,
            step.kind,
            step.after,
            given or retry.DEFAULT,
            step.options.get("compensation_retry", retry.for_compensation(given)),
        )
        for flag in _FLAGS:
            setattr(self.node, flag, bool(step.options.get(flag, getattr(self.node, flag))))
        self.locals: dict[str, Local] = {}

    def check_options(self) -> None:
        step, options, problems = self._step, self._options, []
        if not isinstance(step.name, str) or not _NAME.fullmatch(step.name):
            problems.append("needs a name of letters, digits, `_` and `-`. Give it `name=`.")
        if step.kind == "nothing" and "compensate" not in options:
            problems.append("does nothing. Give it a function, or `compensate=`.")
        if step.kind == "lock" and not (isinstance(step.lock, Lock) and is_service_name(step.lock.name)):
            problems = [
                f'cannot take {step.lock!r}. Give a `Lock("name")`, whose name has up to 80 ASCII letters, digits, `_` '
                "and `-`, since topics are named after it."
            ]
        if step.kind == "wait" and (step.key_field is None) != (step.keys is None):
            problems.append("needs both `key`, a field of the event, and `equals`, a function that gives its value.")
        allowed = OPTIONS[step.kind]
        problems += [
            f"takes no `{option}`. It takes: {', '.join(sorted(allowed))}."
            for option in options
            if option not in allowed
        ]
        for option in "retry", "compensation_retry":
            if option in options and (problem := retry.problem_with(options[option])):
                problems.append(f"has a `{option}` that cannot work: {problem}")
        if problems:
            raise Problem(*problems)

    def read_types(self) -> None:
        node, step = self.node, self._step
        node.may_skip = "when" in self._options
        if step.function:
            node.commands = self._commands("send", step.function)
            node.answers = _answers(node.commands)
            starts = (
                command for command in node.commands if self._options.get("child") or STARTS_SAGA in vars(command)
            )
            node.children = frozenset(spec_of(command).type for command in starts)
        if "compensate" in self._options:
            node.compensations = self._commands("compensate", self._options["compensate"])
            node.compensation_answers = _answers(node.compensations)
        if step.kind == "reaction":
            node.triggers = _classes(step.events, "react to", self._saga.start)
        node.failures = frozenset(name for name, cls in node.answers.items() if spec_of(cls).is_failure)
        if step.kind == "wait":
            successes = _classes(step.events, "wait for")
            failures = {} if step.fails_on is None else _classes(step.fails_on, "fail on")
            if both := successes.keys() & failures.keys():
                raise Problem(f"both waits for and fails on {name_of(successes[both.pop()])}. Choose one.")
            node.answers, node.failures = successes | failures, frozenset(failures)
            if step.key_field is not None:
                node.key_field = checked_key(node.answers.values(), step.key_field)
        if isinstance(step.lock, Lock):
            node.lock = plain(step.lock.name)

    def bind(self, binder: Binder) -> None:
        node, step, problems = self.node, self._step, []  # type: ignore[var-annotated]
        forward = Scope("step", node, node.triggers)
        parts: list[tuple[str, Any, Scope]] = [
            ("when", self._options.get("when"), forward),
            ("send", step.function, forward),
            ("keys", step.keys, forward),
            ("match", step.match, Scope("step", node, node.answers)),
            ("compensate", self._options.get("compensate"), Scope("compensation", node, node.triggers)),
            ("timeout", step.duration if step.kind == "sleep" else self._options.get("timeout"), forward),
        ]
        for part, given, scope in parts:
            try:
                if part in self.locals:
                    setattr(node, part, local.bind(self.locals[part], binder, scope, bool(self._saga.lifespans)))
                elif part == "timeout" and (given is not None or step.kind == "sleep"):
                    node.timeout = duration(given, binder, scope, "its length" if step.kind == "sleep" else "`timeout`")
                elif given is not None or (part == "keys" and step.kind == "lock"):
                    setattr(node, part, binder.bind(given, scope))
            except Problem as problem:
                problems.extend(problem.args)
        if node.keys and step.kind == "lock":
            node.keys = node.keys._replace(function=partial(_listed, node.keys.function))
        node.undoes_unknown = self._undoes_unknown()
        if problems:
            raise Problem(*problems)

    def _commands(self, part: str, function: Function) -> tuple[type[Command[Any]], ...]:
        if self._step.kind == "local":
            line = line_of(str(self._saga.version)).replace(".", "-")
            type_name = f"{local.local_service(self._saga.name)}.{line}.{self.node.name}.{part}"
            self.locals[part] = local.declare(type_name, function, keeps_value=part == "send")
            return (self.locals[part].command,)
        found = sends(function)
        if part == "send":
            self.node.fan_out, self.node.may_skip = found.many, self.node.may_skip or found.optional
        elif found.many:
            raise Problem(
                f"has a compensation, {name_of(function)}, that returns a list. It is called for each item: return one."
            )
        return found.commands

    def _undoes_unknown(self) -> bool:
        node = self.node
        if node.kind == "wait":
            blind = node.compensate and all(p.optional for p in node.compensate.params if p.source == "answer")
            return node.read_only or bool(blind)
        if node.pivot:
            return False
        only_children = not node.compensations and bool(node.children) and len(node.children) == len(node.commands)
        # Through another service's topic, a compensation could overtake a command that is merely slow.
        services = {spec_of(command).service for command in (*node.commands, *node.compensations)}
        return node.read_only or only_children or ("compensate" in self._options and len(services) == 1)


def duration(given: Any, binder: Binder, scope: Scope, what: str) -> int | Bound:
    if callable(given):
        return binder.bind(given, scope)
    try:
        return milliseconds(given, f"sets {what}, which", zero=what == "its length")
    except ValueError as error:
        raise Problem(str(error)) from None


def _listed(function: Function, /, **arguments: Any) -> list[Any]:
    """The keys of a lock. A lazy iterable is run here, where what it raises is its function's."""
    returned = function(**arguments)
    is_many = isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Enum | BaseModel)
    return list(islice(returned, _MOST_LISTED)) if is_many else [returned]


def _answers(commands: Iterable[type[Command[Any]]]) -> dict[str, type[Event]]:
    return {spec_of(answer).type: answer for command in commands for answer in spec_of(command).answers}


def _classes(annotation: Any, verb: str, start: type[Message] | None = None) -> dict[str, Any]:
    classes = annotation if isinstance(annotation, list | tuple) else members(annotation)
    for cls in classes or [annotation]:
        if cls is not start and not is_message(cls, Event):
            raise Problem(f"cannot {verb} {name_of(cls)}. Give an Event class that has a `type=`, or a union of them.")
        if spec_of(cls).service == "sagabus":
            raise Problem(f"cannot {verb} {name_of(cls)}, which only participants can subscribe to. Use a child saga.")
    return {spec_of(cls).type: cls for cls in classes}
