"""What a caller without the role "payloads" is shown. Every reply and every frame of a stream passes through here.

Reasons, details and messages quote payloads, so this lists what may be shown. A field that is added to a reply stays
hidden until it is listed.
"""

from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from sagabus.monitor import access

HIDDEN = "(hidden)"

# Routes and fields that hold only definitions, figures and indexed values. They are shown whole.
_OPEN_ROUTES = frozenset({"/api/me", "/api/status", "/api/index", "/api/services", "/api/dead/counts", "/metrics"})
_OPEN_FIELDS = frozenset(
    {"at_step", "overdue_at_step", "counts", "graphs", "index", "indexed", "matched", "states", "steps", "throughput"}
)

# Texts that are names, ids or the monitor's own words, and lists of such.
_NAMES = frozenset(
    {"saga", "name", "version", "step", "pivot", "type", "kind", "status", "service", "services"}
    | {"process_id", "transaction_id", "stream", "revision", "id", "origin", "after"}
    | {"state", "failed_as", "action", "who", "outcome", "obstacle", "advice", "note", "notes", "error", "text"}
    | {"lock", "field", "cron", "zone", "next", "last"}
)

# Objects, and lists of objects, whose fields are judged one by one.
_PARTS = frozenset(
    {"sagas", "latest", "stuck", "overdue", "failing", "paused", "ended", "runs", "letters", "marks"}
    | {"cause", "pending_cause", "pending", "timeline", "rows", "locks", "holder"}
)


@web.middleware
async def redact_replies(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await handler(request)
    # A stream has been sent by now: it asks `visible` for each frame.
    if isinstance(response, web.Response) and _is_denied(request):
        if response.content_type != "application/json":
            access.require(request, "payloads")
        response.body = orjson.dumps(_object(orjson.loads(response.text or "{}")))
    return response


def visible(request: web.Request, data: dict[str, Any]) -> dict[str, Any]:
    return _object(data) if _is_denied(request) else data


def _is_denied(request: web.Request) -> bool:
    caller = request.get(access.CALLER)  # the public routes have none
    return caller is not None and "payloads" not in caller.may and request.path not in _OPEN_ROUTES


def _object(data: dict[str, Any]) -> dict[str, Any]:
    return _payload(data) if _is_payload(data) else {name: _field(name, value) for name, value in data.items()}


def _field(name: str, value: Any) -> Any:
    match value:
        case _ if name in _OPEN_FIELDS:
            return value
        case str() if value and name not in _NAMES:
            return HIDDEN  # not empty, because a page tells from a reason that there is one
        case dict():
            return _object(value) if name in _PARTS or _is_payload(value) else {}
        case list():
            return [_field(name, each) for each in value] if name in _PARTS or name in _NAMES else []
    return value


def _is_payload(data: dict[str, Any]) -> bool:
    return {"type", "text"} <= data.keys()


def _payload(data: dict[str, Any]) -> dict[str, Any]:
    return {"type": data["type"], "text": "", "hidden": True}
