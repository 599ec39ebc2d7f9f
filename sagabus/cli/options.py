"""The options that commands share."""

import functools
import getpass
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, ValidationError

from sagabus.errors import BadInput, Refused
from sagabus.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Print JSON, one value to a line.")]
MessageText = Annotated[str, typer.Argument(metavar="JSON", help="An object, a file's name, or - for standard input.")]
MessageType = Annotated[str, typer.Argument(metavar="TYPE", help="Such as checkout.place.")]
Modules = Annotated[list[str], typer.Argument(metavar="MODULE", help="By name or path, from the current folder.")]
SagaName = Annotated[str, typer.Argument(metavar="SAGA", help="The saga's name.")]
Timeout = Annotated[
    float, typer.Option(min=0.001, max=86400 * 365, metavar="SECONDS", help="How long to wait for a reply.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be touched, and stop.")]

# There is no flag for a password or a token: every user of a machine can read its command lines.
_CLIENT_FLAGS = {
    "brokers": (str, "HOST:PORT,...", "Default: 127.0.0.1:9092."),
    "namespace": (str, "NAME", "Default: sagabus."),
    "tls": (bool, None, "Encrypt connections."),
    "tls_ca_file": (Path, "FILE", "The authority that signed the brokers' certificates."),
    "tls_cert_file": (Path, "FILE", "This client's certificate."),
    "tls_key_file": (Path, "FILE", "This client's key."),
    "sasl_mechanism": (str, "NAME", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."),
    "sasl_username": (str, "NAME", "Its password is read from SAGABUS_SASL_PASSWORD."),
}
_WORKER_FLAGS = {
    "partitions": (int, "N", "Default: the namespace's, or 4 for a new one."),
    "state_dir": (Path, "DIR", "For state stores. Default: .sagabus."),
    "metrics_host": (str, "HOST", "Default: 127.0.0.1."),
    "metrics_port": (int, "PORT", "Default: 9464, or a free port if that is taken."),
    "threads": (int, "N", "For each participant's handlers. Default: 64, or 10 with Django."),
    "session_timeout": (float, "SECONDS", "Until a silent process loses its partitions. Default: 10."),
}

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhd]) ?")

Command = Callable[..., None]


def with_settings(command: Command) -> Command:
    """Give a command the flags for reaching Kafka, gathered in its parameter `settings: Settings`."""
    return _splice(command, "settings", _flags(_CLIENT_FLAGS), Settings.load)


def with_worker_settings(command: Command) -> Command:
    """Also the flags of a process that owns partitions."""
    return _splice(command, "settings", _flags(_CLIENT_FLAGS | _WORKER_FLAGS), Settings.load)


def with_group(name: str, group: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the options that `group` takes. What it makes of them is the command's parameter `name`."""
    return lambda command: _splice(command, name, _parameters(group), group)


def seconds_in(text: str, option: str, noun: str) -> float:
    typed = text.strip().replace("H", "h").replace("D", "d").replace("S", "s")  # "M" could be months
    if not re.fullmatch(f"(?:{_PART.pattern})+", typed):
        raise BadInput(f"{option} {text[:40]!r} is not {noun}. Write a number and a unit: 90s, 15m, 2h or 7d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(typed))


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Refused("Nothing was done: there is no terminal to ask on. Add --yes to go ahead.")
    typer.confirm(question, abort=True, err=True)


def signed[Model: BaseModel](cls: type[Model], who: str | None, **fields: Any) -> Model:
    """From options of the same names. `who` is the user's login by default."""
    try:
        return cls(who=who or getpass.getuser(), **fields)
    except KeyError, OSError:
        raise BadInput("This user has no login name to record. Give one with --who.") from None
    except ValidationError as error:
        raise BadInput("; ".join(f"--{each['loc'][0]}: {each['msg']}" for each in error.errors()) + ".") from None


def _splice(command: Command, name: str, added: list[inspect.Parameter], build: Callable[..., Any]) -> Command:
    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        built = build(**{each.name: given.pop(each.name) for each in added})
        command(**given, **{name: built})

    parameters = [*(each for each in _parameters(command) if each.name != name), *added]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    found = inspect.signature(function, eval_str=True).parameters.values()
    return [each.replace(kind=each.KEYWORD_ONLY) for each in found]


def _flags(flags: dict[str, Any]) -> list[inspect.Parameter]:
    return [_flag(name, *flag) for name, flag in flags.items()]


def _flag(name: str, kind: Any, metavar: str | None, help: str) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
