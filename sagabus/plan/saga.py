"""The builder that users write a saga with."""

from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any, Literal, Unpack

from sagabus.plan.compile import compile_plan
from sagabus.plan.declaration import (
    Declaration,
    DeclaredStep,
    Function,
    Kind,
    Lock,
    LockOptions,
    Placing,
    ReactionOptions,
    StepOptions,
    WaitOptions,
)
from sagabus.plan.durations import Duration
from sagabus.plan.edges import START, Edge, Step, condition, plain
from sagabus.plan.nodes import STARTS_SAGA, Plan
from sagabus.plan.retry import Retry
from sagabus.wire.headers import Propagate
from sagabus.wire.messages import Command, Message, is_message, members, spec_of


class Saga:
    """A named, versioned plan of steps. Nothing is checked until `plan()`, which reports every problem at once.

    Args:
        start: The command or event that starts a run.
        until: The event that a saga of reactions ends with.
        on_failure: "compensate-failed" starts all steps at once, and compensates only those that fail.
        go_ahead: While one compensation is stuck, let those that would follow it run.
        deadline: A run that has not reached its pivot by then is rolled back.
        retry: The policy of each step and compensation that names none.
        overdue_after: A silent step shows as overdue after this long, and its command is sent again. Too low sends
            needless duplicates; too high hides a lost command.
        retention: How long an ended run is remembered. A second start after that is a new run.
        propagate: The start's headers that go on to every command: a list of names, or "all".
        index: Fields of the start by which runs can be found, such as ["customer_id", "address.country"].
        keep_payloads: Whether a completed run shows its start, commands and answers until `retention` ends. Turn it
            off to save room in Kafka and on disk.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str,
        start: type[Message],
        until: Any = None,
        on_failure: Literal["compensate", "compensate-failed"] = "compensate",
        go_ahead: bool = False,
        deadline: Duration | Function | None = None,
        retry: Retry | None = None,
        overdue_after: Duration = 30,
        retention: Duration = timedelta(days=7),
        propagate: Propagate = (),
        index: Collection[str] = (),
        keep_payloads: bool = True,
    ) -> None:
        name = plain(name)
        self.name, self.version = name, version
        self.declaration = Declaration(
            name, version, start, until, on_failure, go_ahead, deadline, retry, overdue_after, retention, propagate
        )
        self.declaration.index, self.declaration.keep_payloads = index, bool(keep_payloads)
        self._plan: Plan | None = None
        if is_message(start, Command) and spec_of(start).service == name and not spec_of(start).key:
            setattr(start, STARTS_SAGA, True)

    def __repr__(self) -> str:
        return f'Saga "{self.name}" {self.version}'

    def step(self, function: Function | None = None, **options: Unpack[StepOptions]) -> Step:
        """Add a step that sends what `function` returns: a command, a list of commands, or None.

        Without a function the step does nothing going forward, and only compensates.
        """
        name = _name_of(function or options.get("compensate"))
        return self._add("command" if function else "nothing", name, options, function=function)

    def local(self, function: Function, **options: Unpack[StepOptions]) -> Step:
        """Add a step that calls `function` in the tracker's process. It may have side effects, and raise `Fail`."""
        return self._add("local", _name_of(function), options, function=function)

    def wait(
        self,
        event: Any,
        *,
        fails_on: Any = None,
        match: Function | None = None,
        key: str | None = None,
        equals: Function | None = None,
        **options: Unpack[WaitOptions],
    ) -> Step:
        """Add a step that sends nothing, and waits for an event of this class or union. An early event counts.

        An event of `fails_on` fails the step. `match` is a predicate that picks among the events.
        With `key`, the event's ProcessId is ignored: it is this run's if that field has the value from `equals`.
        """
        name = _name_of(members(event)[0])
        return self._add(
            "wait", name, options, events=event, fails_on=fails_on, match=match, key_field=key, keys=equals
        )

    def lock(self, lock: Lock, keys: Function, **options: Unpack[LockOptions]) -> Step:
        """Add a step that waits until the run holds the key, or the list of keys, that the function returns.

        The run keeps them until it has ended, compensations included. The step is named after the lock.
        """
        return self._add("lock", getattr(lock, "name", "lock"), options, lock=lock, keys=keys)

    def sleep(self, duration: Duration | Function, **options: Unpack[Placing]) -> Step:
        """Add a step that only lets time pass. Its timer survives restarts."""
        earlier = sum(step.kind == "sleep" for step in self.declaration.steps)
        return self._add("sleep", f"sleep_{earlier + 1}" if earlier else "sleep", options, duration=duration)

    def on(self, event: Any, function: Function, **options: Unpack[ReactionOptions]) -> None:
        """Add a reaction: each time this event arrives while the run goes forward, send what `function` returns."""
        self._add("reaction", _name_of(function), options, function=function, events=event)

    def result[F: Callable[..., Any]](self, function: F) -> F:
        """Register the function that builds the result of a completed run. Use it as a decorator."""
        self.declaration.results.append(function)
        self._plan = None
        return function

    def lifespan[F: Callable[..., Any]](self, function: F) -> F:
        """An async generator that yields a resource, or a tuple of them, which local steps then ask for by type."""
        self.declaration.lifespans.append(function)
        self._plan = None
        return function

    def plan(self) -> Plan:
        """Check and compile the saga. Raises `DefinitionError` with every problem found."""
        if self._plan is None:
            self._plan = compile_plan(self.declaration)
        return self._plan

    def _add(self, kind: Kind, name: str, options: Mapping[str, Any], **parts: Any) -> Step:
        given = {option: value for option, value in options.items() if value is not None}
        before = [step.name for step in self.declaration.steps if step.kind != "reaction"][-1:]
        in_order = before and kind != "reaction" and self.declaration.on_failure != "compensate-failed"
        after = condition(given["after"]) if "after" in given else Edge(before[0]) if in_order else START
        name = plain(given.get("name", name))
        self.declaration.steps.append(DeclaredStep(kind, name, after, given, **parts))
        self._plan = None
        return Step(name)


def _name_of(thing: object) -> str:
    return getattr(getattr(thing, "func", thing), "__name__", "")
