"""`sagabus send`."""

import asyncio
import shlex
from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from sagabus.cli.connect import exists, read_meta, require, require_saga, with_client
from sagabus.cli.options import Json, MessageText, MessageType, Timeout, seconds_in, with_settings
from sagabus.cli.output import moment, say, say_json
from sagabus.cli.payload import read_message
from sagabus.cli.views import one_line, say_outcome
from sagabus.client import Client, Run
from sagabus.client.records import Draft, delayed, draft
from sagabus.client.replies import Slot
from sagabus.client.watch import Watch
from sagabus.errors import BadInput, NotFound, Unavailable
from sagabus.log.meta import Meta
from sagabus.settings import Settings
from sagabus.tracker.deploys import awaited_types
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.messages import service_of
from sagabus.wire.requests import Outcome
from sagabus.wire.routing import Channel

NOT_COMPLETED = 6


@dataclass(frozen=True)
class Route:
    kind: Literal["command", "start", "event", "keyed event", "signal"]
    service: str
    channel: Channel
    saga: str | None = None


@with_settings
def send(
    settings: Settings,
    type_name: MessageType,
    text: MessageText,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The ProcessId. Default: a new one.")] = None,
    saga: Annotated[str | None, typer.Option(metavar="NAME", help="The saga to start or signal with an event.")] = None,
    event: Annotated[bool, typer.Option("--event", help="Publish it as an event of its service.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="For the run's end, or the command's answer.")] = False,
    delay: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 90s, 15m, 2h or 7d.")] = None,
    timeout: Timeout = 60,
    json: Json = False,
) -> None:
    """Send a message to the service that the first segment of its type names.

    To a saga it is a start or a signal, as the saga declares. To a participant it is a command, unless --event.
    """
    payload = read_message(type_name, text)
    seconds = 0 if delay is None else seconds_in(delay, "--delay", "a length of time")

    async def work(client: Client) -> None:
        connection = client.connection
        message_id = connection.next_id()
        process_id = message_id if id is None else id
        record = draft(connection.source, message_id, payload, process_id)
        route = await _route(client, type_name, saga, event)
        if route.kind == "signal" and id is None:
            raise BadInput(f'{type_name} is a signal to one run of "{route.saga}". Name that run with --id.')
        if wait and route.kind == "event":
            raise BadInput("An event has no answer to wait for. Drop --wait, or name the saga it is for with --saga.")
        if wait and route.kind == "keyed event":
            raise BadInput(f"{type_name} finds its run by a field, so there is no run to wait for. Drop --wait.")
        if delay is not None and route.kind not in ("start", "command"):
            raise BadInput(f"Only a start or a command can be delayed, and {type_name} is neither. Drop --delay.")
        await _require_topic(client, route, type_name)
        due = None if delay is None else delayed(record, connection.log.now(), seconds)
        record = record._replace(service=route.service, channel=route.channel)
        if wait:
            await _send_and_wait(client, record, route, process_id, seconds + timeout, json)
        else:
            await connection.sender.send(record)
            _say_sent(type_name, route, process_id, due, id is not None, json)

    with_client(settings, work)


async def _route(client: Client, type_name: str, saga: str | None, event: bool) -> Route:
    """No class is at hand to say what the type is, but each saga has recorded what it starts with and waits for."""
    service = service_of(type_name)
    if event and saga is None:
        return Route("event", service, "events")
    meta = await (read_meta(client, service) if saga is None else require_saga(client, saga))
    saga = saga or service
    starts = {fact["graph"]["start"]: fact["starts_with_command"] for fact in meta.of_kind("plan")}
    if not starts:
        if not meta.facts and await exists(client, service, "meta"):
            raise NotFound(f'"{service}" has topics but has never run, so what it takes is unknown. Start it first.')
        return Route("command", service, "commands")
    if type_name in starts:
        return Route("start", *((saga, "commands") if starts[type_name] else (service, "events")), saga)
    if type_name in awaited_types(meta):
        return Route(_kind_awaited(meta, type_name), *((service, "events") if event else (saga, "commands")), saga)
    known = ", ".join(sorted({*starts, *awaited_types(meta)}))
    raise BadInput(f'Saga "{saga}" does not know the type {type_name}. It takes: {known}.')


async def _require_topic(client: Client, route: Route, type_name: str) -> None:
    try:
        await require(client, route.service, route.channel)
    except NotFound:
        if route.kind == "command" and await exists(client, route.service, "events"):
            raise BadInput(
                f'"{route.service}" takes no commands here. If {type_name} is an event, add --event.'
            ) from None
        raise


def _kind_awaited(meta: Meta, type_name: str) -> Literal["keyed event", "signal"]:
    """By the version that was last deployed with it."""
    steps = [step for fact in meta.of_kind("plan") for step in fact["graph"]["steps"].values()]
    return "keyed event" if "key" in [step for step in steps if type_name in step["awaits"]][-1] else "signal"


async def _send_and_wait(
    client: Client, record: Draft, route: Route, process_id: str, timeout: float, json: bool
) -> None:
    connection, replier = client.connection, route.saga or route.service
    slot = await connection.replies.slot(replier)
    record.headers.append((h.REPLY_TO, slot.reply_to))
    await connection.sender.send(record)
    try:
        async with asyncio.timeout(timeout):
            if route.kind == "command":
                return await _say_answer(slot, process_id, json)
            if route.kind == "signal":
                outcome = await _unless_refused(Run(Watch(connection, replier, process_id)), slot)
            else:
                outcome = await Run(Watch(connection, replier, process_id, slot)).result()
    except TimeoutError:
        look = f"see `{_show(replier, process_id)}`" if route.saga else f'check that "{replier}" is running'
        raise Unavailable(f"It was sent, and is kept, but has not ended within {timeout:g} s: {look}.") from None
    say_json({"saga": replier, "process_id": process_id, **dict(outcome)}) if json else say_outcome(process_id, outcome)
    if outcome.status != "completed":
        raise typer.Exit(NOT_COMPLETED)


async def _unless_refused(run: Run, slot: Slot) -> Outcome:
    """The only reply that a signal ever gets is a refusal."""
    outcome, refusal = asyncio.create_task(run.result()), asyncio.create_task(slot.arrived.wait())
    try:
        await asyncio.wait([outcome, refusal], return_when=asyncio.FIRST_COMPLETED)
        if refusal.done():
            slot.read({})  # raises what the reply says
        return outcome.result()
    finally:
        outcome.cancel()
        refusal.cancel()


async def _say_answer(slot: Slot, process_id: str, json: bool) -> None:
    await slot.arrived.wait()
    if slot.error or slot.type in ("sagabus.rejected", "sagabus.error"):
        slot.read({})  # raises what the reply says
    answer = Payload(type=slot.type, text=slot.body.decode(errors="replace"))
    say_json({"process_id": process_id, "answer": answer}) if json else say(f"{answer.type} {one_line(answer.text)}")


def _say_sent(type_name: str, route: Route, process_id: str, due: int | None, may_exist: bool, json: bool) -> None:
    if json:
        sent = {"type": type_name, "kind": route.kind, "saga": route.saga, "process_id": process_id}
        return say_json(sent | ({"due": due} if due else {}))
    if route.kind == "keyed event":
        return say(
            f"Sent the event {type_name}. Until a run claims its value, it is in: sagabus unmatched {route.saga}"
        )
    later = f", due at {moment(due)}" if due else ""
    if due and may_exist and route.kind == "start":
        later += " unless a run has that ProcessId already"
    follow = f" Follow it with: {_show(route.saga, process_id)}" if route.saga else ""
    say(f"Sent the {route.kind} {type_name} with ProcessId {process_id}{later}.{follow}")


def _show(saga: str, process_id: str) -> str:
    return shlex.join(["sagabus", "show", saga, *["--"] * process_id.startswith("-"), process_id])
