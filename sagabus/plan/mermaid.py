"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator
from itertools import count

from sagabus.plan.edges import Condition, Edge
from sagabus.plan.nodes import Node, Plan
from sagabus.wire.messages import spec_of

_SHAPES = {"wait": ("([", "])"), "lock": ("([", "])"), "sleep": ("([", "])"), "reaction": ("[/", "/]")}
_UNSAFE = re.compile(r"[^\w .,:-]")


def mermaid(plan: Plan) -> str:
    """Steps go forward on solid arrows; each compensation hangs from its step by a dotted one."""
    # Numbered, because a step may be named like one of Mermaid's keywords.
    ids = {name: f"s{number}" for number, name in enumerate(plan.nodes, 1)}
    joins = (f"j{number}" for number in count(1))
    lines = [f"start(({_label(f'{plan.name} {plan.version}', plan.start_type)}))"]
    for node in plan.nodes.values():
        id = ids[node.name]
        left, right = ("{{", "}}") if node.pivot else _SHAPES.get(node.kind, ("[", "]"))
        lines.append(f"{id}{left}{_label(node.name, *_details(node))}{right}")
        lines += _arrows(node.after, id, ids, joins)
        if node.compensate:
            sent = [] if node.kind == "local" else [spec_of(command).type for command in node.compensations]
            lines.append(f"{id} -. undo .-> {id}u[{_label(node.compensate.name, *sent)}]:::undo")
    return "\n    ".join(["flowchart TD", *lines, "classDef undo stroke-dasharray: 4 3"])


def _details(node: Node) -> Iterator[str]:
    if node.kind == "wait":
        yield f"waits for {', '.join(name for name in node.answers if name not in node.failures)}"
        if failures := [name for name in node.answers if name in node.failures]:
            yield f"fails on {', '.join(failures)}"
    if node.key_field:
        yield f"by {node.key_field}"
    if node.lock:
        yield f"locks {node.lock}"
    if node.triggers:
        yield f"on each {', '.join(node.triggers)}"
    if node.kind != "local" and node.commands:
        yield ", ".join(spec_of(command).type for command in node.commands)
    marks = {
        "local": node.kind == "local",
        "for each item": node.fan_out,
        "child saga": node.children,
        "conditional": node.when,
        "pivot": node.pivot,
    }
    yield from (mark for mark, applies in marks.items() if applies)


def _arrows(after: Condition, target: str, ids: dict[str, str], joins: Iterator[str]) -> Iterator[str]:
    if isinstance(after, Edge):
        yield f"{ids[after.step]} {'-->' if after.outcome == 'passed' else f'-- {after.outcome} -->'} {target}"
    elif not after.arms:
        yield f"start --> {target}"
    else:
        if len(after.arms) > 1:
            join = next(joins)
            yield f"{join}{{{'all' if after.needs_all else 'any'}}} --> {target}"
            target = join
        for arm in after.arms:
            yield from _arrows(arm, target, ids, joins)


def _label(*lines: str) -> str:
    return '"' + "<br>".join(_UNSAFE.sub(lambda found: f"#{ord(found[0])};", line) for line in lines) + '"'
