"""`sagabus dead`."""

import asyncio
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any, TextIO

import typer

from sagabus.cli.connect import with_client
from sagabus.cli.options import DryRun, Json, Yes, confirm, with_settings
from sagabus.cli.output import counted, moment, say, say_json, say_table, warn
from sagabus.client import Client
from sagabus.client import dead as letters
from sagabus.client.dead import DeadLetter
from sagabus.errors import BadInput, Refused
from sagabus.settings import Settings

dead = typer.Typer(no_args_is_help=True, help="Records that a service could not use, each kept with the reason.")

Service = Annotated[str, typer.Argument(metavar="SERVICE", help="A saga's or a participant's name.")]

_SHOWN = 20
_AT_ONCE = 500


@dead.command("list")
@with_settings
def list_letters(
    settings: Settings,
    service: Annotated[str | None, typer.Argument(metavar="SERVICE", help="Default: all of them.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The most to list.")] = 100,
    json: Json = False,
) -> None:
    """List dead letters, newest first."""

    async def read(client: Client) -> list[DeadLetter]:
        names = await letters.services(client) if service is None else [service]
        return [letter for name in names for letter in await letters.latest(client, name, limit + 1)]

    found = sorted(with_client(settings, read), key=lambda letter: -letter.record.timestamp)
    _say_letters(found[:limit], json)
    if not found and not json:
        say("There are no dead letters.")
    if len(found) > limit:
        warn("There are more. Raise --limit.")


@dead.command()
@with_settings
def show(
    settings: Settings,
    service: Service,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `dead list` gives it.")],
    json: Json = False,
) -> None:
    """Show one dead letter: its reason, origin, key, headers and value."""
    details = with_client(settings, lambda client: letters.letter(client, service, id)).details()
    if json:
        return say_json(details)
    say_table(
        [
            ("Reason", details["reason"]),
            ("At", moment(details["at"])),
            ("Origin", details["origin"]),
            ("Key", _or_null(details["key"])),
            *(("Header", f"{name}: {_or_null(value)}") for name, value in details["headers"].items()),
            ("Value", _or_null(details["value"])),
        ]
    )


@dead.command()
@with_settings
def replay(
    settings: Settings,
    service: Service,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="As `dead list` gives them.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every letter that can be replayed.")] = False,
    type_name: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Every one of this type.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Hand dead letters to their service again, unchanged, once it has been mended. They stay in the list."""
    if bool(ids) == (every or type_name is not None):
        raise BadInput("Name the letters to replay, or choose them with --all or --type; not both.")
    chosen = with_client(settings, lambda client: _choose(client, service, ids or [], type_name))
    what = f'{counted(len(chosen), "dead letter")} to "{service}"'
    if dry_run:
        _say_letters(chosen, json)
        return warn(f"Would replay {what}. Nothing was done.")
    if chosen and not ids:
        _say_letters(chosen[:_SHOWN], False, sys.stderr)
        confirm(f"Replay {what}?", yes)
    with_client(settings, lambda client: _replay(client, chosen))
    if json:
        return say_json({"replayed": [letter.id for letter in chosen]})
    say(f"Replayed {what}. One that it still cannot use becomes a new dead letter.")


async def _choose(client: Client, service: str, ids: list[str], type_name: str | None) -> list[DeadLetter]:
    if ids:
        found = [await letters.letter(client, service, id) for id in ids]
    else:
        found = [each async for each in letters.letters(client, service) if type_name in (None, each.record.type)]
    hindered = [f"Dead letter {each.id} cannot be replayed. {each.obstacle}" for each in found if each.obstacle]
    if hindered and ids:
        raise Refused("\n".join(hindered))
    if hindered:
        warn(f"Passing over {len(hindered):,}, such as this. {hindered[0]}")
    # A letter that failed again after an earlier replay is there twice.
    return list({letter.origin: letter for letter in found if not letter.obstacle}.values())


async def _replay(client: Client, chosen: list[DeadLetter]) -> None:
    waiting = iter(chosen)
    while some := list(islice(waiting, _AT_ONCE)):
        await asyncio.gather(*(letters.replay(client, letter) for letter in some))


def _say_letters(found: Sequence[DeadLetter], json: bool, file: TextIO | None = None) -> None:
    summaries = [letter.summary() for letter in found]
    if json:
        for summary in summaries:
            say_json(summary)
    elif summaries:
        rows = [
            (s["service"], s["id"], moment(s["at"]), s["type"][:100], s["process_id"], s["reason"]) for s in summaries
        ]
        say_table([("SERVICE", "ID", "AT", "TYPE", "RUN", "REASON"), *rows], file)


def _or_null(text: Any) -> str:
    return "(null)" if text is None else str(text)
