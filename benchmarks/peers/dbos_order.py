"""The order saga on DBOS, with its own PostgreSQL cluster.

local: steps run in the workflow's process, and the workflow is called directly (no queue).
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from multiprocessing.connection import Connection
from typing import Any

from dbos import DBOS, SetWorkflowID

from benchmarks import common
from benchmarks.common import HOST, Json, Sample
from benchmarks.peers import install


class BusinessError(Exception):
    pass


@DBOS.step()
def step(name: str, order: Json) -> Json:
    return common.handle(name, order, BusinessError)


@DBOS.workflow()
def order_saga(order: Json) -> Json:
    """common.saga without async: DBOS's database calls are synchronous."""
    trail, undo = [], []
    try:
        for name, compensation in common.STEPS:
            trail.append(step(name, order)["did"])
            undo.append(compensation)
    except BusinessError:
        for compensation in reversed(undo):
            trail.append(step(compensation, order)["did"])
        return {"status": "compensated", "trail": trail}
    return {"status": "completed", "trail": trail}


def run_saga(n: int) -> Sample:
    order = common.make_order(n)
    start = time.perf_counter()
    with SetWorkflowID(order["order_id"]):
        result = order_saga(order)
    return common.verify(order, result), time.perf_counter() - start


def worker(index: int, url: str, pipe: Connection) -> None:
    """One application process: runs each batch that it is sent on a pool of threads."""
    config: Any = {"name": "order", "system_database_url": url, "executor_id": f"worker-{index}"}
    config |= {"enable_otlp": False, "log_level": "ERROR", "db_engine_kwargs": {"pool_pre_ping": False}}
    DBOS(config=config)
    DBOS.launch()
    pipe.send("ready")
    while True:
        numbers, threads = pipe.recv()
        with ThreadPoolExecutor(threads) as pool:
            pipe.send(list(pool.map(run_saga, numbers)))


def measure(args: argparse.Namespace, url: str, versions: str) -> Json:
    context = multiprocessing.get_context("spawn")
    pipes: list[Connection] = []

    def run_batch(numbers: range, concurrency: int) -> list[Sample]:
        used = pipes[:concurrency]
        for index, pipe in enumerate(used):
            share = numbers[index * len(numbers) // len(used) : (index + 1) * len(numbers) // len(used)]
            pipe.send((share, concurrency // len(used)))
        return [sample for pipe in used for sample in pipe.recv()]

    try:
        for index in range(args.workers):  # one at a time: the first creates the schema
            ours, theirs = context.Pipe()
            context.Process(target=worker, args=(index, url, theirs)).start()
            theirs.close()
            ours.recv()
            pipes.append(ours)
        return common.measure(versions, args, {}, run_batch)
    finally:
        for process in context.active_children():
            process.kill()
            process.join()


def run(args: argparse.Namespace) -> Json:
    bindir = install.postgres_programs()
    (port,) = common.free_ports(1)
    with tempfile.TemporaryDirectory(prefix="dbos-") as tmp:
        popen: dict[str, Any] = {"cwd": tmp}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(tmp, "postgres")
            popen |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        initdb = [f"{bindir}/initdb", "-D", tmp, "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **popen)
        postgres = [f"{bindir}/postgres", "-D", tmp, "-h", HOST, "-p", str(port), "-k", ""]
        postgres += ["--shared_buffers=1GB", "--max_wal_size=4GB", "--log_min_messages=fatal"]
        with common.server(postgres, port, **popen):
            ready = [f"{bindir}/pg_isready", "-q", "-h", HOST, "-p", str(port), "-U", "bench", "-d", "postgres"]
            while subprocess.run(ready).returncode == 1:  # still starting
                time.sleep(0.1)
            server = subprocess.check_output([postgres[0], "--version"], text=True).split()[2]
            url = f"postgresql://bench@{HOST}:{port}/orders"
            return measure(args, url, f"dbos {version('dbos')}, PostgreSQL {server}")


if __name__ == "__main__":
    common.main(run, common.options(["local"], sagas=5000, concurrency=8, workers=2))
