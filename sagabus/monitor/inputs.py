"""Reading the parts of a request. Whatever is wrong with one is a `BadInput` that names it."""

import asyncio
import contextlib
from urllib.parse import unquote

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError

from sagabus.client import Run
from sagabus.errors import BadInput, NotFound
from sagabus.monitor.monitor import Monitor
from sagabus.wire.codec import decode

MONITOR = web.AppKey("monitor", Monitor)

_BODY_SECONDS = 30


class Strict(BaseModel):
    """A misspelt filter must not pass for no filter."""

    model_config = ConfigDict(extra="forbid")


def query[Model: BaseModel](request: web.Request, cls: type[Model], apart: str = "") -> Model:
    """A parameter that is left empty is taken as not given. Those that begin with `apart` are the caller's to read."""
    given = {name: value for name, value in request.query.items() if value and not (apart and name.startswith(apart))}
    if twice := [name for name in given if len(request.query.getall(name)) > 1]:
        raise BadInput(f"Query parameter {twice[0][:100]!r} is given twice. Give it once.")
    try:
        return cls.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"Query parameter {'.'.join(map(str, problem['loc']))[:100]!r}: {problem['msg']}.") from None


async def text(request: web.Request) -> str:
    try:
        # A small body comes with its headers, and then a timer would cost more than the reading.
        async with contextlib.nullcontext() if request.content.is_eof() else asyncio.timeout(_BODY_SECONDS):
            return (await request.read()).decode()
    except UnicodeDecodeError:
        raise BadInput("The body is not UTF-8. Send JSON.") from None
    except web.RequestPayloadError:
        raise BadInput("The body does not match its Content-Length or Transfer-Encoding.") from None
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"The body did not arrive within {_BODY_SECONDS} s.") from None


async def body[Model: BaseModel](request: web.Request, cls: type[Model]) -> Model:
    return decode(cls, (await text(request)).encode())


def saga_named(request: web.Request, name: str | None = None) -> str:
    name, sagas = name or request.match_info["saga"], request.app[MONITOR].sagas
    if name not in sagas:
        raise NotFound(f"This monitor does not follow a saga {name[:100]!r}. It follows: {', '.join(sagas)}.")
    return name


async def deployed_saga(request: web.Request, name: str | None = None) -> str:
    await request.app[MONITOR].require_deployed(name := saga_named(request, name))
    return name


def id_in_path(request: web.Request) -> str:
    try:
        unquote(request.rel_url.raw_path, errors="strict").encode()
    except UnicodeError:
        raise BadInput("The path is not UTF-8. Percent-encode the UTF-8 bytes of the ProcessId or name.") from None
    return request.match_info["id"]


async def run_named(request: web.Request) -> Run:
    process_id = id_in_path(request)
    return request.app[MONITOR].bus.run(await deployed_saga(request), process_id)
