"""The routes that ask a tracker, or write to it."""

import dataclasses
from typing import Annotated, Any

from aiohttp import web
from pydantic import BaseModel, Field

from sagabus.client.bulk import repair_all
from sagabus.client.records import draft
from sagabus.client.runs import PATIENCE
from sagabus.errors import BadInput, Conflict, Refused
from sagabus.monitor import access, inputs
from sagabus.monitor.inputs import MONITOR, Strict
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.messages import service_of
from sagabus.wire.requests import Repair, RunStatus

routes = web.RouteTableDef()

_RUN = "/api/runs/{saga}/{id:[^/]+}"


class Asked(Repair, Strict):
    """A misspelt `step` must not resolve another."""

    item: int | None = Field(None, ge=0, lt=2**31)


class Bulk(Strict):
    ids: list[str] = Field(min_length=1, max_length=1000)
    repair: Asked
    seen: dict[str, Annotated[str, Field(max_length=64)]] | None = None
    """Each run's revision, by ProcessId."""
    include_paused: bool = False


@routes.get("/api/counts/{saga}")
async def counts(request: web.Request) -> web.Response:
    return web.json_response(await request.app[MONITOR].bus.counts(await inputs.deployed_saga(request)))


@routes.get(_RUN)
async def show(request: web.Request) -> web.Response:
    run = await inputs.run_named(request)
    return _reply(await run.status())


@routes.post(_RUN)
@access.needs("send")
async def start(request: web.Request) -> web.Response:
    named, bus = await inputs.run_named(request), request.app[MONITOR].bus
    payload = Payload(type=_newest_first(request, named.saga)[0]["start"], text=await inputs.text(request))
    if service_of(payload.type) != named.saga:
        raise Refused(f'Saga "{named.saga}" starts when another service publishes {payload.type}, and only then.')
    record = draft(bus.connection.source, bus.connection.next_id(), payload, named.process_id)
    record.headers.append((h.REPLY_WITH, b"status"))
    # Repeating a start must not be a way to read its run.
    may = access.caller(request).may
    try:
        status = await bus.connection.ask(record, RunStatus, PATIENCE)
    except Conflict:
        if "payloads" in may:
            raise
        raise Conflict("A run with this ProcessId began with other input. Nothing was started.") from None
    if "view" not in may:
        return web.json_response({"saga": status.saga, "process_id": status.process_id}, status=202)
    # A repeated start may find a timeline that takes more than one reply.
    return _reply(status if len(status.timeline) == status.entries else await named.status(), 202)


@routes.post(_RUN + "/signal/{type}")
@access.needs("send")
async def signal(request: web.Request) -> web.Response:
    run, type_name = await inputs.run_named(request), request.match_info["type"]
    known = {name for graph in _newest_first(request, run.saga) for step in graph["steps"] for name in step["awaits"]}
    if type_name not in known:
        takes = ", ".join(sorted(known)) or "none"
        raise BadInput(f'Saga "{run.saga}" waits for no event of type {type_name[:100]!r}. It takes: {takes}.')
    event, key = Payload(type=type_name, text=await inputs.text(request)), request.headers.get("Idempotency-Key")
    await request.app[MONITOR].bus.signal(run.saga, run.process_id, event, idempotency_key=key)
    return web.json_response({}, status=202)


@routes.post(_RUN + "/repair")
async def repair(request: web.Request) -> web.Response:
    run = await inputs.run_named(request)
    return _reply(await run.repair(_signed(await inputs.body(request, Asked), request)))


@routes.post("/api/repairs/{saga}")
async def repair_many(request: web.Request) -> web.Response:
    saga, bulk = await inputs.deployed_saga(request), await inputs.body(request, Bulk)
    bus, signed = request.app[MONITOR].bus, _signed(bulk.repair, request)
    report = await repair_all(bus, saga, bulk.ids, signed, seen=bulk.seen, include_paused=bulk.include_paused)
    return web.json_response(dataclasses.asdict(report))


def _newest_first(request: web.Request, saga: str) -> list[dict[str, Any]]:
    if found := request.app[MONITOR].feed.graphs[saga].newest_first():
        return found
    raise Refused(f'Saga "{saga}" has not been deployed in this namespace. Start it with `sagabus run`.')


def _signed(asked: Asked, request: web.Request) -> Repair:
    return Repair(**{**dict(asked), "who": access.signature(request, asked.who)})


def _reply(model: BaseModel, status: int = 200) -> web.Response:
    return web.json_response(text=model.model_dump_json(), status=status)
