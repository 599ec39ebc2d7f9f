"""The graphs and stored fields of every version that has been deployed, kept in the saga's `meta` topic."""

from collections.abc import Iterator

from sagabus.errors import DefinitionError
from sagabus.log.meta import Fact, Meta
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


def awaited_types(meta: Meta) -> set[str]:
    """By any version. During a rolling deploy an old tracker must keep the events of runs that a new one began."""
    return {
        name for fact in meta.of_kind("plan") for step in fact["graph"]["steps"].values() for name in step["awaits"]
    }
