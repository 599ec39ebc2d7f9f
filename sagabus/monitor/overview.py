"""The routes that are answered from what the monitor holds in memory."""

from typing import Any, get_args

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from pydantic import Field

from sagabus.errors import Unavailable
from sagabus.monitor.feed import Feed
from sagabus.monitor.inputs import MONITOR, Strict, query, saga_named
from sagabus.monitor.progress import TROUBLES
from sagabus.monitor.pulse import State
from sagabus.monitor.throughput import HISTORY_SECONDS, POINTS
from sagabus.telemetry.server import METRICS_TYPE

routes = web.RouteTableDef()

_LATEST = 8


class Window(Strict):
    seconds: int = Field(300, ge=POINTS, le=HISTORY_SECONDS)


@routes.get("/api/status")
async def status(request: web.Request) -> web.Response:
    monitor = request.app[MONITOR]
    about = {
        "namespace": monitor.bus.settings.namespace,
        "sagas": monitor.sagas,
        "now": monitor.bus.connection.log.now(),
    }
    try:
        feed = monitor.feed
    except Unavailable as error:
        return web.json_response(about | {"live": False, "current_at": None, "note": str(error), "stuck": {}})
    stuck = {saga: progress.counts["stuck"] for saga, progress in feed.progress.items()}
    note = "" if feed.live else "The monitor is catching up, or cannot reach Kafka."
    current = {"live": feed.live, "current_at": feed.current_at or None, "note": note}
    return web.json_response(about | current | {"stuck": stuck})


@routes.get("/api/sagas")
async def sagas(request: web.Request) -> web.Response:
    monitor, seconds = request.app[MONITOR], query(request, Window).seconds
    now = monitor.bus.connection.log.now()
    return web.json_response({"sagas": [_about(monitor.feed, saga, now, seconds) for saga in monitor.sagas]})


@routes.get("/api/sagas/{saga}")
async def saga(request: web.Request) -> web.Response:
    monitor, name, seconds = request.app[MONITOR], saga_named(request), query(request, Window).seconds
    return web.json_response(_about(monitor.feed, name, monitor.bus.connection.log.now(), seconds))


@routes.get("/api/services")
async def services(request: web.Request) -> web.Response:
    watched = request.app[MONITOR].services
    listed = [{"name": each.name, "kind": each.kind, **verdict._asdict()} for each, verdict in watched.verdicts()]
    return web.json_response({"current_at": watched.current_at, "services": listed})


@routes.get("/healthz")
async def healthz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    # Once it has caught up it stays ready: when Kafka is in trouble, people need the dashboard to say so.
    if not request.app[MONITOR].feed.current_at:
        raise Unavailable("The monitor is catching up.")
    return web.Response(text="ok\n")


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    monitor, registry = request.app[MONITOR], CollectorRegistry()
    behind = Gauge("sagabus_monitor_behind_seconds", "The age of the monitor's table.", registry=registry)
    behind.set((monitor.bus.connection.log.now() - monitor.current_at) / 1000)
    labels = ["service", "kind"]
    states = Gauge(
        "sagabus_monitor_service_state", "1 for the state that a service is in.", [*labels, "state"], registry=registry
    )
    waiting = Gauge(
        "sagabus_monitor_input_waiting", "Records that a silent service has not read.", labels, registry=registry
    )
    for each, verdict in monitor.services.verdicts():
        for state in get_args(State):
            states.labels(each.name, each.kind, state).set(state == verdict.state)
        if verdict.waiting is not None:
            waiting.labels(each.name, each.kind).set(verdict.waiting)
    return web.Response(body=generate_latest(registry), headers={"Content-Type": METRICS_TYPE})


def _about(feed: Feed, saga: str, now: int, seconds: int) -> dict[str, Any]:
    progress = feed.progress[saga]
    return {
        "name": saga,
        "counts": progress.counts,
        "failing": progress.troubled("failing"),
        "paused": progress.troubled("paused"),
        "graphs": feed.graphs[saga].newest_first(),
        "at_step": [
            {"line": line, "step": step, "status": status, "runs": runs}
            for (line, step, status), runs in progress.at_step.items()
            if runs
        ],
        "overdue_at_step": [
            {"line": line, "step": step, "runs": runs} for (line, step), runs in (+progress.overdue_at_step).items()
        ],
        # A live table is always a moment behind, which is no gap.
        "throughput": progress.throughput.series(feed.current_at if feed.live else now, seconds, feed.current_at),
        "latest": {name: [run.model_dump() for run in progress.latest(name, _LATEST)] for name in (*TROUBLES, "ended")},
    }
