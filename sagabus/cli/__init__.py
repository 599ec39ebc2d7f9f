"""The `sagabus` command. A subcommand's module is imported only when it is used."""

import importlib
import io
import sys
from importlib.metadata import version
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from sagabus.cli.output import warn
from sagabus.errors import BadInput, Conflict, NotFound, Refused, SagabusError, Unavailable

# Each command's "module:function", or "module:Typer", and its line in the help.
COMMANDS = {
    "init": ("init:init", "Copy the example shop into a folder."),
    "dev": ("dev:dev", "Run a package on a temporary broker, one process per module."),
    "broker": ("broker:broker", "Run a single-node Apache Kafka on loopback."),
    "run": ("run:run", "Run the sagas and participants in some modules."),
    "send": ("send:send", "Send a command, a start, an event or a signal."),
    "show": ("runs:show", "Show one run and its timeline."),
    "list": ("runs:list_runs", "List runs by status, step, version, age and indexed values."),
    "search": ("runs:search", "Find runs in all sagas, by ProcessId or indexed value."),
    "cancel": ("repair:cancel", "Roll runs back."),
    "pause": ("repair:pause", "Hold runs still until they are retried or resolved."),
    "retry": ("repair:retry", "Try stuck, paused or overdue runs again now."),
    "resolve": ("repair:resolve", "Declare an open step or compensation done or failed."),
    "schedule": ("schedules:schedule", "Start a run at each time of a cron line."),
    "schedules": ("schedules:schedules", "List a saga's schedules."),
    "unschedule": ("schedules:unschedule", "Remove a schedule."),
    "locks": ("keys:locks", "List the held keys of a lock, and their holders."),
    "unmatched": ("keys:unmatched", "List the events whose value no run has claimed."),
    "dead": ("dead:dead", "List, show, replay and dismiss dead letters."),
    "forget": ("vault:forget", "Erase a subject's key, so that its sealed data never opens again."),
    "rewrap": ("vault:rewrap", "Move the vault to a new master key."),
    "sweep": ("sweep:sweep", "Delete the blobs that nothing refers to any more."),
    "adopt": ("adopt:adopt", "Accept a topic that was deleted and created again."),
    "check": ("check:check", "Report every problem in some modules."),
    "graph": ("graph:graph", "Print sagas as Mermaid flowcharts."),
    "schemas": ("schemas:schemas", "Export and check JSON Schema and AsyncAPI."),
    "topics": ("topics:topics", "List or create the topics of some modules, or print their ACLs."),
    "simulate": ("simulate:simulate", "Explore a saga under faults."),
    "monitor": ("monitor:monitor", "Serve the dashboard and the HTTP API."),
    "repartition": ("repartition:repartition", "Change a namespace's partition count."),
}

# Any other error is 1. Mistakes on the command line are 2 as well.
_EXIT_CODES = {BadInput: 2, NotFound: 3, Refused: 4, Conflict: 4, Unavailable: 5}
_PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _Lazy(TyperGroup):
    """Holds only each command's name and line of help until one is chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: TyperCommand(name, short_help=line) for name, (_, line) in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = _load(args[0])
        return super().resolve_command(ctx, args)


def _load(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(":")
    target = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    holder = typer.Typer(**_PLAIN)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name)
    else:
        holder.command(name)(target)
    return typer.main.get_group(holder).commands[name]


def _show_version(asked: bool) -> None:
    if asked:
        # The build puts all that it compiles in this one library.
        build = "compiled" if find_spec("sagabus._compiled__mypyc") else "not compiled"
        print(f"sagabus {version('sagabus')} ({build})")
        raise typer.Exit


app = typer.Typer(cls=_Lazy, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]}, **_PLAIN)


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and build.")] = False,
) -> None:
    """Sagas on Apache Kafka. Settings come from flags, or from SAGABUS_* variables."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(prog_name="sagabus")
    except SagabusError as error:
        for line in str(error).split("\n"):
            warn(line)
        sys.exit(next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1))
