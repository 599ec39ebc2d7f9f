"""Printing. Users' text passes through here, so none of it acts as markup or as a terminal's escape."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

from pydantic_core import to_jsonable_python
from rich.cells import cell_len

from sagabus.telemetry.logs import printable


def say(line: str = "") -> None:
    print(printable(line))


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr)


def say_json(value: Any) -> None:
    """One line of ASCII. Payloads stay JSON text within it, so that no reader's floats can round them."""
    print(json.dumps(value, default=to_jsonable_python))


def say_table(rows: Iterable[Sequence[object]], file: TextIO | None = None) -> None:
    """In columns, never cut or wrapped: an id must survive being copied."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True) if width)
        print("  ".join(padded).rstrip(), file=file)


def moment(milliseconds: int) -> str:
    try:
        return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}Z"
    except ValueError, OverflowError:  # a foreign record may carry any timestamp
        return f"{milliseconds} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
