"""Server-sent events. Each subscriber waits only for itself."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

import orjson
from aiohttp import web
from pydantic import Field

from sagabus.client.subscriptions import envelopes
from sagabus.errors import BadInput, NotFound, Unavailable
from sagabus.monitor.access import caller
from sagabus.monitor.hub import Overflow
from sagabus.monitor.inputs import MONITOR, Strict, query, saga_named
from sagabus.monitor.redaction import visible
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, TYPE, service_of
from sagabus.wire.requests import RunSummary, Status
from sagabus.wire.routing import address_of

routes = web.RouteTableDef()

OPEN = web.AppKey("streams", set[asyncio.Task[object] | None])
MOST_STREAMS = 100

# Proxies close a connection that is silent for long.
_PING_SECONDS = 15
# A subscriber that takes nothing for this long gives up its place.
_WRITE_SECONDS = 60

Frames = AsyncGenerator[tuple[str, dict[str, Any]]]


class ProgressFilter(Strict):
    saga: str | None = None
    run: str | None = None
    status: Status | None = None

    def passes(self, run: RunSummary) -> bool:
        return (
            self.saga in (None, run.saga) and self.run in (None, run.process_id) and self.status in (None, run.status)
        )


class EventFilter(Strict):
    types: str = Field(max_length=2000)
    saga: str | None = None
    run: str | None = None
    stream: str | None = None

    def passes(self, envelope: Envelope) -> bool:
        """An event is a saga's if the saga sent it, or if it answers one of the saga's commands."""
        return (
            self.run in (None, envelope.log_fields()["process_id"])
            and self.stream in (None, envelope.text(h.STREAM))
            and (
                self.saga in (None, address_of(envelope.topic)[0])
                or envelope.text(h.TRANSACTION_ID).startswith(f"{h.TRACKED}{self.saga}:")
            )
        )


@routes.get("/api/progress", allow_head=False)
async def progress(request: web.Request) -> web.StreamResponse:
    wanted = query(request, ProgressFilter)
    if wanted.saga:
        saga_named(request, wanted.saga)
    with request.app[MONITOR].hub.subscribe(wanted.passes) as subscriber:
        return await _serve(request, (("progress", run.model_dump()) async for run in subscriber.changes()))


@routes.get("/api/events", allow_head=False)
async def events(request: web.Request) -> web.StreamResponse:
    wanted, monitor = query(request, EventFilter), request.app[MONITOR]
    topics, types = monitor.bus.connection.topics, set(wanted.types.split(","))
    sagas = [saga_named(request, wanted.saga)] if wanted.saga else monitor.sagas
    names = {topics.name(service, "events") for name in types for service in _senders(name, sagas)}
    found = await topics.log.describe(names)
    if missing := sorted(names - found.keys()):
        raise NotFound(f"Topic {missing[0]} does not exist. Check the type, or start its service.")
    starts = await topics.log.ends([(name, number) for name in names for number in range(found[name].partitions)])

    async def frames() -> Frames:
        # Its own reader: what a slow subscriber has yet to take stays in Kafka.
        async with contextlib.aclosing(envelopes(topics, starts)) as arriving:
            async for envelope in arriving:
                if envelope.type in types and wanted.passes(envelope):
                    yield envelope.type, _event(envelope)

    return await _serve(request, frames())


async def close_all(app: web.Application) -> None:
    for task in filter(None, app[OPEN]):
        task.cancel()


def _senders(type_name: str, sagas: list[str]) -> list[str]:
    if not TYPE.fullmatch(type_name):
        raise BadInput(f'The type {type_name[:100]!r} is malformed. Write "service.name", with commas between types.')
    service = service_of(type_name)
    return sagas if service == BUILT_IN else [service]


def _event(envelope: Envelope) -> dict[str, object]:
    payload = {"type": envelope.type, "text": (envelope.value or b"").decode(errors="replace")}
    return {**envelope.log_fields(), "stream": envelope.text(h.STREAM), "at": envelope.timestamp, "payload": payload}


def _frame(name: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), orjson.dumps(data))


async def _serve(request: web.Request, frames: Frames) -> web.StreamResponse:
    streams = request.app[OPEN]
    if len(streams) >= MOST_STREAMS:
        raise web.HTTPTooManyRequests(text=f"{MOST_STREAMS} streams are open, which is the limit. Close one.")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    streams.add(asyncio.current_task())
    try:
        await response.prepare(request)
        await _pump(request, response, frames)
    except TimeoutError, ConnectionError:
        if request.transport:
            request.transport.abort()
    finally:
        streams.remove(asyncio.current_task())
    return response


async def _pump(request: web.Request, response: web.StreamResponse, frames: Frames) -> None:
    pinging, expires = asyncio.create_task(_ping(response)), caller(request).expires
    signed_in = asyncio.timeout(None if expires is None else expires - time.time())
    try:
        async with contextlib.aclosing(frames), signed_in:
            async for name, data in frames:
                await _write(response, _frame(name, visible(request, data)))
    except (Overflow, Unavailable) as error:
        await _write(response, _frame("gap", {"error": str(error)}))
    except TimeoutError:
        if not signed_in.expired():
            raise
        await _write(response, _frame("gap", {"error": "The sign-in proxy's JWT has expired. Connect again."}))
    finally:
        pinging.cancel()


async def _ping(response: web.StreamResponse) -> None:
    with contextlib.suppress(TimeoutError, ConnectionError):
        while True:
            await _write(response, b": listening\n\n")
            await asyncio.sleep(_PING_SECONDS)


async def _write(response: web.StreamResponse, frame: bytes) -> None:
    async with asyncio.timeout(_WRITE_SECONDS):
        await response.write(frame)
