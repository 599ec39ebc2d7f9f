"""What services must know of a sandbox's event loop, which has no threads and no sockets."""

import asyncio
from abc import ABC, abstractmethod


class VirtualTime(ABC):
    @abstractmethod
    def next_poll(self, has_news: bool) -> asyncio.Future[None]:
        """It knows when a database can have new rows. To poll by its clock would make a long wait take hours.

        `has_news`: the last look has set work going, which may add rows in no time at all.
        """


def on_virtual_time() -> bool:
    """If so, what is given to a thread is run at once, in this one."""
    return isinstance(asyncio.get_running_loop(), VirtualTime)


async def until_next_poll(seconds: float, has_news: bool) -> None:
    loop = asyncio.get_running_loop()
    await (loop.next_poll(has_news) if seconds and isinstance(loop, VirtualTime) else asyncio.sleep(seconds))
