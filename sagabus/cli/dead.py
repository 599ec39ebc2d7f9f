"""`sagabus dead`."""

import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TextIO

import typer

from sagabus.cli.connect import with_client
from sagabus.cli.options import DryRun, Json, Yes, confirm, signed, with_group, with_settings
from sagabus.cli.output import counted, moment, say, say_json, say_table, warn
from sagabus.client import Client
from sagabus.client import dead as letters
from sagabus.client.dead import Index, Letter, Query, Report, State
from sagabus.errors import BadInput, Refused
from sagabus.settings import Settings
from sagabus.wire.marks import Action, Signature

dead = typer.Typer(no_args_is_help=True, help="Records that a service could not use, each kept with the reason.")

Service = Annotated[str, typer.Argument(metavar="SERVICE", help="A saga's or a participant's name.")]
Type = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only those of this type.")]
Search = Annotated[str | None, typer.Option(metavar="TEXT", help="Only those with this in ProcessId, type or reason.")]

_SHOWN = 20


@dataclass
class Order:
    """What a replay and a dismissal are given."""

    service: Service
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="As `dead list` gives them.")] = None
    every: Annotated[bool, typer.Option("--all", help="Every open letter.")] = False
    type_name: Type = None
    search: Search = None
    why: Annotated[str, typer.Option(metavar="TEXT", help="Kept with each letter.")] = ""
    who: Annotated[str | None, typer.Option(metavar="NAME", help="Kept with each letter. Default: your login.")] = None
    dry_run: DryRun = False
    yes: Yes = False
    json: Json = False

    def __post_init__(self) -> None:
        if bool(self.ids) == (self.every or self.type_name is not None or self.search is not None):
            raise BadInput("Name the letters, or choose them with --all, --type or --search; not both.")
        # An unset shell variable must not widen the choice to every letter.
        if self.search is not None and not self.search.strip():
            raise BadInput("--search is empty. Give it a value, or use --all.")

    def chosen(self, index: Index) -> list[Letter]:
        if self.ids:
            return [index.letter(id) for id in self.ids]
        return Query("open", self.type_name, self.search or "").oldest_first(index)


@dead.command("list")
@with_settings
def list_letters(
    settings: Settings,
    service: Annotated[str | None, typer.Argument(metavar="SERVICE", help="Default: all of them.")] = None,
    state: Annotated[Literal[State, "all"] | None, typer.Option(help="Default: open; with --json, all.")] = None,
    type_name: Type = None,
    search: Search = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The most to list.")] = 100,
    after: Annotated[str | None, typer.Option(metavar="PLACE", help="Go on where the last list ended.")] = None,
    json: Json = False,
) -> None:
    """List dead letters, newest first."""

    async def read(client: Client) -> list[Index]:
        return [await _read(client, name) for name in ([service] if service else await letters.services(client))]

    # Programs that were written before letters had states expect them all.
    state = state or ("all" if json else "open")
    wanted = Query(None if state == "all" else state, type_name, search or "")
    page = letters.page(with_client(settings, read), wanted, limit, after)
    _say_letters(page.letters, json)
    if not json:
        by_state = ", ".join(f"{count:,} {name}" for name, count in page.states.most_common())
        matching = " that match" if type_name is not None or search else ""
        others = " See the others with --state." if page.total < page.states.total() else ""
        say(f"Dead letters{matching}: {by_state}.{others}" if by_state else f"There are no dead letters{matching}.")
    if page.after:
        warn(f"There are more: {page.total:,} in all. Raise --limit, or go on with --after {page.after}")


@dead.command()
@with_settings
def show(
    settings: Settings,
    service: Service,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `dead list` gives it.")],
    json: Json = False,
) -> None:
    """Show one dead letter: its state, marks, reason, origin, key, headers and value."""

    async def read(client: Client) -> tuple[Letter, dict[str, Any]]:
        index = await _read(client, service)
        letter = index.letter(id)
        return letter, letters.details(letter, (await index.records([letter]))[letter])

    letter, details = with_client(settings, read)
    if json:
        return say_json(details)
    say_table(
        [
            ("State", f"{letter.state}. {letter.standing()}" if letter.state != "open" else "open"),
            *(("Mark", _mark(mark)) for mark in details["marks"]),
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
@with_group("order", Order)
def replay(
    settings: Settings,
    order: Order,
    again: Annotated[bool, typer.Option("--again", help="With ids: also if they are waiting or were taken.")] = False,
) -> None:
    """Hand dead letters to their service again, unchanged, once it has been mended."""
    if again and not order.ids:
        raise BadInput("--again is for letters that you name. Give their ids.")

    def choose(index: Index) -> list[Letter]:
        chosen = order.chosen(index)
        if order.ids:
            letters.check_replayable(chosen)
        elif hindered := [each for each in chosen if each.obstacle]:
            first, chosen = hindered[0], [each for each in chosen if not each.obstacle]
            warn(f"Passing over {len(hindered):,}, such as {first.id}, which cannot be replayed. {first.obstacle}")
        return chosen

    act = partial(letters.replay_named, again=again) if order.ids else letters.replay
    report = _carry_out(settings, order, "replay", choose, act)
    if report and report.done and not order.json:
        say(f"See what came of it with `sagabus dead list {order.service} --state all`.")


@dead.command()
@with_settings
@with_group("order", Order)
def dismiss(settings: Settings, order: Order) -> None:
    """Take open dead letters off the list without handling them. Their service need not be running."""
    report = _carry_out(settings, order, "dismiss", order.chosen, letters.dismiss)
    if report and order.ids and any(letter.state != "dismissed" for letter in report.left):
        raise Refused("Only an open letter can be dismissed.")


def _carry_out(
    settings: Settings,
    order: Order,
    action: Action,
    choose: Callable[[Index], list[Letter]],
    act: Callable[[Index, list[Letter], Signature], Awaitable[Report]],
) -> Report | None:
    signature = signed(Signature, order.who, why=order.why)

    async def main(client: Client) -> Report | None:
        index = await _read(client, order.service)
        chosen = choose(index)
        what = f'{counted(len(chosen), "dead letter")} of "{order.service}"'
        if order.dry_run:
            _say_letters(chosen, order.json)
            warn(f"Would {action} {what}. Nothing was done.")
            return None
        if chosen and not order.ids:
            _say_letters(chosen[:_SHOWN], False, sys.stderr)
            _confirm(f"{action.capitalize()} {what}?", order.yes)
        return await act(index, chosen, signature)

    if (report := with_client(settings, main)) is None:
        return None
    done = f"{action}ed"
    if report.warning:
        warn(report.warning)
    for letter in report.left[:_SHOWN]:
        warn(f"Dead letter {letter.id} was left alone. {letter.standing()}")
    if len(report.left) > _SHOWN:
        warn(f"So were {len(report.left) - _SHOWN:,} more.")
    if order.json:
        say_json({done: [letter.id for letter in report.done]})
    else:
        say(f'{done.capitalize()} {counted(len(report.done), "dead letter")} of "{order.service}".')
    return report


def _confirm(question: str, yes: bool) -> None:
    """The loop's handler of Ctrl-C only cancels a task, which would not end a prompt."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        confirm(question, yes)
    finally:
        signal.signal(signal.SIGINT, handler)


async def _read(client: Client, service: str) -> Index:
    index = Index(client, service)
    await index.refresh()
    if note := index.note():
        warn(note)
    return index


def _say_letters(found: Sequence[Letter], json: bool, file: TextIO | None = None) -> None:
    if json:
        for letter in found:
            say_json(letter.summary())
    elif found:
        rows = [
            (each.service, each.id, moment(each.at), each.state, each.type[:100], each.process_id, each.reason)
            for each in found
        ]
        say_table([("SERVICE", "ID", "AT", "STATE", "TYPE", "RUN", "REASON"), *rows], file)


def _mark(mark: dict[str, Any]) -> str:
    outcome = f" ({mark['outcome']})" if mark["action"] == "replay" else ""
    return f"{moment(mark['at'])} {mark['action']} by {mark['who']}{outcome}{mark['why'] and ': '}{mark['why']}"


def _or_null(text: Any) -> str:
    return "(null)" if text is None else str(text)
