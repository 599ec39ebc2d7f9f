"""What a step comes after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

EdgeKind = Literal["passed", "failed", "finished"]


@dataclass(frozen=True, slots=True)
class Edge:
    step: str
    outcome: EdgeKind = "passed"


@dataclass(frozen=True, slots=True)
class Join:
    arms: tuple[Condition, ...]
    needs_all: bool


Condition = Edge | Join

START = Join((), needs_all=True)
"""`after=START` begins a step when the run starts, in parallel with the first step."""


@dataclass(frozen=True)
class Step:
    """What `step`, `wait`, `local` and `sleep` return, for use in `after=`."""

    name: str

    @property
    def failed(self) -> Edge:
        """The edge that is taken when the step has failed or timed out, and any effect of it has been undone."""
        return Edge(self.name, "failed")

    @property
    def finished(self) -> Edge:
        """The edge that is taken when the step has succeeded, been skipped or failed."""
        return Edge(self.name, "finished")


After = Step | Condition | str | Sequence["After"]


def any_of(*arms: After) -> Join:
    """For `after=`: start the step as soon as one of these holds. The others are not cancelled."""
    return Join(tuple(map(condition, arms)), needs_all=False)


def condition(after: Any) -> Condition:
    if isinstance(after, Edge | Join):
        return after
    if isinstance(after, list | tuple):
        return Join(tuple(map(condition, after)), needs_all=True)
    # Anything else is reported as a step that does not exist.
    return Edge(after.name if isinstance(after, Step) else plain(after) if isinstance(after, str) else repr(after))


def plain(name: str) -> str:
    """The text of an enum's member, which Python and compiled code would format differently."""
    return str.__str__(name) if isinstance(name, str) else name


def edges(after: Condition) -> Iterator[Edge]:
    if isinstance(after, Edge):
        yield after
    else:
        for arm in after.arms:
            yield from edges(arm)


def joins(after: Condition) -> Iterator[Join]:
    if isinstance(after, Join):
        yield after
        for arm in after.arms:
            yield from joins(arm)


def written(after: Condition) -> str:
    """As a user would write it, with arms in a fixed order."""
    if isinstance(after, Edge):
        return after.step if after.outcome == "passed" else f"{after.step}.{after.outcome}"
    arms = sorted(map(written, after.arms))
    if len(arms) < 2:
        return arms[0] if arms else "START"
    return f"[{', '.join(arms)}]" if after.needs_all else f"any_of({', '.join(arms)})"
