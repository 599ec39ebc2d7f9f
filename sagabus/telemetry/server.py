"""`/metrics`, `/healthz` and `/readyz`."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

from sagabus.errors import Refused
from sagabus.telemetry.metrics import Metrics
from sagabus.telemetry.watchdog import BLOCKED_AFTER, Watchdog

logger = logging.getLogger("sagabus")

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DEFAULT_PORT = 9464
# A handler that blocks is slow and right, and to be killed in the middle of it would only make it run again.
_LONGEST_BLOCK = 300


class Watched(Protocol):
    metrics: Metrics
    watchdog: Watchdog

    @property
    def names(self) -> list[str]: ...

    def troubles(self) -> list[str]: ...


@contextlib.contextmanager
def serving(app: Watched, host: str, port: int | None) -> Iterator[int]:
    """Serve from a thread, but answer from the event loop. While that is blocked, the thread says so itself."""
    loop = asyncio.get_running_loop()
    last_reading: list[Metric] = []

    async def answer(path: str) -> tuple[int, bytes]:
        nonlocal last_reading
        if path == "/metrics":
            last_reading = list(app.metrics.collect())
            return 200, _exposition(last_reading)
        if path == "/readyz" and (troubles := app.troubles()):
            return 503, "".join(f"{trouble}\n" for trouble in troubles).encode(errors="replace")
        return (200, b"ok\n") if path in ("/healthz", "/readyz") else (404, b"try /metrics, /healthz or /readyz\n")

    def answer_while_blocked(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            # A series that vanished for one scrape would end its alert, and start that alert's wait anew.
            families = {family.name: family for family in (*last_reading, *while_blocked.collect())}
            return 200, _exposition(list(families.values()))
        seconds = app.watchdog.blocked_for()
        status = 200 if path == "/healthz" and seconds < _LONGEST_BLOCK else 503
        return status, b"The event loop has been blocked for %d s. The log names the code that holds it.\n" % seconds

    while_blocked = Metrics()
    while_blocked.gauges += app.watchdog.series, lambda: ((("ready", name), 0) for name in app.names)

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # the scraper has given up
                super().handle()

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            try:
                if app.watchdog.blocked_for() > BLOCKED_AFTER:
                    raise TimeoutError
                status, body = asyncio.run_coroutine_threadsafe(answer(path), loop).result(BLOCKED_AFTER)
            except TimeoutError:
                status, body = answer_while_blocked(path)
            self.send_response(status)
            self.send_header("Content-Type", METRICS_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with _bind(host, port, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        logger.info("Metrics at http://%s:%d/metrics", host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()


@dataclass
class _Reading:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _exposition(families: list[Metric]) -> bytes:
    return generate_latest(_Reading([*families, *PROCESS_COLLECTOR.collect()]))


def _bind(host: str, port: int | None, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    if port is None:
        with contextlib.suppress(OSError):
            return ThreadingHTTPServer((host, DEFAULT_PORT), handler)
    try:
        return ThreadingHTTPServer((host, port or 0), handler)
    except OSError as error:
        raise Refused(
            f"Metrics cannot be served on {host}:{port}: {error.strerror}. Give each process its own "
            "SAGABUS_METRICS_PORT, or 0 for any."
        ) from None
