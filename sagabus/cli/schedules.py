"""`sagabus schedule`, `schedules` and `unschedule`."""

from datetime import datetime
from functools import partial
from typing import Annotated

import typer

from sagabus.cli.connect import require_saga, with_client
from sagabus.cli.options import Json, MessageText, MessageType, SagaName, Timeout, with_group, with_settings
from sagabus.cli.output import moment, say, say_json, warn
from sagabus.cli.pages import Paging, View, say_rows
from sagabus.cli.payload import read_message
from sagabus.cli.views import one_line
from sagabus.client import Client
from sagabus.client.runs import PATIENCE
from sagabus.client.schedules import set_schedule
from sagabus.errors import BadInput, NotFound
from sagabus.settings import Settings
from sagabus.wire.claims import ListRows, Schedule
from sagabus.wire.messages import service_of
from sagabus.wire.schedules import Scheduled

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name, which begins its runs' ProcessIds.")]

_SCHEDULES = View(
    ListRows(kind="schedules"),
    Schedule,
    "schedules",
    {
        "NAME": lambda each: each.name,
        "CRON": lambda each: each.cron,
        "ZONE": lambda each: each.zone,
        "NEXT": lambda each: _moment(each.next),
        "LAST": lambda each: _moment(each.last) if each.last else "never",
        "START": lambda each: one_line(each.payload.text),
    },
)


@with_settings
def schedule(
    settings: Settings,
    name: Name,
    type_name: MessageType,
    text: MessageText,
    cron: Annotated[str, typer.Option(metavar="LINE", help="Five fields, in quotes, such as '0 9 1 * *'.")],
    zone: Annotated[str, typer.Option(metavar="NAME", help="Such as Europe/Berlin.")] = "UTC",
    saga: Annotated[str | None, typer.Option(metavar="NAME", help="The saga that an event is to start.")] = None,
    timeout: Timeout = PATIENCE,
    json: Json = False,
) -> None:
    """Start a run with this message at each time of a cron line. A schedule of the same name is replaced."""
    payload, service = read_message(type_name, text), service_of(type_name) if saga is None else saga

    async def ask(client: Client) -> Scheduled:
        meta = await require_saga(client, service)
        # The tracker would refuse it too, but leave a dead letter.
        if type_name not in (starts := sorted({fact["graph"]["start"] for fact in meta.of_kind("plan")})):
            raise BadInput(f'Saga "{service}" does not start with {type_name[:100]!r}. Give {" or ".join(starts)}.')
        return await set_schedule(client.connection, name, payload, cron=cron, zone=zone, saga=service, timeout=timeout)

    reply = with_client(settings, ask)
    made, old = reply.schedule, reply.replaced
    if old and (old.cron, old.zone, old.payload) != (made.cron, made.zone, made.payload):
        warn(f"It replaces one with {old.cron!r} in {old.zone}, and the start {one_line(old.payload.text)}")
    say_json(made) if json else say(f'Schedule {name} of "{service}" is set. Its next time is {_moment(made.next)}.')


@with_settings
@with_group("paging", Paging)
def schedules(settings: Settings, paging: Paging, saga: SagaName) -> None:
    """List a saga's schedules in the order of their names."""
    with_client(settings, partial(say_rows, saga, _SCHEDULES, paging))


@with_settings
def unschedule(settings: Settings, saga: SagaName, name: Name, timeout: Timeout = PATIENCE, json: Json = False) -> None:
    """Remove a schedule. The runs that it has started go on."""

    async def ask(client: Client) -> bool:
        await require_saga(client, saga)
        return await client.unschedule(saga, name, timeout)

    if not with_client(settings, ask):
        raise NotFound(f'Saga "{saga}" has no schedule {name!r}. See `sagabus schedules {saga}`.')
    say_json({"saga": saga, "name": name}) if json else say(f'Schedule {name} of "{saga}" is removed.')


def _moment(time: datetime) -> str:
    return moment(round(1000 * time.timestamp()))
