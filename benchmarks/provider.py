"""A mock HTTP provider on loopback that notes each request, and a demand for it that is above its limit."""

import asyncio
import contextlib
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from aiohttp import web

from benchmarks.common import HOST, TIME_LIMIT_S
from benchmarks.variants.carrier import PER_SECOND, BuyLabel
from sagabus import Client


class Request(NamedTuple):
    """Times are of the monotonic clock, which all processes of a machine share."""

    pid: int
    began: float
    arrived: float


class Provider:
    def __init__(self, latency: float) -> None:
        self.requests: list[Request] = []
        self.most_at_once = self._open = 0
        self._latency = latency

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[dict[str, str]]:
        """Yields the environment by which the carrier finds it."""
        app = web.Application()
        app.router.add_post("/labels", self._answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        try:
            await web.TCPSite(runner, HOST, 0).start()
            yield {"PROVIDER_URL": f"http://{HOST}:{runner.addresses[0][1]}"}
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.Response:
        self.requests.append(Request(**await request.json(), arrived=time.monotonic()))
        self._open += 1
        self.most_at_once = max(self.most_at_once, self._open)
        await asyncio.sleep(self._latency)
        self._open -= 1
        return web.Response()


def most_within(seconds: float, times: Iterable[float]) -> int:
    ordered = sorted(times)
    return max(bisect_left(ordered, each + seconds) - at for at, each in enumerate(ordered))


@contextlib.asynccontextmanager
async def demand(bus: Client) -> AsyncIterator[None]:
    """Keeps two seconds' worth of calls open. At the end it waits for them, so none may have been lost."""

    async def call_on() -> None:
        while not is_over:
            await bus.call(BuyLabel(), timeout=TIME_LIMIT_S)

    is_over = False
    async with asyncio.TaskGroup() as callers:
        for _ in range(2 * PER_SECOND):
            callers.create_task(call_on())
        yield
        is_over = True
