"""Lists and counts, gathered from every partition of a service."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sagabus.client.connection import Connection
from sagabus.client.records import check_name, checked
from sagabus.errors import BadInput, Refused, Unavailable
from sagabus.plan.durations import Duration, in_seconds
from sagabus.plan.index import spelling
from sagabus.wire.claims import KeyName, Listed, ListRows, LockedKey, RowPage
from sagabus.wire.messages import Message
from sagabus.wire.requests import CountRuns, ListRuns, Pending, RunCounts, RunPage
from sagabus.wire.routing import check_key

_MOST_ROWS = 1000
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


async def page(connection: Connection, saga: str, request: ListRuns, timeout: Duration) -> RunPage:
    """In the order of ProcessIds. It is short only if it is the last."""
    runs, after, pages = await _merged(
        connection, saga, request, RunPage, timeout, lambda page: page.runs, lambda run: run.process_id
    )
    matched = {process_id: fields for each in pages for process_id, fields in each.matched.items()}
    listed = {run.process_id: matched[run.process_id] for run in runs if request.search}
    return RunPage(runs=runs, after=after, index=pages[-1].index, matched=listed)


async def row_page(connection: Connection, service: str, request: ListRows, timeout: Duration) -> RowPage:
    rows, after, pages = await _merged(
        connection, service, request, RowPage, timeout, lambda page: page.rows, lambda row: row["cursor"]
    )
    return RowPage(rows=rows, after=after, total=sum(each.total for each in pages[-connection.topics.partitions :]))


async def rows[R: Listed](
    connection: Connection, service: str, cls: type[R], request: ListRows, most: int | None, timeout: Duration
) -> list[R]:
    """The first `most`, or all."""
    if most is not None and (not isinstance(most, int) or most < 1):
        raise BadInput(f"`limit` is {most!r}. Give a whole number of at least 1, or None for all.")
    found: list[R] = []
    after: str | None = request.after
    while after is not None and len(found) != most:
        limit = _MOST_ROWS if most is None else min(_MOST_ROWS, most - len(found))
        page = await row_page(connection, service, request.model_copy(update={"after": after, "limit": limit}), timeout)
        found += map(cls.model_validate, page.rows)
        after = page.after
    return found


async def holder(connection: Connection, pending: Pending, timeout: Duration) -> LockedKey | None:
    """The run knows only that it waits: telling each waiter of each new holder would take quadratic work."""
    cursor = KeyName(pending.key, pending.scope).cursor
    record = connection.request(pending.lock, pending.key, ListRows(kind="locks", prefix=cursor, limit=1))
    with contextlib.suppress(Refused, Unavailable):
        found = map(LockedKey.model_validate, (await connection.ask(record, RowPage, timeout)).rows)
        return next((each for each in found if each.cursor == cursor), None)
    return None


async def _merged[P: RunPage | RowPage, T](
    connection: Connection,
    service: str,
    request: ListRuns | ListRows,
    reply: type[P],
    timeout: Duration,
    items_of: Callable[[P], list[T]],
    cursor_of: Callable[[T], str],
) -> tuple[list[T], str | None, list[P]]:
    """One page from those of all partitions, where the next begins, and the pages that it took."""
    items: list[T] = []
    every: list[P] = []
    after = request.after
    while True:
        pages = await _ask_all(connection, service, request.model_copy(update={"after": after}), reply, timeout)
        every += pages
        # Past the point where any partition stopped, the others' items would leave a gap.
        stop = min((each.after for each in pages if each.after is not None), default=None)
        found = (item for each in pages for item in items_of(each) if stop is None or cursor_of(item) <= stop)
        items += sorted(found, key=cursor_of)
        if len(items) > request.limit:
            items, stop = items[: request.limit], cursor_of(items[request.limit - 1])
        if stop is None or len(items) == request.limit:
            return items, stop, every
        after = stop


async def counts(connection: Connection, saga: str, timeout: Duration) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in await _ask_all(connection, saga, CountRuns(), RunCounts, timeout):
        total.update(each.counts)
    return dict(total)


async def _ask_all[M: Message](
    connection: Connection, saga: str, request: Message, reply: type[M], timeout: Duration
) -> Sequence[M]:
    first = connection.request(check_name(saga), saga, request)
    try:
        async with asyncio.timeout(timeout := in_seconds(timeout)):
            await connection.sender.prepare(connection.topics.name(first.service, "queries"))
    except TimeoutError:
        raise Unavailable(f"Kafka did not answer within {timeout:g} s. Check the brokers, or give it longer.") from None
    asked = [
        connection.ask(connection.request(saga, saga, request), reply, timeout, p)
        for p in range(connection.topics.partitions)
    ]
    replies = await asyncio.gather(*asked, return_exceptions=True)
    for each in replies:
        if isinstance(each, BaseException):
            raise each
    return [each for each in replies if isinstance(each, reply)]
