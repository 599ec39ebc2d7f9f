"""A compiled saga. Every step is one kind of node: an optional send, an optional wait, an optional compensation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from inspect import Parameter
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from sagabus.plan.declaration import Function, Kind
from sagabus.plan.edges import Condition, Join, written
from sagabus.plan.retry import Retry
from sagabus.wire.builtin import Cause
from sagabus.wire.headers import TRACKED, Propagate
from sagabus.wire.messages import Command, Event, Message, spec_of

# Set on a command class by the saga that it starts, which tells another saga that sending it makes a child.
STARTS_SAGA = "__starts_saga__"

# Re-sends back off to this many times `overdue_after`: about an hour, by default.
_MOST_DOUBLINGS = 7

Version = tuple[int, int, int]


class RunInfo(BaseModel):
    """Facts about the run, for a step function that declares a parameter of this type."""

    model_config = ConfigDict(frozen=True)

    saga: str
    version: str
    process_id: str
    started_at: datetime
    now: datetime
    headers: dict[str, str]
    cause: Cause | None


@dataclass(frozen=True)
class From:
    """`Annotated[X, From("step")]` picks the step whose answer is meant, where several steps answer with an `X`."""

    step: str


class Injected:
    """The base of `Context`, by which a plan knows a parameter that a local step is given where it runs."""


# This and `Bound` are named tuples, whose fields compiled code reads without a look-up.
class Param(NamedTuple):
    name: str
    source: Literal["start", "info", "event", "command", "answer", "steps"]
    """"event" is the one being matched or reacted to; "command" and "answer" are those that a compensation undoes."""
    classes: dict[str, type[Message]]
    steps: tuple[str, ...] = ()
    optional: bool = False
    many: bool = False


class Bound(NamedTuple):
    """A user's function, and where each of its arguments comes from."""

    function: Function
    params: tuple[Param, ...]
    name: str
    unwraps: bool = True
    """Whether it is given a local step's value, rather than the event that carries it."""
    returns: Any = Any


class Value(Event):
    """The base of the events that carry what local steps return."""

    value: Any


@dataclass(eq=False)
class Local:
    """One side of a local step, for the participant that runs it."""

    command: type[Command[Any]]
    bound: Bound
    contexts: tuple[str, ...]
    wrap: Callable[[Any], Event | None]
    resources: tuple[Parameter, ...] = ()
    """The parameters that the saga's lifespans supply."""


@dataclass(eq=False, slots=True)
class Node:
    name: str
    kind: Kind
    after: Condition
    retry: Retry
    compensation_retry: Retry
    pivot: bool = False
    read_only: bool = False
    compensate_on_failure: bool = False
    resend: bool = True
    children: frozenset[str] = frozenset()
    """The types of its commands that start a saga."""

    when: Bound | None = None
    send: Bound | None = None
    match: Bound | None = None
    compensate: Bound | None = None
    timeout: int | Bound | None = None
    """For a sleep, its length."""
    keys: Bound | None = None
    """Gives the keys of its `lock`, or the value that its event must have in its `key_field`."""
    lock: str = ""
    key_field: str = ""

    commands: tuple[type[Command[Any]], ...] = ()
    compensations: tuple[type[Command[Any]], ...] = ()
    fan_out: bool = False
    may_skip: bool = False
    triggers: dict[str, type[Message]] = field(default_factory=dict)
    """What a reaction reacts to."""
    answers: dict[str, type[Event]] = field(default_factory=dict)
    """What closes its command, or ends its wait."""
    failures: frozenset[str] = frozenset()
    compensation_answers: dict[str, type[Event]] = field(default_factory=dict)
    undoes_unknown: bool = False
    """It can be undone without knowing whether it happened."""

    predecessors: tuple[str, ...] = ()
    successors: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()
    """The steps on its `failed` and `finished` edges."""
    follows_a_command: bool = False
    """Some step on a path to it sends one."""

    @property
    def successes(self) -> list[type[Event]]:
        return [cls for name, cls in self.answers.items() if name not in self.failures]


@dataclass(eq=False)
class Plan:
    name: str
    version: str
    number: Version
    start: type[Message]
    partial: bool
    go_ahead: bool
    overdue_after: int
    retention: int
    propagate: Propagate
    nodes: dict[str, Node]
    """Steps in an order that their edges allow, then reactions."""
    deadline: int | Bound | None = None
    result: Bound | None = None
    until: str = ""
    index: tuple[str, ...] = ()
    keep_payloads: bool = True
    locals: list[Local] = field(default_factory=list)
    lifespans: tuple[Function, ...] = ()

    def __post_init__(self) -> None:
        steps = [node for node in self.nodes.values() if node.kind != "reaction"]
        self.line = line_of(self.version)
        self.id_prefix = f"{TRACKED}{self.name}:"
        self.start_type = spec_of(self.start).type
        self.starts_with_command = spec_of(self.start).is_command
        self.roots = [node.name for node in steps if _may_start(node.after)]
        self.sinks = [node.name for node in steps if not node.successors]
        self.keyed_waits = [node for node in steps if node.key_field]
        self.waits: dict[str, list[Node]] = {}
        self.reactions: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for type_name in node.answers if node.kind == "wait" else ():
                self.waits.setdefault(type_name, []).append(node)
            for type_name in node.triggers:
                self.reactions.setdefault(type_name, []).append(node)

    def __str__(self) -> str:
        return f'Saga "{self.name}" {self.version}'

    def resend_after(self, silences: int) -> int:
        return self.overdue_after << min(silences, _MOST_DOUBLINGS)

    def graph(self) -> dict[str, Any]:
        """What a patch may not change, as plain data. Live runs depend on all of it."""
        steps = {
            node.name: {
                "kind": node.kind,
                "after": written(node.after),
                "sends": _types(node.commands),
                "awaits": sorted(node.triggers or (node.answers if node.kind == "wait" else ())),
                "compensations": _types(node.compensations),
                "fan_out": node.fan_out,
                "pivot": node.pivot,
                **{part: name for part, name in (("lock", node.lock), ("key", node.key_field)) if name},
            }
            for node in self.nodes.values()
        }
        return {"start": self.start_type, "partial": self.partial, "steps": steps}


def line_of(version: str) -> str:
    return version.rpartition(".")[0]


def _types(classes: tuple[type[Message], ...]) -> list[str]:
    return sorted(spec_of(cls).type for cls in classes)


def _may_start(after: Condition) -> bool:
    return isinstance(after, Join) and (all if after.needs_all else any)(map(_may_start, after.arms))
