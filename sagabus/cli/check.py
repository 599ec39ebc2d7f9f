"""`sagabus check`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from sagabus.app import build_services, participants_in
from sagabus.bridge import Bridge
from sagabus.cli.connect import read_meta, with_client
from sagabus.cli.filters import live_runs
from sagabus.cli.options import Json, Modules, Timeout, with_settings
from sagabus.cli.output import counted, say, say_json
from sagabus.cli.pages import pages
from sagabus.client import Client
from sagabus.client.runs import PATIENCE
from sagabus.discovery import survey
from sagabus.errors import DefinitionError
from sagabus.settings import Settings
from sagabus.tracker import Tracker, deploys
from sagabus.wire.claims import ListRows
from sagabus.wire.messages import spec_of
from sagabus.worker.service import Service

_NAMED = 10


@with_settings
def check(
    settings: Settings,
    modules: Modules,
    live: Annotated[bool, typer.Option("--live", help="Compare with what is deployed, and its runs.")] = False,
    timeout: Timeout = PATIENCE,
    json: Json = False,
) -> None:
    """Report every problem that would stop `sagabus run`. Without --live it needs no broker."""
    (found, problems), services = survey(modules), list[Service]()
    try:
        services = build_services(found.definitions, found.middleware) if found.definitions else []
    except DefinitionError as error:
        problems += error.problems
    # A module that did not load may hold the handler or the version that would seem to be missing.
    trackers = [] if problems else [service for service in services if isinstance(service, Tracker)]
    warnings = list(dict.fromkeys(_unhandled(trackers, services)))
    if live and trackers:
        problems += with_client(settings, lambda client: _against_deployed(client, trackers, timeout))
    _say([service.name for service in services], problems, warnings, json)
    if problems:
        raise typer.Exit(1)


def _unhandled(trackers: Sequence[Tracker], services: Sequence[Service]) -> Iterator[str]:
    handled = {name for tracker in trackers for name in tracker.versions.by_start}
    handled |= {name for each in participants_in(services) for _, name in each.routes}
    handled |= {name for each in services if isinstance(each, Bridge) for name in each.sinks}
    for plan in [plan for tracker in trackers for plan in tracker.versions.lines.values()]:
        for node in plan.nodes.values():
            for name in [spec_of(command).type for command in (*node.commands, *node.compensations)]:
                if name not in handled:
                    yield (
                        f'{plan}: step "{node.name}" sends {name}, which nothing in these modules handles. '
                        "Name its participant's module too, or make sure that it runs elsewhere."
                    )


async def _against_deployed(client: Client, trackers: Sequence[Tracker], timeout: float) -> list[str]:
    problems = []
    for tracker in trackers:
        meta = await read_meta(client, tracker.name)
        problems += deploys.conflicts(tracker.versions, meta)
        deployed, starts = deploys.deployed(meta), tracker.versions.by_start
        for line in sorted(deployed.keys() - tracker.versions.lines.keys()):
            runs = await live_runs(client, tracker.name, timeout, version=line)
            # A scheduled run takes whichever version has its start when its time comes.
            if runs := [
                run for run in runs if run.status != "scheduled" or deployed[line]["graph"]["start"] not in starts
            ]:
                named = _some([run.process_id for run in runs])
                problems.append(
                    f'Saga "{tracker.name}": this code has no version {line}, and would strand '
                    f"{counted(len(runs), 'live run')}: {named}. Keep {line} deployed until they have ended; "
                    f"see `sagabus list {tracker.name} --version {line}`."
                )
        if any(fact["graph"]["start"] not in starts for fact in deployed.values()):
            problems += await _stranded_schedules(client, tracker, timeout)
    return problems


async def _stranded_schedules(client: Client, tracker: Tracker, timeout: float) -> list[str]:
    names, count = list[str](), 0
    async for page in pages(client, tracker.name, ListRows(kind="schedules"), sys.maxsize, timeout):
        found = [row["name"] for row in page.rows if row["payload"]["type"] not in tracker.versions.by_start]
        names, count = [*names, *found][: _NAMED + 1], count + len(found)
    problem = (
        f'Saga "{tracker.name}": no version in this code takes the start of {counted(count, "schedule")}: '
        f"{_some(names)}. Set each again with a start that it takes, or remove it; "
        f"see `sagabus schedules {tracker.name}`."
    )
    return [problem] if count else []


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)


def _say(services: list[str], problems: list[str], warnings: list[str], json: bool) -> None:
    if json:
        return say_json({"services": services, "problems": problems, "warnings": warnings})
    for problem in problems:
        say(f"problem: {problem}")
    for warning in warnings:
        say(f"warning: {warning}")
    checked = f"Checked {', '.join(services)}: " if services else ""
    say(f"{checked}{counted(len(problems), 'problem')}, {counted(len(warnings), 'warning')}.")
