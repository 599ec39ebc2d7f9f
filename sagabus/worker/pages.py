"""One page of the rows that have a tag."""

from collections.abc import Callable
from typing import Any, Final

from sagabus.wire.claims import Listed, ListRows, RowPage
from sagabus.worker.rows import row_key
from sagabus.worker.table import Table

_PAGE_BYTES: Final = 256 * 1024


def page_of(table: Table, kind: str, tag: bytes, request: ListRows, listed: Callable[[str], Listed | None]) -> RowPage:
    """`listed` is given a row's key without its kind. It returns None for one that has gone since the last commit."""
    rows: list[dict[str, Any]] = []
    total, size = table.committed.counts.get(tag, 0), 0
    for key in table.committed.tagged(tag, row_key(kind, request.prefix), row_key(kind, request.after)):
        if row := listed(key[1:].decode()):
            size += len(row.model_dump_json())
            if rows and (len(rows) == request.limit or size > _PAGE_BYTES):
                return RowPage(rows=rows, after=rows[-1]["cursor"], total=total)
            rows.append(row.model_dump(mode="json"))
    return RowPage(rows=rows, total=total)
