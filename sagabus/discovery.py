"""Finding the sagas and participants in modules that are named on a command line."""

import importlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from sagabus.app import Definition
from sagabus.errors import DefinitionError
from sagabus.participant import Middleware

# A module-level list of this name runs around every handler in the process.
GLOBAL_MIDDLEWARE = "sagabus_middleware"


@dataclass
class Found:
    definitions: list[Definition] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)


def discover(names: Iterable[str]) -> Found:
    """Raises `DefinitionError` if a module cannot be found, or if together they hold nothing to run."""
    modules, found = [load(name) for name in names], Found()
    for module in modules:
        found.definitions += [each for each in definitions_in(module) if each not in found.definitions]
        found.middleware += [each for each in getattr(module, GLOBAL_MIDDLEWARE, ()) if each not in found.middleware]
    if not found.definitions:
        raise DefinitionError(
            f"There is nothing to run in {', '.join(module.__name__ for module in modules)}. "
            "Assign a `Saga(...)` or a `Participant(...)` to a name at the top of a module."
        )
    return found


def definitions_in(module: ModuleType) -> list[Definition]:
    return [each for each in vars(module).values() if isinstance(each, Definition)]


def load(name: str) -> ModuleType:
    """By its name, or by its path as a shell completes it. The current folder is importable."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    path = Path(name.removesuffix(".py"))
    dotted = ".".join((path.relative_to(here) if path.is_relative_to(here) else path).parts)
    missing = DefinitionError(
        f"There is no module {name!r} in {here}. Run from the folder that holds it, or check the name."
    )
    if not all(part and "/" not in part for part in dotted.split(".")):
        raise missing
    try:
        return importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        if error.name and f"{dotted}.".startswith(f"{error.name}."):
            raise missing from None
        raise
