"""`sagabus run`."""

import asyncio
import contextlib
import faulthandler
import gc
import logging
import os
import signal
import threading
from typing import Annotated, Literal

import typer
import uvloop

from sagabus.app import App
from sagabus.cli.options import Modules, with_worker_settings
from sagabus.discovery import discover
from sagabus.settings import Settings
from sagabus.telemetry import logs
from sagabus.telemetry.server import serving
from sagabus.worker.session import DRAIN_MS

logger = logging.getLogger("sagabus")

# Time to commit and leave the group after the drain, yet within the 30 s that Kubernetes allows by default.
_GRACE = DRAIN_MS / 1000 + 4
_SIGNALS = signal.SIGINT, signal.SIGTERM


@with_worker_settings
def run(
    settings: Settings,
    modules: Modules,
    log_format: Annotated[
        logs.LogFormat, typer.Option(envvar="SAGABUS_LOG_FORMAT", help="auto: text on a terminal, else JSON lines.")
    ] = "auto",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(envvar="SAGABUS_LOG_LEVEL", case_sensitive=False)
    ] = "info",
    grace: Annotated[
        float, typer.Option(min=0, max=86400, metavar="SECONDS", help="From a signal until a forced exit.")
    ] = _GRACE,
) -> None:
    """Run the sagas and participants found in these modules, creating the topics that are missing.

    SIGTERM or Ctrl-C lets handlers finish, commits, and hands the partitions over. A second signal ends it at once.
    """
    logs.configure(log_format, log_level)
    faulthandler.enable()  # a segfault then leaves the Python stack in the log
    found = discover(modules)
    # A batch makes many short-lived objects and few cycles. Python's thresholds would scan them again and again.
    gc.freeze()
    gc.set_threshold(400_000, 10, 10)
    uvloop.run(_serve(App(*found.definitions, settings=settings, middleware=found.middleware), grace))


async def _serve(app: App, grace: float) -> None:
    _stop_on_signal(app, grace)
    with serving(app, app.settings.metrics_host, app.settings.metrics_port):
        announcing = asyncio.create_task(_announce(app))
        try:
            await app.run()
        finally:
            announcing.cancel()
            # Python waits for every handler's thread before it exits.
            _exit_after(grace)
    logger.info("Stopped.")


async def _announce(app: App) -> None:
    while not app.ready:
        await asyncio.sleep(0.05)
    names = ", ".join(app.names)
    logger.info("Ready: %s, in namespace %s at %s.", names, app.settings.namespace, app.settings.brokers)


def _stop_on_signal(app: App, grace: float) -> None:
    """Not through the loop's own signal handlers, which never run while a handler blocks the loop."""
    loop = asyncio.get_running_loop()

    def stop() -> None:
        seconds = min(grace, DRAIN_MS / 1000)
        logger.info("Stopping: handlers have %g s to finish. A second signal ends the process at once.", seconds)
        app.stop()

    def signalled(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, signalled)
    _exit_after_signal(grace)


def _exit_after_signal(grace: float) -> None:
    """From a thread: Python runs a signal's handler only once the main thread leaves a blocking call, if ever."""
    read, write = os.pipe()
    os.set_blocking(write, False)
    of_the_loop = signal.set_wakeup_fd(write)
    # Otherwise a signal to a process that a handler has forked would be taken for ours.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def watch() -> None:
        while numbers := os.read(read, 64):
            if any(number in _SIGNALS for number in numbers):
                _exit_after(grace)
            with contextlib.suppress(OSError):
                os.write(of_the_loop, numbers)

    threading.Thread(target=watch, name="sagabus-signals", daemon=True).start()


def _exit_after(grace: float) -> None:
    def give_up() -> None:
        logger.error("Not stopped after %g s, so exiting by force. Unanswered messages will be handled again.", grace)
        os._exit(1)

    timer = threading.Timer(grace, give_up)
    timer.daemon = True
    timer.start()
