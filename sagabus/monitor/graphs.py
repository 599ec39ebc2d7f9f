"""The graphs in a saga's `meta` topic, with their edges spelt out for drawing."""

import re
from typing import Any

from sagabus.log.meta import Fact, Meta
from sagabus.tracker.deploys import deployed

# One edge of what `plan.edges.written` makes. A name before "(" is `any_of`.
_EDGE = re.compile(r"([^\[\](), .]+)(?:\.(failed|finished))?(?=[\]),]|$)")


class Graphs:
    """Of one saga. They are worked out again only after a deploy, because every start and signal needs them."""

    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self._facts: list[Fact] = []
        self._graphs: list[dict[str, Any]] = []

    def newest_first(self) -> list[dict[str, Any]]:
        """One for each major.minor."""
        if self._facts is not self._meta.facts:  # each reading of the topic makes a new list
            self._facts = self._meta.facts
            lines = sorted(deployed(self._meta).items(), key=lambda each: [*map(int, each[0].split("."))], reverse=True)
            self._graphs = [drawable(line, fact["graph"]) for line, fact in lines]
        return self._graphs


def drawable(line: str, graph: dict[str, Any]) -> dict[str, Any]:
    steps = [{"name": name, **step, "edges": _edges(step["after"], graph)} for name, step in graph["steps"].items()]
    return {"line": line, "start": graph["start"], "steps": steps}


def _edges(after: str, graph: dict[str, Any]) -> list[dict[str, str]]:
    return [
        {"from": name if name in graph["steps"] else "", "outcome": outcome or "passed"}
        for name, outcome in _EDGE.findall(after)
    ]
