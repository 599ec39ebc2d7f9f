"""The graphs in a saga's `meta` topic, with their edges spelt out for drawing."""

import re
from typing import Any

from sagabus.log.meta import Meta
from sagabus.tracker.deploys import deployed

# One edge of what `plan.edges.written` makes. A name before "(" is `any_of`.
_EDGE = re.compile(r"([^\[\](), .]+)(?:\.(failed|finished))?(?=[\]),]|$)")


def graphs(meta: Meta) -> list[dict[str, Any]]:
    """One for each major.minor, the highest first."""
    lines = sorted(deployed(meta).items(), key=lambda each: [*map(int, each[0].split("."))], reverse=True)
    return [drawable(line, fact["graph"]) for line, fact in lines]


def drawable(line: str, graph: dict[str, Any]) -> dict[str, Any]:
    steps = [{"name": name, **step, "edges": _edges(step["after"], graph)} for name, step in graph["steps"].items()]
    return {"line": line, "start": graph["start"], "steps": steps}


def _edges(after: str, graph: dict[str, Any]) -> list[dict[str, str]]:
    return [
        {"from": name if name in graph["steps"] else "", "outcome": outcome or "passed"}
        for name, outcome in _EDGE.findall(after)
    ]
