"""Lists and counts of runs, gathered from the tracker of every partition."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from sagabus.client.connection import Connection
from sagabus.wire.messages import Message
from sagabus.wire.requests import CountRuns, ListRuns, RunCounts, RunPage

M = TypeVar("M", bound=Message)


async def page(connection: Connection, saga: str, request: ListRuns, timeout: float) -> RunPage:
    """In the order of ProcessIds. It is short only if it is the last."""
    runs, after = [], request.after
    while True:
        pages = await _ask_all(connection, saga, request.model_copy(update={"after": after}), RunPage, timeout)
        # Past the point where any partition stopped, the others' runs would leave a gap.
        stop = min((each.after for each in pages if each.after is not None), default=None)
        found = (run for each in pages for run in each.runs if stop is None or run.process_id <= stop)
        runs += sorted(found, key=lambda run: run.process_id)
        if len(runs) > request.limit:
            return RunPage(runs=runs[: request.limit], after=runs[request.limit - 1].process_id)
        if stop is None or len(runs) == request.limit:
            return RunPage(runs=runs, after=stop)
        after = stop


async def counts(connection: Connection, saga: str, timeout: float) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in await _ask_all(connection, saga, CountRuns(), RunCounts, timeout):
        total.update(each.counts)
    return dict(total)


async def _ask_all(connection: Connection, saga: str, request: Message, reply: type[M], timeout: float) -> Sequence[M]:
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
