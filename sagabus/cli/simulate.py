"""`sagabus simulate`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from sagabus.cli.options import Json, Modules
from sagabus.cli.output import say, say_json
from sagabus.discovery import discover, load
from sagabus.errors import DefinitionError
from sagabus.testing import simulation

# A module-level dict of this name gives what a command line cannot.
OPTIONS = "sagabus_simulation"
_KEYS = ("examples", "setup", "invariant")


def simulate(
    modules: Modules,
    schedules: Annotated[int, typer.Option(min=1, help="How many schedules to try.")] = 1000,
    seed: Annotated[str | None, typer.Option(help="Repeat the one schedule that a finding names.")] = None,
    json: Json = False,
) -> None:
    """Try the sagas under every kind of trouble, with no broker. The handlers in these modules really run."""
    found = discover(modules)
    options: dict[str, Any] = {
        key: value for name in modules for key, value in getattr(load(name), OPTIONS, {}).items()
    }
    if unknown := [key for key in options if key not in _KEYS]:
        raise DefinitionError(f"`{OPTIONS}` takes no {unknown[0]!r}. It takes: {', '.join(_KEYS)}.")
    report = simulation.simulate(
        *found.definitions, middleware=found.middleware, schedules=schedules, seed=seed, **options
    )
    if json:
        finding = report.finding and asdict(report.finding)
        say_json({**vars(report), "finding": finding})
    else:
        for line in str(report).splitlines():
            say(line)
    raise typer.Exit(bool(report.finding))
