"""The HTTP server: the dashboard's files, the API, and the monitor behind them."""

import contextlib
from collections.abc import AsyncIterator
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from sagabus.errors import Refused
from sagabus.monitor import access, guard, letters, letters_indexes, overview, rows, runs, search, streams
from sagabus.monitor.credentials import Credentials
from sagabus.monitor.inputs import MONITOR
from sagabus.monitor.monitor import Monitor
from sagabus.monitor.redaction import redact_replies

BODY_LIMIT = 1024 * 1024
# A sign-in proxy's cookies, or a JWT that lists many groups, outgrow aiohttp's 8 KiB.
HEADER_LIMIT = 32 * 1024

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@contextlib.asynccontextmanager
async def serving(monitor: Monitor, host: str, port: int, credentials: Credentials) -> AsyncIterator[int]:
    """Yields the port."""
    middlewares = [guard.explain, guard.guard(credentials, access.is_loopback(host)), redact_replies]
    app = web.Application(middlewares=middlewares, client_max_size=BODY_LIMIT)
    app[MONITOR], app[streams.OPEN] = monitor, set()
    app.add_routes([*_files(), *access.routes, *overview.routes, *runs.routes, *letters.routes, *streams.routes])
    app.add_routes([*search.routes, *rows.routes])
    app.on_response_prepare.append(guard.add_headers)
    app.cleanup_ctx.append(letters_indexes.kept)
    app.on_shutdown.append(streams.close_all)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=5,
        auto_decompress=False,  # that would happen before the token is checked
        max_field_size=HEADER_LIMIT,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Refused(f"The monitor cannot listen on {host}:{port}: {error}. Give another --port.") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _files() -> list[web.RouteDef]:
    """A route for each, so that no path from a request ever reaches the file system."""
    return [
        web.get("/" if file.name == "index.html" else f"/static/{file.name}", _file(file.read_bytes(), content_type))
        for file in (resources.files(__package__) / "static").iterdir()
        if (content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]))
    ]


def _file(body: bytes, content_type: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return send
