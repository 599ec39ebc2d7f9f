"""What each feature costs: the order workload with one thing changed, beside the plain one on the same broker.

    python -m benchmarks.features [--sagas N] [VARIANT...]

CPU is that of the tracker, the participants and the client, without Kafka's and PostgreSQL's.
"""

import argparse
import asyncio
import base64
import contextlib
import gc
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import uvloop
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import create_engine, text

from benchmarks import common
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.rig import Rig, rig
from benchmarks.sagabus_order import MODULES, REMOTE_TYPES, check_handlers, run_saga
from benchmarks.variants.carrying import Carrier
from benchmarks.variants.messages import Shelf
from sagabus import BlockingClient, Client, Settings
from tests.support.outside import Outside
from tests.support.postgres import Postgres

SAGA, STOCK, *OTHERS = MODULES
IN_FLIGHT, THREADS = 2000, 64


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"{what}: expected {wanted}, found {found}")


def completed(runs: int) -> int:
    return runs - runs // 10


# Each variant starts its services, yields, and then checks what is particular to it.
def plain(stage: Rig, runs: int) -> Iterator[None]:
    stage.start_all(MODULES)
    yield


def keyed(keys: int, stage: Rig, runs: int) -> Iterator[None]:
    stage.start_all(["benchmarks.variants.keyed_saga", "benchmarks.variants.keyed_stock", *OTHERS], {"KEYS": str(keys)})
    yield
    with BlockingClient(stage.settings) as bus, ThreadPoolExecutor(THREADS) as threads:
        shelves = threads.map(lambda key: bus.state("stock", str(key), Shelf), range(keys))
        expect("reserved", sum(shelf.reserved for shelf in shelves), completed(runs))


def sql_inbox(stage: Rig, runs: int, module: str = "sql_stock") -> Iterator[None]:
    with Postgres() as postgres:
        url = postgres.new_database()
        with create_engine(url.replace(":", "+psycopg:", 1), isolation_level="AUTOCOMMIT").connect() as db:
            db.execute(text("CREATE TABLE moves (order_id TEXT, change INT)"))
            variables = {"DATABASE_URL": url.replace(":", "+asyncpg:", 1)}
            stage.start_all([SAGA, f"benchmarks.variants.{module}", *OTHERS], variables)
            yield
            moves = db.execute(text("SELECT count(*), sum(change) FROM moves")).one()
            expect("moves and their sum", tuple(moves), (runs + runs // 10, completed(runs)))
            stage.stop_all()


def middleware(stage: Rig, runs: int) -> Iterator[None]:
    stage.start(SAGA)
    for name in "stock", "payments", "shipping":
        stage.start("benchmarks.variants.wrapped", {"SERVICE": name})
    for service in stage.services:
        service.wait_ready()
    yield


def bridge(mappings: str, stage: Rig, runs: int) -> Iterator[None]:
    """In place of the payments participant."""
    topic = f"{stage.settings.namespace}-payments"

    outside = Outside(stage.settings.brokers)
    asyncio.run(outside.create(topic, 4))
    modules = [SAGA, STOCK, "benchmarks.variants.bridged_payments", OTHERS[-1]]
    stage.start_all(modules, {"TOPIC": topic, "MAPPINGS": mappings})
    yield
    expect("records", sum(asyncio.run(outside.ends(topic)).values()), runs + runs // 10)


def carrying(variables: dict[str, str], stage: Rig) -> Iterator[None]:
    with mock.patch.dict(os.environ, variables):  # the client needs them too
        stage.start_all(
            ["benchmarks.variants.carrying_saga", STOCK, OTHERS[0], "benchmarks.variants.carrying"], variables
        )
        yield
        stage.stop_all()


def sealed(stage: Rig, runs: int) -> Iterator[None]:
    """The client seals each address with a vault in PostgreSQL, and shipping opens it."""
    with Postgres() as postgres:
        url, key = postgres.new_database().replace(":", "+psycopg:", 1), base64.b64encode(os.urandom(32)).decode()
        yield from carrying({"SAGABUS_VAULT_URL": url, "SAGABUS_VAULT_KEYS": key}, stage)


def blob(stage: Rig, runs: int) -> Iterator[None]:
    """The client puts 10 KB for each order in a folder, and shipping gets it."""
    with tempfile.TemporaryDirectory() as folder:
        yield from carrying({"BLOBS": folder}, stage)
        expect("blobs", len(os.listdir(folder)), runs)


def tracing(stage: Rig, runs: int) -> Iterator[None]:
    """Every span is sampled, and exported over OTLP."""
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer((common.HOST, 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{common.HOST}:{server.server_port}"}
        stage.start_all(MODULES, variables | {"OTEL_BSP_MAX_QUEUE_SIZE": "100000", "NO_PROXY": common.HOST})
        yield
        stage.stop_all()
        server.shutdown()
    resources = (each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans)
    expect(
        "spans", sum(len(scope.spans) for each in resources for scope in each.scope_spans), 4 * runs + runs // 10 * 2
    )


@contextlib.contextmanager
def on_a_loop(in_flight: int, settings: Settings, run: Callable = run_saga) -> Iterator[Callable[[range], object]]:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        bus = Client(settings)
        yield lambda numbers: runner.run(common.closed_loop(partial(run, bus), numbers, in_flight))
        runner.run(bus.close())


def with_a_carrier(settings: Settings) -> contextlib.AbstractContextManager[Callable[[range], object]]:
    async def run(bus: Client, order: common.Json) -> common.Json:
        return await run_saga(bus, order, await carrier.start_of(order))

    carrier = Carrier()
    return on_a_loop(IN_FLIGHT, settings, run)


@contextlib.contextmanager
def on_threads(settings: Settings) -> Iterator[Callable[[range], object]]:
    def place(order: common.Json) -> None:
        outcome = bus.start(PlaceOrder(order=Order(**order)), order["order_id"]).result()
        found = outcome.cause.step if outcome.cause else outcome.result
        expect(order["order_id"], found, ["reserve", "charge", "ship"] if order["shippable"] else "ship")

    with BlockingClient(settings) as bus, ThreadPoolExecutor(THREADS) as threads:
        yield lambda numbers: list(threads.map(place, map(common.make_order, numbers)))


MANY, FEW = partial(on_a_loop, IN_FLIGHT), partial(on_a_loop, THREADS)
# Its services, its client, the variant that it is compared with, and its share of `--sagas`: the slow do fewer.
VARIANTS = {
    "plain": (plain, MANY, "plain", 1),
    "keyed-state": (partial(keyed, 1000), MANY, "plain", 1),
    "hot-key": (partial(keyed, 1), MANY, "plain", 1),
    "middleware": (middleware, MANY, "plain", 1),
    "tracing": (tracing, MANY, "plain", 0.5),
    "sql-inbox": (sql_inbox, MANY, "plain", 0.3),
    "bridge-def": (partial(bridge, "def"), MANY, "plain", 0.5),
    "bridge-async": (partial(bridge, "async"), MANY, "plain", 0.5),
    "django-inbox": (partial(sql_inbox, module="django_stock"), MANY, "plain", 0.3),
    "sealed": (sealed, with_a_carrier, "plain", 0.3),
    "blob": (blob, with_a_carrier, "plain", 0.3),
    "plain-64": (plain, FEW, "plain-64", 0.2),
    "blocking-64": (plain, on_threads, "plain-64", 0.2),
}


async def check(stage: Rig, name: str, runs: int) -> None:
    # A bridge has no handlers to count.
    bridged = ("charge", "refund") if name.startswith("bridge") else ()
    types = {handler: type for handler, type in REMOTE_TYPES.items() if handler not in bridged}
    async with Client(stage.settings) as bus:
        await check_handlers(bus, stage.services[1:], runs, types)


def measure(stage: Rig, name: str, sagas: int, namespace: str) -> tuple[float, float]:
    """Runs a second, and microseconds of CPU for each."""
    services, client, _, share = VARIANTS[name]
    sagas = max(1, int(sagas * share))
    warmup = sagas // 5
    stage.move_to(namespace)
    with contextlib.contextmanager(services)(stage, warmup + sagas), client(stage.settings) as drive:
        drive(range(warmup))
        cpu, began = stage.cpu_seconds(), time.perf_counter()
        drive(range(warmup, warmup + sagas))
        elapsed, cpu = time.perf_counter() - began, stage.cpu_seconds() - cpu
        asyncio.run(check(stage, name, warmup + sagas))
    stage.stop_all()
    return sagas / elapsed, 1e6 * cpu / sagas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="*", metavar="VARIANT", help=f"default: {' '.join(VARIANTS)}")
    parser.add_argument("--sagas", type=common.positive, default=10_000)
    args = parser.parse_args()
    if unknown := set(args.variants) - set(VARIANTS):
        parser.error(f"there is no variant {min(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind as on Ctrl-C, so that servers stop
    gc.set_threshold(50_000, 20, 100)
    results = {}
    with rig(fsync=False) as stage:
        measure(stage, "plain", args.sagas, "warm-up")  # or the first variant would pay for the broker's JIT
        print(f"{'variant':<12} {'runs/s':>8} {'ratio':>6} {'CPU us/run':>11} {'ratio':>6}")
        for name in dict.fromkeys(each for one in args.variants or VARIANTS for each in (VARIANTS[one][2], one)):
            rate, cpu = results[name] = measure(stage, name, args.sagas, name)
            base_rate, base_cpu = results[VARIANTS[name][2]]
            print(f"{name:<12} {rate:8.0f} {rate / base_rate:6.2f} {cpu:11.0f} {cpu / base_cpu:6.2f}", flush=True)


if __name__ == "__main__":
    main()
