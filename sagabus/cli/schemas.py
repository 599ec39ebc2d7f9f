"""`sagabus schemas`."""

from pathlib import Path
from typing import Annotated

import typer

from sagabus.cli.options import Modules
from sagabus.cli.output import counted, say, warn
from sagabus.contracts.catalog import catalog_of
from sagabus.contracts.changes import breaking_changes
from sagabus.contracts.files import Folder
from sagabus.discovery import walk
from sagabus.errors import BadInput, DefinitionError


def schemas(
    modules: Modules,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the generated files.")] = Path("schemas"),
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail on a breaking change.")] = False,
) -> None:
    """Write a JSON Schema for each message and an AsyncAPI 3 document, or check the code against those written."""
    problems: list[str] = []
    found = [module for name in modules for module in walk(name, problems)]
    if problems:
        raise DefinitionError(problems)
    catalog = catalog_of(found)
    try:
        folder = Folder(out, catalog)
        (_check if check else _write)(folder, out)
    except OSError as error:
        raise BadInput(f"Cannot use {error.filename}: {error.strerror}. Give another folder with --out.") from None


def _write(folder: Folder, out: Path) -> None:
    folder.write()
    for change in breaking_changes(folder.stored, folder.current):
        warn(f"Accepted a breaking change. {change}")
    say(f"{out} describes {counted(len(folder.current), 'message')}.")


def _check(folder: Folder, out: Path) -> None:
    if not folder.stored:
        raise BadInput(f"{out} holds no schemas to check against. Write them first: run this without --check.")
    if changes := breaking_changes(folder.stored, folder.current):
        for change in changes:
            warn(change)
        warn(f"{counted(len(changes), 'breaking change')}. To accept one on purpose, run this without --check.")
        raise typer.Exit(1)
    say(f"No breaking change in {counted(len(folder.current), 'message')}.")
    if stale := folder.stale():
        say(f"Out of date: {counted(len(stale), 'file')} in {out}. Run this without --check, and commit the result.")
