"""The routes for dead letters."""

import asyncio
from typing import Any, Literal, get_args

from aiohttp import web
from pydantic import Field

from sagabus.client import dead
from sagabus.monitor.access import caller, signature
from sagabus.monitor.inputs import Strict, body, query, text
from sagabus.monitor.letters_indexes import INDEXES, note
from sagabus.wire.marks import Signature

routes = web.RouteTableDef()


class Search(Strict):
    service: str | None = None
    state: Literal[dead.State, "all"] = "all"
    type: str | None = None
    q: str = Field("", max_length=2000)
    marks: str = ""
    after: str | None = None
    limit: int = Field(100, ge=1, le=1000)


class Order(Signature, Strict):
    pass


class Replay(Order):
    again: bool = False


class Many(Order):
    ids: list[str] = Field(min_length=1, max_length=1000)


@routes.get("/api/dead")
async def search(request: web.Request) -> web.Response:
    kept, asked, payloads = request.app[INDEXES], query(request, Search), "payloads" in caller(request).may
    services = await kept.services()
    indexes, denials = ([await kept.of(asked.service)], []) if asked.service else await kept.of_all(services)
    state = None if asked.state == "all" else asked.state
    wanted = dead.Query(state, asked.type, asked.q, payloads, set(asked.marks.split(",")) - {""})
    page = dead.page(indexes, wanted, asked.limit, asked.after)
    return web.json_response(
        {
            "services": services,
            "letters": [letter.summary() for letter in page.letters],
            "total": page.total,
            "states": {each: page.states[each] for each in get_args(dead.State)},
            "after": page.after,
            "note": note(indexes, denials),
        }
    )


@routes.get("/api/dead/counts")
async def counts(request: web.Request) -> web.Response:
    return web.json_response(await request.app[INDEXES].counts())


@routes.get("/api/dead/{service}/{id}")
async def show(request: web.Request) -> web.Response:
    index = await _index(request)
    letter = index.letter(request.match_info["id"])
    return web.json_response(dead.details(letter, (await index.records([letter]))[letter]))


@routes.post("/api/dead/{service}/{id}/replay")
async def replay(request: web.Request) -> web.Response:
    order = await body(request, Replay) if (await text(request)).strip() else Replay()
    index = await _index(request)
    letters = [index.letter(request.match_info["id"])]
    # A caller that hangs up must not leave a letter claimed and not sent.
    report = await asyncio.shield(dead.replay_named(index, letters, _signed(request, order), order.again))
    return web.json_response(_plain(report), status=202)


@routes.post("/api/dead/{service}/{action:replay|dismiss}")
async def many(request: web.Request) -> web.Response:
    order, index = await body(request, Many), await _index(request)
    letters, is_replay = [index.letter(id) for id in order.ids], request.match_info["action"] == "replay"
    act = dead.replay if is_replay else dead.dismiss
    report = await asyncio.shield(act(index, letters, _signed(request, order)))
    return web.json_response(_plain(report), status=202 if is_replay else 200)


async def _index(request: web.Request) -> dead.Index:
    return await request.app[INDEXES].of(request.match_info["service"])


def _signed(request: web.Request, order: Order) -> Signature:
    return Signature(who=signature(request, order.who), why=order.why)


def _plain(report: dead.Report) -> dict[str, Any]:
    return {
        "mark": report.mark,
        "done": [letter.id for letter in report.done],
        "left": {letter.id: letter.standing() for letter in report.left},
        "warning": report.warning,
    }
