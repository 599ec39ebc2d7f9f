"""Lists and counts of runs, gathered from the tracker of every partition."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sagabus.client.connection import Connection
from sagabus.client.records import checked
from sagabus.errors import BadInput
from sagabus.plan.index import spelling
from sagabus.wire.messages import Message
from sagabus.wire.requests import CountRuns, ListRuns, RunCounts, RunPage
from sagabus.wire.routing import check_key

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"


def request_for(filters: dict[str, Any]) -> ListRuns:
    """Raises `BadInput`. A value that is missing is refused: as no filter at all, it would list everybody's runs."""
    where = filters.get("where", {})
    if not isinstance(where, Mapping):
        raise BadInput('`where` must map indexed fields to values, as in {"customer_id": "c7"}.')
    spelt = {field: spelling(value, f"The value of {str(field)[:100]!r}") for field, value in where.items()}
    search = {"search": search_text(filters["search"])} if "search" in filters else {}
    return checked(ListRuns, **{**filters, "where": spelt, **search})


def search_text(given: object) -> str:
    """Without the white space, visible or not, that comes along when an id is copied."""
    return check_key(given.strip(_PADDING) if isinstance(given, str) else spelling(given), "The text to search for")


async def page(connection: Connection, saga: str, request: ListRuns, timeout: float) -> RunPage:
    """In the order of ProcessIds. It is short only if it is the last."""
    runs, after = [], request.after
    matched: dict[str, list[str]] = {}
    while True:
        pages = await _ask_all(connection, saga, request.model_copy(update={"after": after}), RunPage, timeout)
        # Past the point where any partition stopped, the others' runs would leave a gap.
        stop = min((each.after for each in pages if each.after is not None), default=None)
        found = (run for each in pages for run in each.runs if stop is None or run.process_id <= stop)
        runs += sorted(found, key=lambda run: run.process_id)
        matched |= {process_id: fields for each in pages for process_id, fields in each.matched.items()}
        if len(runs) > request.limit:
            runs, stop = runs[: request.limit], runs[request.limit - 1].process_id
        if stop is None or len(runs) == request.limit:
            listed = {run.process_id: matched[run.process_id] for run in runs if request.search}
            return RunPage(runs=runs, after=stop, index=pages[0].index, matched=listed)
        after = stop


async def counts(connection: Connection, saga: str, timeout: float) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in await _ask_all(connection, saga, CountRuns(), RunCounts, timeout):
        total.update(each.counts)
    return dict(total)


async def _ask_all[M: Message](
    connection: Connection, saga: str, request: Message, reply: type[M], timeout: float
) -> Sequence[M]:
    first = connection.request(saga, saga, request)
    await connection.sender.prepare(connection.topics.name(first.service, "queries"))
    asked = [
        connection.ask(connection.request(saga, saga, request), reply, timeout, p)
        for p in range(connection.topics.partitions)
    ]
    replies = await asyncio.gather(*asked, return_exceptions=True)
    for each in replies:
        if isinstance(each, BaseException):
            raise each
    return [each for each in replies if isinstance(each, reply)]
