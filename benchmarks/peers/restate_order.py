"""The order saga on one Restate node.

remote: each step is a call to a handler of a separate Restate service.
local:  each step is a ctx.run inside the workflow.

restate-server asks GitHub for its latest release at every start and has no switch for that,
so this script runs in a network namespace with only loopback (needs Linux, unshare and ip).
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp
import restate
import uvloop

from benchmarks import common
from benchmarks.common import HOST, Json
from benchmarks.peers import install

MODULE = "benchmarks.peers.restate_order"

CONFIG = """
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-port = {node}
default-num-partitions = {partitions}
log-filter = "error,octocrab=off"
admin = {{ bind-port = {admin}, disable-web-ui = true }}
ingress = {{ bind-port = {ingress} }}
log-server = {{ rocksdb-disable-wal-fsync = {no_fsync} }}
"""


async def step(name: str, order: Json) -> Json:
    return common.handle(name, order, restate.TerminalError)


def add_handler(service: restate.Service, name: str) -> Any:
    @service.handler(name=name)
    async def handler(ctx: restate.Context, order: Json) -> Json:
        return await step(name, order)

    return handler


services = [restate.Service(name) for name in ("Stock", "Payment", "Shipping")]
handlers = {
    name: add_handler(service, name) for service, pair in zip(services, common.STEPS, strict=True) for name in pair
}
remote, local = restate.Workflow("remote"), restate.Workflow("local")


@remote.main(name="run")
async def run_remote(ctx: restate.WorkflowContext, order: Json) -> Json:
    return await common.saga(lambda name: ctx.service_call(handlers[name], order), restate.TerminalError)


@local.main(name="run")
async def run_local(ctx: restate.WorkflowContext, order: Json) -> Json:
    options: restate.RunOptions[Json] = restate.RunOptions()
    return await common.saga(lambda name: ctx.run_typed(name, step, options, name, order), restate.TerminalError)


app = restate.app([remote, local, *services])


async def register(admin: int, ingress: int, endpoint: int) -> None:
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        for attempts_left in reversed(range(150)):
            try:
                await http.post(f"http://{HOST}:{admin}/deployments", json={"uri": f"http://{HOST}:{endpoint}"})
                await http.post(f"http://{HOST}:{ingress}/Stock/reserve", json=common.make_order(0))
                return
            except aiohttp.ClientError:
                if not attempts_left:
                    raise
                await asyncio.sleep(0.2)


async def open_session() -> aiohttp.ClientSession:
    # No limit and no expiry: every measured run finds a connection that the warm-up left open.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=common.TIME_LIMIT_S)
    return aiohttp.ClientSession(connector=connector, raise_for_status=True)


def isolate() -> None:
    """Replace this process with itself in a new network namespace."""
    if not os.environ.get("PEER_ISOLATED"):
        unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
        command = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable]
        command += ["-m", MODULE, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"PEER_ISOLATED": "1"})


def run(args: argparse.Namespace) -> Json:
    binary = str(install.restate_server())
    node, admin, ingress, endpoint = common.free_ports(4)
    env = {k: v for k, v in os.environ.items() if not k.startswith("RESTATE_")}  # these would override CONFIG
    granian = [sys.executable, "-m", "granian", "--interface=asgi", "--http=2", "--no-ws", "--loop=uvloop"]
    granian += [f"--host={HOST}", f"--port={endpoint}", f"--workers={args.workers}", "--backpressure=100000"]
    granian += ["--log-level=error", f"{MODULE}:app"]
    ports = {"node": node, "admin": admin, "ingress": ingress}
    config = CONFIG.format(host=HOST, partitions=args.partitions, no_fsync=json.dumps(not args.fsync), **ports)
    versions = f"{subprocess.check_output([binary, '--version'], text=True).strip()}, SDK {version('restate-sdk')}"
    with tempfile.TemporaryDirectory(prefix="restate-") as tmp:
        Path(tmp, "restate.toml").write_text(config)
        command = [binary, "--no-logo", "--config-file=restate.toml"]
        # Restate ignores a setting that it does not know, and would then sync in a row that says it does not.
        in_force = tomllib.loads(subprocess.check_output([*command, "--dump-config"], cwd=tmp, env=env, text=True))
        if in_force["log-server"].get("rocksdb-disable-wal-fsync") is not (not args.fsync):
            raise RuntimeError(f"{versions} does not take log-server.rocksdb-disable-wal-fsync.")
        with (
            common.server(granian, endpoint) as services_pid,
            common.server(command, ingress, cwd=tmp, env=env) as server_pid,
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        ):
            runner.run(register(admin, ingress, endpoint))
            http, url = runner.run(open_session()), f"http://{HOST}:{ingress}/{args.variant}"

            async def run_saga(order: Json) -> Any:
                async with http.post(f"{url}/{order['order_id']}/run", json=order) as response:
                    return await response.json()

            try:
                processes = {"services": [services_pid], "server": [server_pid]}
                return common.measure_on_loop(versions, args, processes, runner, run_saga)
            finally:
                runner.run(http.close())


if __name__ == "__main__":
    isolate()
    parser = common.options(["remote", "local"], sagas=8000, warmup=2000, concurrency=256, workers=1, partitions=1)
    parser.add_argument("--fsync", action="store_true", help="sync every write to disk, as Restate does by default")
    common.main(run, parser)
