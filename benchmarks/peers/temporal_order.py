"""The order saga on Temporal's development server.

The development server is SQLite with one history shard, so its throughput says little about a production cluster's.

remote: each step is an activity.
local:  each step is a local activity, and the workflow starts eagerly.
"""

import argparse
import asyncio
import logging
import os
import subprocess
import tempfile
from datetime import timedelta
from functools import partial
from importlib.metadata import version

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks import common
from benchmarks.common import HOST, Json
from benchmarks.peers import install

QUEUE = "orders"

# Each planned failure would log a traceback, a cost that the other systems do not pay.
logging.getLogger("temporalio.activity").setLevel(logging.ERROR)


@activity.defn
async def step(name: str, order: Json) -> Json:
    return common.handle(name, order, partial(ApplicationError, non_retryable=True))


@workflow.defn
class OrderSaga:
    @workflow.run
    async def run(self, order: Json, local: bool) -> Json:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        return await common.saga(
            lambda name: execute(step, args=[name, order], start_to_close_timeout=timedelta(seconds=60)),
            (ActivityError, ApplicationError),  # a local activity's failure may come unwrapped
        )


async def start_worker(port: int, concurrency: int) -> tuple[Client, Worker, asyncio.Task[None]]:
    client = await Client.connect(f"{HOST}:{port}")
    slots = max(100, 2 * concurrency)
    worker = Worker(
        client,
        task_queue=QUEUE,
        workflows=[OrderSaga],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=max(1000, slots),
        max_concurrent_workflow_tasks=slots,
        max_concurrent_activities=slots,
        max_concurrent_local_activities=slots,
        max_concurrent_workflow_task_polls=16,
        max_concurrent_activity_task_polls=16,
    )
    return client, worker, asyncio.create_task(worker.run())


def run(args: argparse.Namespace) -> Json:
    binary = str(install.temporal_cli())
    (port,) = common.free_ports(1)
    local = args.variant == "local"
    env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with tempfile.TemporaryDirectory(prefix="temporal-") as tmp:
        command = [binary, "server", "start-dev", "--headless", f"--ip={HOST}", f"--port={port}", "--log-level=error"]
        command += [f"--db-filename={tmp}/temporal.db"]  # the default is in memory
        command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
        command += ["--dynamic-config-value=frontend.enableServerVersionCheck=false"]
        command += ["--dynamic-config-value=system.enableEagerWorkflowStart=true"]
        with common.server(command, port, env=env), asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            client, worker, _task = runner.run(start_worker(port, args.concurrency))

            async def run_saga(order: Json) -> Json:
                result: Json = await client.execute_workflow(
                    OrderSaga.run,
                    args=[order, local],
                    id=order["order_id"],
                    task_queue=QUEUE,
                    request_eager_start=local,
                )
                return result

            server = subprocess.check_output([binary, "--version"], text=True, env=env).strip()
            versions = f"{server}, temporalio {version('temporalio')}"
            try:
                return common.measure_on_loop(versions, args, {}, runner, run_saga)
            finally:
                runner.run(asyncio.wait_for(worker.shutdown(), 15))


if __name__ == "__main__":
    common.main(run, common.options(["remote", "local"], sagas=1000, concurrency=32, warmup=50))
