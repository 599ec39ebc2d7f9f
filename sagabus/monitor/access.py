"""What a caller may do, and what a route asks of its caller."""

import functools
import ipaddress
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler

Role = Literal["view", "payloads", "send", "repair"]

GRANTS: dict[Role, frozenset[Role]] = {
    "view": frozenset({"view"}),
    "payloads": frozenset({"view", "payloads"}),
    # A webhook's sender must not be able to read runs.
    "send": frozenset({"send"}),
    # Nobody can choose a repair without reading why the run is stuck, and that quotes payloads.
    "repair": frozenset({"view", "payloads", "repair"}),
}

_WHO_LIMIT = 200


@dataclass(frozen=True)
class Caller:
    may: frozenset[Role]
    sign_in: Literal["token", "proxy", "none"]
    who: str = ""
    """Verified, or empty."""
    expires: float | None = None
    """In seconds since 1970."""
    caveat: str = ""
    """Follows a name that the caller gives, where that could pass for a verified one."""


CALLER = web.RequestKey("caller", Caller)

routes = web.RouteTableDef()

_needs: dict[Handler, Role | None] = {}


@functools.lru_cache(maxsize=16)  # asked of every request's Host, and parsing an address is slow
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def granted(roles: Iterable[Role]) -> frozenset[Role]:
    return frozenset(each for role in roles for each in GRANTS[role])


def caller(request: web.Request) -> Caller:
    return request[CALLER]


def signature(request: web.Request, given: str) -> str:
    """The `who` to record for what this request does."""
    asking = caller(request)
    if asking.who or not given:
        return asking.who[:_WHO_LIMIT] or f"monitor, for {request.remote}"
    return given[: _WHO_LIMIT - len(asking.caveat)] + asking.caveat


def needs[Route: Handler](role: Role | None) -> Callable[[Route], Route]:
    """For a route that needs other than "view" to GET or "repair" to POST. With None, any known caller passes."""

    def note(handler: Route) -> Route:
        _needs[handler] = role
        return handler

    return note


def needed(request: web.Request) -> Role | None:
    return _needs.get(request.match_info.handler, "view" if request.method in ("GET", "HEAD") else "repair")


def require(request: web.Request, role: Role) -> None:
    if role not in (may := caller(request).may):
        has = ", ".join(sorted(may)) or "none"
        raise web.HTTPForbidden(text=f'This needs the role "{role}", and you have: {has}. See docs/access.md.')


def unauthorized(message: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=message, headers={"WWW-Authenticate": "Bearer"})


@routes.get("/api/me")
@needs(None)
async def me(request: web.Request) -> web.Response:
    asking = caller(request)
    may = [role for role in GRANTS if role in asking.may]
    return web.json_response({"who": asking.who, "may": may, "sign_in": asking.sign_in})
