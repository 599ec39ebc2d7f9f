"""`/metrics`, `/healthz` and `/readyz`."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest

from sagabus.errors import Refused
from sagabus.telemetry.metrics import Metrics

logger = logging.getLogger("sagabus")

DEFAULT_PORT = 9464
_PATIENCE = 5


@contextlib.contextmanager
def serving(metrics: Metrics, ready: Callable[[], bool], host: str, port: int | None) -> Iterator[int]:
    """Serve from a thread, but answer from the event loop: a loop that is blocked is not healthy."""
    loop = asyncio.get_running_loop()
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)

    async def answer(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, generate_latest(registry)
        if path == "/healthz" or (path == "/readyz" and ready()):
            return 200, b"ok\n"
        if path == "/readyz":
            return 503, b"joining, restoring, or cut off from Kafka\n"
        return 404, b"try /metrics, /healthz or /readyz\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = _PATIENCE

        def do_GET(self) -> None:
            try:
                status, body = asyncio.run_coroutine_threadsafe(answer(self.path.partition("?")[0]), loop).result(
                    _PATIENCE
                )
            except TimeoutError:
                status, body = 503, b"the event loop is blocked\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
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
