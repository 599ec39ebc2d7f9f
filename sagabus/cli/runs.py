"""`sagabus show`, `list` and `search`."""

from typing import Annotated

import typer

from sagabus.cli.connect import require_saga, with_client
from sagabus.cli.filters import Filter
from sagabus.cli.options import Json, SagaName, Timeout, with_group, with_settings
from sagabus.cli.output import say, say_json, warn
from sagabus.cli.views import say_matches, say_run, say_runs
from sagabus.client import Client
from sagabus.client.runs import PATIENCE
from sagabus.client.search import Findings, deployed_sagas
from sagabus.client.search import search as search_sagas
from sagabus.errors import NotFound, Unavailable
from sagabus.settings import Settings
from sagabus.wire.requests import RunStatus, RunSummary

_PAGE = 1000


@with_settings
def show(
    settings: Settings,
    saga: SagaName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The run's ProcessId.")],
    timeout: Timeout = PATIENCE,
    json: Json = False,
) -> None:
    """Show a run's status, what it waits for, and its timeline."""

    async def ask(client: Client) -> RunStatus:
        await require_saga(client, saga)
        try:
            return await client.status(saga, id, timeout)
        except NotFound as error:
            raise NotFound(f"{error} A start that was refused is in `sagabus dead list {saga}`.") from None

    run = with_client(settings, ask)
    say_json(run) if json else say_run(run)


@with_settings
@with_group("chosen", Filter)
def list_runs(
    settings: Settings,
    chosen: Filter,
    saga: SagaName,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The most runs to list.")] = 100,
    after: Annotated[str, typer.Option(metavar="ID", help="Go on after this ProcessId.")] = "",
    timeout: Timeout = PATIENCE,
    json: Json = False,
) -> None:
    """List a saga's runs in the order of their ProcessIds."""

    async def ask(client: Client) -> tuple[list[RunSummary], bool]:
        await require_saga(client, saga)
        runs: list[RunSummary] = []
        cursor: str | None = after
        while cursor is not None and len(runs) < limit:
            page = await client.page(saga, timeout, **chosen.fields, after=cursor, limit=min(_PAGE, limit - len(runs)))
            runs += page.runs
            cursor = page.after
        return runs, cursor is not None

    runs, more = with_client(settings, ask)
    if json:
        for run in runs:
            say_json(run)
    else:
        say_runs(runs) if runs else say(f'No run of "{saga}" matches.')
    if more:
        warn(f"There may be more. Raise --limit, or go on with --after {runs[-1].process_id!r}.")


@with_settings
def search(
    settings: Settings,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The beginning of a ProcessId, or an indexed value.")],
    limit: Annotated[int, typer.Option(min=1, max=_PAGE, metavar="N", help="The most runs of each saga.")] = 100,
    timeout: Timeout = PATIENCE,
    json: Json = False,
) -> None:
    """Find runs in all the sagas of the namespace."""

    async def ask(client: Client) -> Findings:
        return await search_sagas(client, await deployed_sagas(client), text, limit, timeout)

    found = with_client(settings, ask)
    runs = [run for each in found.sagas for run in each.runs]
    if json:
        for run in runs:
            say_json(run)
    elif runs:
        say_matches(runs)
    if more := [each.saga for each in found.sagas if each.more]:
        warn(f"There may be more in {', '.join(more)}. Raise --limit, or use `sagabus list --where`.")
    if errors := [each.error for each in found.sagas if each.error]:
        raise Unavailable("\n".join(filter(None, [found.note, *errors])))
    if not runs:
        raise NotFound(found.note)
