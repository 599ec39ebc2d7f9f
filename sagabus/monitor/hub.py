"""Handing each change of progress to those who subscribe, without ever waiting for one of them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence

from sagabus.wire.requests import RunSummary

BACKLOG = 20_000
"""Changes that one subscriber may have yet to take."""


class Overflow(Exception):
    """The subscriber was too slow, and has missed changes."""


class Subscriber:
    def __init__(self, wanted: Callable[[RunSummary], bool]) -> None:
        self._wanted = wanted
        self._backlog: deque[RunSummary] = deque()
        self._arrived = asyncio.Event()
        self._overflowed = False

    def offer(self, changes: Sequence[RunSummary]) -> None:
        if not self._overflowed:
            self._backlog.extend(filter(self._wanted, changes))
            if len(self._backlog) > BACKLOG:
                self._overflowed = True
                self._backlog.clear()
            self._arrived.set()

    async def changes(self) -> AsyncGenerator[RunSummary]:
        while not self._overflowed:
            if self._backlog:
                yield self._backlog.popleft()
            else:
                self._arrived.clear()
                await self._arrived.wait()
        raise Overflow(f"This subscriber fell {BACKLOG:,} changes behind. Read faster, or narrow the filter.")


class Hub:
    def __init__(self) -> None:
        self._subscribers: set[Subscriber] = set()

    def publish(self, changes: Sequence[RunSummary]) -> None:
        for subscriber in self._subscribers:
            subscriber.offer(changes)

    @contextlib.contextmanager
    def subscribe(self, wanted: Callable[[RunSummary], bool]) -> Iterator[Subscriber]:
        self._subscribers.add(subscriber := Subscriber(wanted))
        try:
            yield subscriber
        finally:
            self._subscribers.remove(subscriber)
