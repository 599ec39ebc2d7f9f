"""How statements reach a database, and what all of its rows have in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from sagabus.errors import Refused

FORMAT = 1
DIALECTS = "postgresql", "sqlite"

TAKE_WRITE_LOCK = "DELETE FROM sagabus_inbox WHERE 0"
"""For SQLite, where a transaction that has read cannot wait for that lock."""


class Sql(Protocol):
    """A connection within a transaction."""

    @property
    def dialect(self) -> str: ...

    def execute(self, statement: str, values: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
        """Its parameters are written `:name`, and it returns rows."""


def listed(name: str, values: Iterable[Any]) -> tuple[str, dict[str, Any]]:
    """A parameter for each value, to stand in `IN (...)`."""
    named = {f"{name}{number}": value for number, value in enumerate(values)}
    return ", ".join(f":{each}" for each in named), named


def check_format(table: str, found: int) -> None:
    if found != FORMAT:
        raise Refused(f"Table {table} holds a row in format {found}, not {FORMAT}. Run the release that wrote it.")
