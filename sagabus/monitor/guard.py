"""What stands before every request: who may ask, from which page, and how a refusal is worded."""

from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sagabus.errors import BadInput, Conflict, NotFound, Refused, SagabusError, TooLarge, Unavailable
from sagabus.monitor import access
from sagabus.monitor.credentials import Credentials
from sagabus.wire.builtin import clip

_LOCAL_READER = access.Caller(access.GRANTS["payloads"], "none")
_PUBLIC = ("/", "/healthz", "/readyz")
_STATUSES = {TooLarge: 413, BadInput: 400, NotFound: 404, Conflict: 409, Refused: 409, Unavailable: 503}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def guard(credentials: Credentials, loopback: bool) -> Middleware:
    # Roles would mean nothing if whoever comes through a proxy on this machine could read without one.
    reads_are_open = loopback and not credentials.has_roles

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A site can point its own name at 127.0.0.1, and its pages are then of the monitor's origin.
        if reads_are_open and not access.is_loopback(_host_name(request.host)):
            raise web.HTTPForbidden(
                text="The Host header must name a loopback address, such as 127.0.0.1, while reads need no token. "
                "Behind a proxy, set SAGABUS_MONITOR_VIEW_TOKEN."
            )
        if request.path not in _PUBLIC and not request.path.startswith("/static/"):
            _check_origin(request)
            caller = await credentials.identify(request)
            if not caller and not (reads_are_open and request.method == "GET"):
                raise access.unauthorized(credentials.missing)
            request[access.CALLER] = caller or _LOCAL_READER
            if role := access.needed(request):
                access.require(request, role)
        return await handler(request)

    return check


@web.middleware
async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except SagabusError as error:
        return _refusal(next((code for cls, code in _STATUSES.items() if isinstance(error, cls)), 500), str(error))
    except web.HTTPClientError as error:
        headers = {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
        unrouted = f"There is no {request.method} {request.rel_url.raw_path[:200]}. See docs/monitor.md."
        return _refusal(error.status, unrouted if error.status in (404, 405) else error.text or "", headers)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Server"] = "sagabus"


def _refusal(status: int, message: str, headers: Any = None) -> web.Response:
    return web.json_response({"error": clip(message)}, status=status, headers=headers)


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _check_origin(request: web.Request) -> None:
    origin = request.headers.get("Origin")
    foreign = origin is not None and origin not in (f"http://{request.host}", f"https://{request.host}")
    if foreign or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        raise web.HTTPForbidden(text="The request comes from a page of another origin. Call the API from a server.")
