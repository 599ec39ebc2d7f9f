"""`sagabus graph`."""

from typing import Annotated

import typer

from sagabus.app import build_services
from sagabus.cli.options import Json, Modules
from sagabus.cli.output import say_json
from sagabus.discovery import discover
from sagabus.errors import NotFound
from sagabus.plan.mermaid import mermaid
from sagabus.plan.saga import Saga


def graph(
    modules: Modules,
    saga: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all of them.")] = None,
    json: Json = False,
) -> None:
    """Print each saga as a Mermaid flowchart, with its compensations. A blank line parts one from the next."""
    sagas = [each for each in discover(modules).definitions if isinstance(each, Saga) and saga in (None, each.name)]
    if not sagas:
        raise NotFound(f"There is no saga{f' {saga!r}' if saga else ''} in {', '.join(modules)}. Check the names.")
    build_services(sagas)  # raises the problems of all of them at once
    if json:
        for each in sagas:
            say_json({"saga": each.name, "version": each.version, "mermaid": mermaid(each.plan())})
    else:
        print("\n\n".join(mermaid(each.plan()) for each in sagas))
