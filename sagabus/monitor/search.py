"""The routes that find runs."""

import asyncio
import contextlib

from aiohttp import web
from pydantic import Field, TypeAdapter

from sagabus.client.search import Findings, search
from sagabus.errors import BadInput, SagabusError
from sagabus.monitor import inputs
from sagabus.monitor.inputs import MONITOR, Strict
from sagabus.wire.requests import ListRuns
from sagabus.wire.routing import KEY_LIMIT

routes = web.RouteTableDef()

_WHERE = "where."
# One saga that is down must not keep a person waiting for what the others have found.
_PATIENCE = 5
_FINDINGS = TypeAdapter(Findings)


class Filters(ListRuns):
    saga: str
    step: str | None = Field(None, max_length=KEY_LIMIT)
    version: str | None = Field(None, max_length=KEY_LIMIT)
    prefix: str = Field("", max_length=KEY_LIMIT)
    after: str = Field("", max_length=KEY_LIMIT)
    started_before: int | None = Field(None, ge=0, lt=2**53)


class Text(Strict):
    q: str
    limit: int = Field(50, ge=1, le=1000)


@routes.get("/api/runs")
async def runs(request: web.Request) -> web.Response:
    given = [(name, value) for name, value in request.query.items() if name.startswith(_WHERE)]
    where = {name.removeprefix(_WHERE): value for name, value in given}
    if len(where) < len(given) or "where" in request.query:
        raise BadInput("Give each indexed field once, as where.FIELD=VALUE.")
    filters = inputs.query(request, Filters, apart=_WHERE).model_dump(exclude_unset=True)
    saga = await inputs.deployed_saga(request, filters.pop("saga"))
    page = await request.app[MONITOR].bus.page(saga, **filters, where=where)
    return web.json_response(text=page.model_dump_json())


@routes.get("/api/search")
async def everywhere(request: web.Request) -> web.Response:
    monitor, asked = request.app[MONITOR], inputs.query(request, Text)
    found = await search(monitor.bus, monitor.sagas, asked.q, asked.limit, _PATIENCE)
    return web.json_response(text=_FINDINGS.dump_json(found).decode())


@routes.get("/api/index")
async def index(request: web.Request) -> web.Response:
    """A saga whose tracker does not answer is left out."""
    monitor, found = request.app[MONITOR], {}

    async def ask(saga: str) -> None:
        with contextlib.suppress(SagabusError):
            await monitor.require_deployed(saga)
            found[saga] = (await monitor.bus.page(saga, _PATIENCE, limit=1)).index

    await asyncio.gather(*map(ask, monitor.sagas))
    return web.json_response(found)
