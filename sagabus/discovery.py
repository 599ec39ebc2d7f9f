"""Finding the sagas and participants in modules that are named on a command line."""

import functools
import importlib
import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from sagabus.app import Definition
from sagabus.errors import DefinitionError
from sagabus.participant import Middleware

# A module-level list of this name runs around every handler in the process.
GLOBAL_MIDDLEWARE = "sagabus_middleware"

_NOT_FOR_RUNNING = ("__main__", "conftest", "test_", "tests")


@dataclass
class Found:
    definitions: list[Definition] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)


def discover(names: Iterable[str]) -> Found:
    """Raises `DefinitionError` if modules cannot be imported, or if together they hold nothing to run."""
    found, problems = survey(names)
    if problems:
        raise DefinitionError(problems)
    return found


def survey(names: Iterable[str]) -> tuple[Found, list[str]]:
    """What could be found, and every problem on the way. A package that defines nothing stands for its modules."""
    names, found, problems = list(names), Found(), list[str]()
    for module in [module for name in names for module in walk(name, problems, whole=False)]:
        found.definitions += definitions_in(module)
        found.middleware += [each for each in getattr(module, GLOBAL_MIDDLEWARE, ()) if each not in found.middleware]
    found.definitions = list(dict.fromkeys(found.definitions))
    if not found.definitions and not problems:
        problems.append(
            f"There is nothing to run in {', '.join(names)}. "
            "Assign a `Saga(...)` or a `Participant(...)` to a name at the top of a module."
        )
    return found, list(dict.fromkeys(problems))


def walk(name: str, problems: list[str], whole: bool = True) -> Iterator[ModuleType]:
    """A module and those within it, tests aside. Unless `whole`, a package with definitions of its own is all."""
    try:
        module = load(name)
    except DefinitionError as error:
        problems += error.problems
        return
    yield module
    if whole or not definitions_in(module):
        for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
            if not inner.name.startswith(_NOT_FOR_RUNNING):
                yield from walk(f"{module.__name__}.{inner.name}", problems)


def definitions_in(module: ModuleType) -> list[Definition]:
    return [each for each in vars(module).values() if isinstance(each, Definition)]


def load(name: str) -> ModuleType:
    """By its name, or by its path as a shell completes it. The current folder is importable."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    if settings := os.environ.get("DJANGO_SETTINGS_MODULE"):
        _set_up_django(settings, here)
    path = Path(name.removesuffix(".py"))
    dotted = ".".join((path.relative_to(here) if path.is_relative_to(here) else path).parts)
    missing = DefinitionError(
        f"There is no module {name!r} in {here}. Run from the folder that holds it, or check the name."
    )
    if not all(part and "/" not in part for part in dotted.split(".")):
        raise missing
    try:
        return importlib.import_module(dotted)
    except DefinitionError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{dotted}.".startswith(f"{error.name}."):
            raise missing from None
        raise DefinitionError(f"{_where(error, here)}: {type(error).__name__}: {error}") from error


@functools.cache
def _set_up_django(settings: str, here: str) -> None:
    """Before any module of the user's, which cannot import a model until then."""
    try:
        importlib.import_module("django").setup()
    except Exception as error:
        raise DefinitionError(
            f"Django cannot be set up in {here} with DJANGO_SETTINGS_MODULE={settings}: {type(error).__name__}: {error}"
        ) from error
    # Unless it says otherwise, the LOGGING setting silences every logger that it does not name.
    logging.getLogger("sagabus").disabled = False


def _where(error: Exception, here: str) -> str:
    """The line to mend: the innermost at the top level of a module."""
    if isinstance(error, SyntaxError) and error.filename:
        file, line = error.filename, error.lineno
    else:
        frames = traceback.extract_tb(error.__traceback__)
        frame = ([each for each in frames if each.name == "<module>"] or frames)[-1]
        file, line = frame.filename, frame.lineno
    return f"{file.removeprefix(f'{here}/')}, line {line}, cannot be imported"
