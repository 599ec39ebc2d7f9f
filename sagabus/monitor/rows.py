"""The routes for schedules, unmatched events and the held keys of locks."""

import logging

from aiohttp import web
from pydantic import Field

from sagabus.client.listing import row_page
from sagabus.client.runs import PATIENCE
from sagabus.errors import NotFound
from sagabus.monitor import access, inputs
from sagabus.monitor.inputs import MONITOR, Strict
from sagabus.monitor.redaction import HIDDEN
from sagabus.tracker.deploys import locks_in
from sagabus.wire.claims import ListRows
from sagabus.wire.routing import KEY_LIMIT

logger = logging.getLogger("sagabus")

routes = web.RouteTableDef()


class Paging(Strict):
    prefix: str = Field("", max_length=KEY_LIMIT)
    after: str = ""
    limit: int = Field(100, ge=1, le=1000)


@routes.get("/api/schedules/{saga}")
async def schedules(request: web.Request) -> web.Response:
    return await _page(request, await inputs.deployed_saga(request), ListRows(kind="schedules"))


@routes.post("/api/schedules/{saga}/{id:[^/]+}/remove")
@access.needs("send")
async def unschedule(request: web.Request) -> web.Response:
    name, saga = inputs.id_in_path(request), await inputs.deployed_saga(request)
    if existed := await request.app[MONITOR].bus.unschedule(saga, name):
        # No timeline will say who it was.
        logger.warning("Schedule %r of %s was removed by %s.", name, saga, access.signature(request, ""))
    return web.json_response({"existed": existed})


@routes.get("/api/unmatched/{saga}")
async def unmatched(request: web.Request) -> web.Response:
    return await _page(request, await inputs.deployed_saga(request), ListRows(kind="unmatched"))


@routes.get("/api/locks/{lock}")
async def locks(request: web.Request) -> web.Response:
    monitor, name = request.app[MONITOR], request.match_info["lock"]
    known = locks_in(fact for meta in monitor.feed.metas.values() for fact in meta.of_kind("plan"))
    if name not in known:
        take = ", ".join(sorted(known)) or "none"
        raise NotFound(f"No saga that this monitor follows takes a lock {name[:100]!r}. They take: {take}.")
    await monitor.require_deployed(name, "Lock")
    return await _page(request, name, ListRows(kind="locks"))


async def _page(request: web.Request, service: str, rows: ListRows) -> web.Response:
    paging = inputs.query(request, Paging)
    # Keys and values come from payloads. A cursor quotes one, and a filter would let it be guessed letter by letter.
    is_secret = rows.kind != "schedules"
    if is_secret and (paging.prefix or paging.after):
        access.require(request, "payloads")
    connection = request.app[MONITOR].bus.connection
    page = await row_page(connection, service, rows.model_copy(update=dict(paging)), PATIENCE)
    if is_secret and page.after and "payloads" not in access.caller(request).may:
        page = page.model_copy(update={"after": HIDDEN})
    return web.json_response(text=page.model_dump_json())
