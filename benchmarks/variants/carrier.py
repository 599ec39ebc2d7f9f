"""A participant with a limit, whose handler calls the provider of `benchmarks.provider`."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from aiohttp import ClientSession

from sagabus import Command, Context, Limit, Participant

AT_ONCE, PER_SECOND = 5, 20

_permitted: ContextVar[float] = ContextVar("permitted")


class BuyLabel(Command, type="carrier.buy"): ...


async def note_the_time(message: object, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """Here and not in the handler, which may be kept from the CPU after the limit has begun to count its call."""
    _permitted.set(time.monotonic())
    return await call_next()


carrier = Participant("carrier", middleware=[note_the_time])


@carrier.lifespan
async def connect() -> AsyncIterator[ClientSession]:
    async with ClientSession(os.environ["PROVIDER_URL"], raise_for_status=True) as session:
        yield session


@carrier.handle(limit=Limit(at_once=AT_ONCE, per_second=PER_SECOND))
async def buy(command: BuyLabel, session: ClientSession) -> None:
    async with session.post("/labels", json={"pid": os.getpid(), "began": _permitted.get()}):
        pass
