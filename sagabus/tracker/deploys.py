"""The graphs and stored fields of every version that has been deployed, kept in the saga's `meta` topic."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sagabus.errors import DefinitionError
from sagabus.log.meta import Fact, Meta
from sagabus.plan.compile import parse_version
from sagabus.plan.nodes import Plan, line_of
from sagabus.plan.versions import Versions, patch_problems
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.outlines import outline_of, renaming


def deployed(meta: Meta) -> dict[str, Fact]:
    """The first `version` and `graph` of each major.minor."""
    return {line_of(fact["version"]): fact for fact in reversed(meta.of_kind("plan"))}


def conflicts(versions: Versions, meta: Meta) -> list[str]:
    known = deployed(meta)
    plans = [(plan, known[line]) for line, plan in versions.lines.items() if line in known]
    problems = [problem for plan, fact in plans for problem in patch_problems(plan, fact["version"], fact["graph"])]
    return problems or list(dict.fromkeys(_renamings(versions, meta)))


def _renamings(versions: Versions, meta: Meta) -> Iterator[str]:
    """Against every earlier patch of the line, since a run of any of them may still be live."""
    for fact in meta.of_kind("fields"):
        if plan := versions.lines.get(fact["line"]):
            for type_name, cls in _stored(plan).items():
                if renamed := renaming(fact["outlines"].get(type_name, {}), cls):
                    major, minor, _ = plan.number
                    yield (
                        f"{plan}: {renamed}. Otherwise release the change as {major}.{minor + 1}.0, and keep "
                        f"{plan.line} deployed with its old classes until its runs have ended."
                    )


def _stored(plan: Plan) -> dict[str, type[Message]]:
    """The messages that a run keeps and reads again."""
    classes = [plan.start]
    for node in plan.nodes.values():
        classes += *node.commands, *node.answers.values(), *node.triggers.values()
    return {spec_of(cls).type: cls for cls in classes}


def _fields(plan: Plan) -> Fact:
    outlines = {type_name: outline_of(cls) for type_name, cls in _stored(plan).items()}
    return {"kind": "fields", "line": plan.line, "outlines": outlines}


async def register(versions: Versions, meta: Meta) -> None:
    """Refuse a changed graph, or a renamed field, before any run is touched."""
    if not conflicts(versions, meta):
        new = [plan for line, plan in versions.lines.items() if line not in deployed(meta)]
        known = [(fact["line"], fact["outlines"]) for fact in meta.of_kind("fields")]
        fields = map(_fields, versions.lines.values())
        changed = [each for each in fields if (each["line"], each["outlines"]) not in known]
        await meta.append([*map(_fact, new), *changed])
    # Asked again, because another deploy may have raced this one.
    if problems := conflicts(versions, meta):
        raise DefinitionError(problems)


def _fact(plan: Plan) -> Fact:
    return {
        "kind": "plan",
        "version": plan.version,
        "graph": plan.graph(),
        "starts_with_command": plan.starts_with_command,
    }


def locks_in(plans: Iterable[Fact]) -> set[str]:
    return {step["lock"] for plan in plans for step in plan["graph"]["steps"].values() if "lock" in step}


class Awaited(NamedTuple):
    """The types of events that runs wait for or react to."""

    by_process_id: set[str]
    by_field: dict[str, list[str]]


def awaited_types(meta: Meta) -> set[str]:
    """By any version that has ever been deployed."""
    return {
        name for fact in meta.of_kind("plan") for step in fact["graph"]["steps"].values() for name in step["awaits"]
    }


def awaited(versions: Versions, meta: Meta) -> Awaited:
    """Also by other versions: in a rolling deploy an old tracker must keep the events of runs that a new one began."""
    live, retired = Awaited(set(), {}), Awaited(set(), {})
    for fact in meta.of_kind("plan"):
        number = parse_version(fact["version"]) or (0, 0, 0)
        is_retired = line_of(fact["version"]) not in versions.lines and number < versions.newest.number
        found = retired if is_retired else live
        for step in fact["graph"]["steps"].values():
            if "key" not in step:
                found.by_process_id.update(step["awaits"])
            for name in step["awaits"] if "key" in step else ():
                found.by_field[name] = sorted({*found.by_field.get(name, ()), step["key"]})
    # Once a type is found in another way, its old way would only hold each event a second time.
    known = live.by_process_id | live.by_field.keys()
    by_field = {name: fields for name, fields in retired.by_field.items() if name not in known}
    return Awaited(live.by_process_id | (retired.by_process_id - known), live.by_field | by_field)
