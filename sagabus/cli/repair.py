"""`sagabus cancel`, `pause`, `retry` and `resolve`, for one run or for all that pass a filter."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

from sagabus.cli.connect import require_saga, with_client
from sagabus.cli.filters import Filter, live_runs
from sagabus.cli.options import (
    Command,
    DryRun,
    Json,
    SagaName,
    Timeout,
    Yes,
    confirm,
    signed,
    with_group,
    with_settings,
)
from sagabus.cli.output import counted, say, say_json, warn
from sagabus.cli.payload import read_json
from sagabus.cli.views import say_run, say_runs
from sagabus.client import Client
from sagabus.client.bulk import Report, for_many, repair_all
from sagabus.client.runs import PATIENCE
from sagabus.errors import BadInput, Refused, Unavailable
from sagabus.settings import Settings
from sagabus.wire.builtin import Payload
from sagabus.wire.requests import Action, Repair, RunStatus, RunSummary

_SHOWN = 20
_PAUSED = "It is paused, so somebody may be mending it by hand. Repair it alone, or add --include-paused."
_GONE = "It has moved on since you looked, and no longer passes the filter. Nothing was done."


@dataclass
class Order:
    """What every repair is given."""

    saga: SagaName
    id: Annotated[str | None, typer.Argument(metavar="ID", help="One run's ProcessId, in place of a filter.")] = None
    why: Annotated[str, typer.Option("--why", "--reason", metavar="TEXT", help="Kept in the timeline.")] = ""
    who: Annotated[str | None, typer.Option(metavar="NAME", help="Kept in the timeline. Default: your login.")] = None
    every: Annotated[bool, typer.Option("--all", help="Every run that has not ended.")] = False
    seen: Annotated[
        str | None, typer.Option(metavar="REVISION", help="As `show` printed it. Refuse if the run has moved on.")
    ] = None
    include_paused: Annotated[bool, typer.Option("--include-paused", help="With a filter: paused runs too.")] = False
    dry_run: DryRun = False
    yes: Yes = False
    timeout: Timeout = PATIENCE
    json: Json = False


def _repair_command(command: Command) -> Command:
    return with_settings(with_group("chosen", Filter)(with_group("order", Order)(command)))


@_repair_command
def cancel(settings: Settings, order: Order, chosen: Filter) -> None:
    """Roll runs back. One that is past its pivot refuses."""
    _carry_out(settings, order, chosen, _request("cancel", order))


@_repair_command
def pause(settings: Settings, order: Order, chosen: Filter) -> None:
    """Send nothing more for runs, and fire none of their timers, until `retry` or `resolve`."""
    _carry_out(settings, order, chosen, _request("pause", order))


@_repair_command
def retry(settings: Settings, order: Order, chosen: Filter) -> None:
    """End a pause, and try now whatever is stuck, between retries or overdue; with --step, only that step."""
    _carry_out(settings, order, chosen, _request("retry", order, step=chosen.step))


@_repair_command
def resolve(
    settings: Settings,
    order: Order,
    chosen: Filter,
    verdict: Annotated[Literal["done", "failed"], typer.Option("--as", help="What really happened.")],
    item: Annotated[int | None, typer.Option(min=0, metavar="N", help="Which item of a fan-out, from 0.")] = None,
    answer: Annotated[str | None, typer.Option(metavar="JSON", help="The answer, a file's name, or -.")] = None,
    answer_type: Annotated[str, typer.Option(metavar="TYPE", help="Needed if the step has several.")] = "",
) -> None:
    """Give your word for an open command, compensation or wait. Name it with --step if several are open."""
    if answer_type and answer is None:
        raise BadInput("--answer-type needs --answer. Give {} if the answer has no fields.")
    payload = None if answer is None else Payload(type=answer_type, text=read_json(answer))
    request = _request("resolve", order, step=chosen.step, item=item, verdict=verdict, answer=payload)
    _carry_out(settings, order, chosen, request)


def _request(action: Action, order: Order, **fields: Any) -> Repair:
    return signed(Repair, order.who, action=action, why=order.why, seen=order.seen, **fields)


def _carry_out(settings: Settings, order: Order, chosen: Filter, request: Repair) -> None:
    order.include_paused |= chosen.paused
    if order.id is None:
        if not chosen.fields and not order.every:
            raise BadInput("Name a run, give a filter such as --status stuck, or say --all.")
        return _repair_many(settings, order, chosen, for_many(request, order.include_paused))
    if order.every or chosen.fields.keys() - ({"step"} if request.step else set()):
        raise BadInput("Name one run or give a filter, not both.")
    _repair_one(settings, order, order.id, request)


def _repair_one(settings: Settings, order: Order, id: str, request: Repair) -> None:
    async def ask(client: Client) -> RunStatus:
        await require_saga(client, order.saga)
        run = client.run(order.saga, id)
        return await (run.status(order.timeout) if order.dry_run else run.repair(request, order.timeout))

    status = with_client(settings, ask)
    if order.dry_run:
        warn(f"Would {request.action} this run:")
    say_json(status) if order.json else say_run(status)


def _repair_many(settings: Settings, order: Order, chosen: Filter, request: Repair) -> None:
    async def find(client: Client) -> list[RunSummary]:
        await require_saga(client, order.saga)
        return await live_runs(client, order.saga, order.timeout, **chosen.fields)

    found = with_client(settings, find)
    paused = {run.process_id for run in found if run.paused and request.skip_paused}
    runs = [run for run in found if run.process_id not in paused]
    if paused:
        warn(f"Leaving out {counted(len(paused), 'paused run')}, which --include-paused would take.")
    what = f'{request.action} {counted(len(runs), "run")} of "{order.saga}"'
    if order.dry_run:
        return _say_dry_run(runs, what, order.json)
    if runs:
        say_runs(runs[:_SHOWN], sys.stderr)
        if len(runs) > _SHOWN:
            warn(f"... and {len(runs) - _SHOWN:,} more, which --dry-run lists.")
        confirm(f"{what[0].upper()}{what[1:]}?", order.yes)
    seen = {run.process_id: run.revision for run in runs}
    # The question may have stood for long. A run that has left the filter since needs no repair, which is no error.
    gone = seen.keys() - {run.process_id for run in with_client(settings, find)} if runs and not order.yes else set()
    ids = [id for id in seen if id not in gone]
    report = with_client(
        settings,
        lambda client: repair_all(
            client, order.saga, ids, request, order.timeout, seen=seen, include_paused=order.include_paused
        ),
    )
    for left, why in (paused, _PAUSED), (gone, _GONE):
        report.refused |= {id: f'Run {id!r} of "{order.saga}": {why}' for id in sorted(left)}
    _say_report(report, request.action, order.json)
    if len(report.refused) > len(gone):
        raise Refused(f"{counted(len(report.refused), 'run')} did not take the {request.action}.")


def _say_dry_run(runs: list[RunSummary], what: str, json: bool) -> None:
    if json:
        for run in runs:
            say_json(run)
    elif runs:
        say_runs(runs)
    warn(f"Would {what}. Nothing was done.")


def _say_report(report: Report, action: Action, json: bool) -> None:
    if json:
        say_json(report)
    else:
        say(f"{counted(len(report.repaired), 'run')} took the {action}.")
        for reason in list(report.refused.values())[:_SHOWN]:
            warn(reason)
        if len(report.refused) > _SHOWN:
            warn(f"... and {len(report.refused) - _SHOWN:,} more were left alone.")
    if report.unanswered:
        raise Unavailable(
            f"{len(report.unanswered):,} went unanswered, so {len(report.unsent):,} more were left alone. "
            f"{next(iter(report.unanswered.values()))}"
        )
