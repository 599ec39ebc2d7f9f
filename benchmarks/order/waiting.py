"""Run beside a participant, it makes each handler wait 50 ms, as if for a database or another service."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from sagabus import Context


async def wait(message: object, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    await asyncio.sleep(0.05)
    return await call_next()


sagabus_middleware = [wait]
