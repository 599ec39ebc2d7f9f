"""The graphs of every version that has been deployed, kept in the saga's `meta` topic."""

from sagabus.errors import DefinitionError
from sagabus.log.meta import Fact, Meta
from sagabus.plan.nodes import Plan, line_of
from sagabus.plan.versions import Versions, patch_problems


def deployed(meta: Meta) -> dict[str, Fact]:
    """The first `version` and `graph` of each major.minor."""
    return {line_of(fact["version"]): fact for fact in reversed(meta.of_kind("plan"))}


def conflicts(versions: Versions, meta: Meta) -> list[str]:
    known = deployed(meta)
    plans = [(plan, known[line]) for line, plan in versions.lines.items() if line in known]
    return [problem for plan, fact in plans for problem in patch_problems(plan, fact["version"], fact["graph"])]


async def register(versions: Versions, meta: Meta) -> None:
    """Refuse a changed graph before any run is touched."""
    if not conflicts(versions, meta):
        new = [plan for line, plan in versions.lines.items() if line not in deployed(meta)]
        await meta.append([_fact(plan) for plan in new])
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
