"""A saga as it was written down, before anything is checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from sagabus.plan.durations import Duration
from sagabus.plan.edges import After, Condition
from sagabus.plan.retry import Retry
from sagabus.wire.headers import Propagate

Function = Callable[..., Any]
Kind = Literal["command", "local", "nothing", "wait", "lock", "sleep", "reaction"]


@dataclass(frozen=True)
class Lock:
    """Names a set of keys, each of which one run holds at a time: see `Saga.lock`. Equal names are the same lock."""

    name: str


class Placing(TypedDict, total=False):
    name: str
    """Default: the function's or the event's name. Runs store it, so a patch cannot change it."""
    after: After
    """Default: the step before."""
    when: Function
    """If it returns false the step is skipped, which counts as passed."""


class Undoing(TypedDict, total=False):
    compensate: Function
    """Builds the command that undoes the step; it may return None."""
    read_only: bool
    """There is nothing to undo."""
    compensate_on_failure: bool
    """For a participant whose failures do not promise that nothing changed."""
    compensation_retry: Retry
    """Default: the delays of the step's or the saga's `retry`, or else ten retries in about four minutes."""
    timeout: Duration | Function
    """Covers all attempts. Too low compensates work that was merely slow; without one, silence never rolls back."""


class Sending(TypedDict, total=False):
    retry: Retry
    """Default: the saga's, then six retries in about half a minute."""
    resend: bool
    """Default True. Turn it off for a participant that cannot recognise a command that it has already had."""
    child: bool
    """The command starts a saga. Needed only where that saga's module is not imported."""


class WaitOptions(Placing, Undoing, total=False):
    pivot: bool
    """The point of no return: once it has succeeded, the run only goes forward."""


class LockOptions(Placing, total=False):
    timeout: Duration | Function
    """How long to wait for the keys, after which the step fails. Without one, the run waits for as long as it takes."""


class StepOptions(WaitOptions, Sending, total=False):
    pass


class ReactionOptions(Undoing, Sending, total=False):
    name: str
    when: Function


OPTIONS: dict[Kind, set[str]] = {
    "command": set(StepOptions.__annotations__),
    "local": set(StepOptions.__annotations__) - {"child"},
    "nothing": {*Placing.__annotations__, "compensate", "compensation_retry", "retry"},
    "wait": set(WaitOptions.__annotations__),
    "lock": set(LockOptions.__annotations__),
    "sleep": set(Placing.__annotations__),
    "reaction": set(ReactionOptions.__annotations__),
}


@dataclass
class DeclaredStep:
    kind: Kind
    name: str
    after: Condition
    options: dict[str, Any]
    function: Function | None = None
    events: Any = None
    fails_on: Any = None
    match: Function | None = None
    duration: Duration | Function | None = None
    lock: Any = None
    key_field: Any = None
    keys: Function | None = None
    """Gives the keys of the `lock`, or the value of the event's `key_field`."""


@dataclass
class Declaration:
    name: str
    version: str
    start: Any
    until: Any
    on_failure: str
    go_ahead: bool
    deadline: Duration | Function | None
    retry: Retry | None
    overdue_after: Duration
    retention: Duration
    propagate: Propagate
    index: object = ()
    keep_payloads: bool = True
    steps: list[DeclaredStep] = field(default_factory=list)
    results: list[Function] = field(default_factory=list)
    lifespans: list[Function] = field(default_factory=list)
