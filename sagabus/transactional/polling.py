"""The pause between two looks at a database, which cannot tell anyone that it has new rows."""

import asyncio
from abc import ABC, abstractmethod


class PollingLoop(ABC):
    """A loop on virtual time knows when rows can have come. To poll by its clock would make a long wait take hours."""

    @abstractmethod
    def next_poll(self, has_news: bool) -> asyncio.Future[None]:
        """`has_news`: the last look has set work going, which may add rows in no time at all."""


async def until_next_poll(seconds: float, has_news: bool) -> None:
    loop = asyncio.get_running_loop()
    await (loop.next_poll(has_news) if seconds and isinstance(loop, PollingLoop) else asyncio.sleep(seconds))
