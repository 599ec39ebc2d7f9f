"""Listing schedules, held keys and unmatched events a page at a time, since there may be millions."""

import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, unquote

import typer

from sagabus.cli.connect import require_lock, require_saga
from sagabus.cli.options import Json, Timeout
from sagabus.cli.output import say, say_json, say_table, warn
from sagabus.client import Client
from sagabus.client.listing import row_page
from sagabus.client.runs import PATIENCE
from sagabus.errors import BadInput
from sagabus.wire.claims import Listed, ListRows, RowPage

_PAGE = 1000


@dataclass
class Paging:
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Only names, keys or values that begin so.")] = ""
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = 100
    after: Annotated[str, typer.Option(metavar="CURSOR", help="Go on from where the last list ended.")] = ""
    timeout: Timeout = PATIENCE
    json: Json = False

    def __post_init__(self) -> None:
        try:
            # A cursor may hold a NUL, which no command line can.
            self.after = unquote(self.after, errors="strict")
            (self.prefix + self.after).encode()
        except UnicodeError:
            raise BadInput("--prefix or --after is not UTF-8. Give --after as the last list printed it.") from None


@dataclass(frozen=True)
class View[Row: Listed]:
    """How rows of one kind are asked for and printed."""

    request: ListRows
    cls: type[Row]
    noun: str
    columns: Mapping[str, Callable[[Row], Any]]


async def pages(client: Client, service: str, request: ListRows, most: int, timeout: float) -> AsyncIterator[RowPage]:
    after: str | None = request.after
    while after is not None and most > 0:
        asked = request.model_copy(update={"after": after, "limit": min(_PAGE, most)})
        yield (page := await row_page(client.connection, service, asked, timeout))
        after, most = page.after, most - len(page.rows)


async def say_rows[Row: Listed](service: str, view: View[Row], paging: Paging, client: Client) -> None:
    await (require_lock if view.request.kind == "locks" else require_saga)(client, service)
    request = view.request.model_copy(update={"prefix": paging.prefix, "after": paging.after})
    heading, after = [list(view.columns)], None
    async for page in pages(client, service, request, paging.limit, paging.timeout):
        rows, after = [view.cls.model_validate(row) for row in page.rows], page.after
        if paging.json:
            for row in rows:
                say_json(row)
        elif rows:
            say_table([*heading, *([cell(row) for cell in view.columns.values()] for row in rows)])
            heading = []
    if heading and not paging.json:
        say(f'"{service}" has no {view.noun}{" that match" if paging.prefix or paging.after else ""}.')
    if after is not None:
        warn(f"There are more. Raise --limit, or go on with {shlex.quote(f'--after={quote(after, safe="")}')}")
