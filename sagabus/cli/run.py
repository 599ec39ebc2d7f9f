"""`sagabus run`."""

import asyncio
import gc
import logging
import signal

import uvloop

from sagabus.app import App
from sagabus.discovery import discover
from sagabus.settings import Settings
from sagabus.telemetry.server import serving


def run(modules: list[str]) -> None:
    """Run the sagas and participants found in these modules."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    found = discover(modules)
    # A batch makes many short-lived objects and few cycles. Python's thresholds would scan them again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(_serve(App(*found.definitions, settings=Settings.load(), middleware=found.middleware)))


async def _serve(app: App) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, app.stop)
    with serving(app.metrics, lambda: app.ready, app.settings.metrics_host, app.settings.metrics_port):
        await app.run()
