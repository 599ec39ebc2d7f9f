"""`sagabus dev`."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from sagabus.app import App
from sagabus.broker import Broker, ToolchainMissingError
from sagabus.cli.dev.fleet import Fleet
from sagabus.cli.dev.load import run_load
from sagabus.cli.dev.package import Package, read_package
from sagabus.cli.options import Json, with_worker_settings
from sagabus.cli.output import say, say_json, say_table, warn
from sagabus.client import Client
from sagabus.log.memory import MemoryCluster, MemoryLog
from sagabus.settings import Settings
from sagabus.telemetry import logs
from sagabus.telemetry.server import serving
from sagabus.wire.codec import encode
from sagabus.wire.messages import service_of, spec_of
from sagabus.worker.store import MemoryStores

Work = Callable[[Client], Awaitable[None]]


@with_worker_settings
def dev(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="PACKAGE", help="By name or path, from the current folder.")],
    load: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="Make N runs with PACKAGE/load.py, and exit.")
    ] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Stay up after the load.")] = False,
    monitor: Annotated[bool, typer.Option(help="Serve the dashboard, if the monitor extra is installed.")] = True,
    json: Json = False,
) -> None:
    """Run each module of a package as a process, on a temporary Kafka unless brokers are given.

    It stays up until Ctrl-C, and leaves no process or file behind.
    """
    logs.configure("text", "warning")
    _interrupt_on_signals()
    sys.dont_write_bytecode = True
    package = read_package(name, needs_load=load is not None)

    async def work(client: Client) -> None:
        if load:
            await run_load(client, package, load, json)
        if stay or not load:
            await _stay_up()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sagabus-dev-")))
        brokers = settings.brokers if "brokers" in settings.model_fields_set else _start_broker(stack, folder)
        settings = _share(settings, brokers, folder)
        if brokers is None:
            uvloop.run(_in_memory(package, settings, work, json))
        else:
            fleet = stack.enter_context(Fleet(package, settings, folder, monitor))
            announce = partial(_announce, package, settings, fleet, stay or not load, json)
            uvloop.run(_on_kafka(settings, fleet, announce, work))


def _interrupt_on_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


async def _stay_up() -> None:
    with contextlib.suppress(asyncio.CancelledError):  # here Ctrl-C is the way to end, and no failure
        await asyncio.Event().wait()


def _start_broker(stack: contextlib.ExitStack, folder: Path) -> str | None:
    broker = Broker(folder / "kafka")
    stack.callback(broker.kill)  # its data is about to be deleted
    try:
        broker.start()
    except ToolchainMissingError as error:
        warn(f"Running on the in-memory log in one process, which no other can reach. {error}")
        return None
    return broker.address


def _share(settings: Settings, brokers: str | None, folder: Path) -> Settings:
    """Put the settings in the environment, where the processes and the package's own code will look."""
    given = settings.model_dump(exclude_unset=True, exclude={"sasl_password", "sasl_token"})
    shared = {"state_dir": folder / "state", **given, "brokers": brokers or settings.brokers}
    os.environ.update({f"SAGABUS_{name.upper()}": str(value) for name, value in shared.items()})
    os.environ.update(PYTHONDONTWRITEBYTECODE="1", PYTHONUNBUFFERED="1")
    return Settings.load()


async def _on_kafka(settings: Settings, fleet: Fleet, announce: Callable[[], None], work: Work) -> None:
    await fleet.ready()
    announce()
    async with Client(settings) as client:
        await _beside(fleet.watch(), work(client))


async def _in_memory(package: Package, settings: Settings, work: Work, json: bool) -> None:
    cluster, found = MemoryCluster(), package.found
    log, stores = MemoryLog(cluster), MemoryStores()
    app = App(*found.definitions, settings=settings, middleware=found.middleware, log=log, stores=stores)
    with serving(app, settings.metrics_host, settings.metrics_port) as port:
        metrics = f"http://{settings.metrics_host}:{port}/metrics"
        say_json({"brokers": None, "metrics": metrics}) if json else say(f"Metrics  {metrics}")
        async with Client(settings, log=MemoryLog(cluster)) as client:
            await _beside(app.run(), work(client))


async def _beside(background: Awaitable[None], work: Awaitable[None]) -> None:
    """Until the work is done, or until either raises. Cancelling it leaves the last word to the work."""
    working, serving = asyncio.ensure_future(work), asyncio.ensure_future(background)
    serving.add_done_callback(lambda _: working.cancel())
    try:
        await working
    finally:
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving


def _announce(package: Package, settings: Settings, fleet: Fleet, stays: bool, json: bool) -> None:
    processes = [{"name": each.name, "pid": each.child.pid, "metrics": each.url} for each in fleet.services]
    if json:
        ready = {"brokers": settings.brokers, "namespace": settings.namespace, "dashboard": fleet.dashboard}
        return say_json({**ready, "processes": processes})
    rows = [("Kafka", f"{settings.brokers}, namespace {settings.namespace}")]
    rows += [(each.name, f"{each.url}  pid {each.child.pid}") for each in fleet.services]
    say_table(rows + ([("Dashboard", fleet.dashboard)] if fleet.dashboard else []))
    if stays:
        say()
        say("Ctrl-C stops everything. In another terminal:")
        say(f"  export SAGABUS_BROKERS={shlex.quote(settings.brokers)} SAGABUS_NAMESPACE={settings.namespace}")
        say(f"  {shlex.join(['sagabus', 'send', *_first_message(package), '--wait'])}")
    say()


def _first_message(package: Package) -> list[str]:
    for process_id, start in (package.starts(1) if package.load else {}).items():
        name, saga = spec_of(type(start)).type, package.saga_of(start)
        return [name, encode(start).decode(), "--id", process_id, *["--saga", saga] * (saga != service_of(name))]
    return [next(iter(package.sagas), "SERVICE.COMMAND"), "JSON"]
