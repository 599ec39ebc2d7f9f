"""The routes for dead letters."""

import asyncio
import heapq

from aiohttp import web
from pydantic import Field

from sagabus.client import dead
from sagabus.monitor.inputs import MONITOR, Strict, query

routes = web.RouteTableDef()


class Latest(Strict):
    service: str | None = None
    limit: int = Field(100, ge=1, le=1000)


@routes.get("/api/dead")
async def latest(request: web.Request) -> web.Response:
    bus, asked = request.app[MONITOR].bus, query(request, Latest)
    services = await dead.services(bus)
    found = await asyncio.gather(
        *(dead.latest(bus, service, asked.limit) for service in ([asked.service] if asked.service else services))
    )
    letters = heapq.nlargest(asked.limit, (each for some in found for each in some), lambda each: each.record.timestamp)
    return web.json_response({"services": services, "letters": [letter.summary() for letter in letters]})


@routes.get("/api/dead/{service}/{id}")
async def show(request: web.Request) -> web.Response:
    return web.json_response((await _named(request)).details())


@routes.post("/api/dead/{service}/{id}/replay")
async def replay(request: web.Request) -> web.Response:
    await dead.replay(request.app[MONITOR].bus, await _named(request))
    return web.json_response({}, status=202)


async def _named(request: web.Request) -> dead.DeadLetter:
    return await dead.letter(request.app[MONITOR].bus, request.match_info["service"], request.match_info["id"])
