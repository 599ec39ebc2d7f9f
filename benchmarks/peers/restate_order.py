"""The order saga on one Restate node.

remote: each step is a call to a handler of a separate Restate service.
local:  each step is a ctx.run inside the workflow.

restate-server asks GitHub for its latest release at every start and has no switch for that,
so this script runs in a network namespace with only loopback (needs Linux, unshare and ip).
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp
import restate
import uvloop

from benchmarks import common
from benchmarks.common import HOST, Json, Sample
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


async def run_batch(url: str, numbers: range, concurrency: int) -> list[Sample]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:

        async def run_saga(order: Json) -> Any:
            async with http.post(f"{url}/{order['order_id']}/run", json=order) as response:
                return await response.json()

        return await common.closed_loop(run_saga, numbers, concurrency)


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
    with tempfile.TemporaryDirectory(prefix="restate-") as tmp:
        Path(tmp, "restate.toml").write_text(
            CONFIG.format(host=HOST, node=node, admin=admin, ingress=ingress, partitions=args.partitions)
        )
        with (
            common.server(granian, endpoint, cwd=install.ROOT),
            common.server([binary, "--no-logo", "--config-file=restate.toml"], ingress, cwd=tmp, env=env),
        ):
            uvloop.run(register(admin, ingress, endpoint))
            url = f"http://{HOST}:{ingress}/{args.variant}"
            server = subprocess.check_output([binary, "--version"], text=True).strip()
            versions = f"{server}, restate-sdk {version('restate-sdk')}"
            return common.measure("restate", versions, args, lambda *batch: uvloop.run(run_batch(url, *batch)))


if __name__ == "__main__":
    isolate()
    common.main(run, ["remote", "local"], sagas=10000, concurrency=256, workers=1, partitions=1)
