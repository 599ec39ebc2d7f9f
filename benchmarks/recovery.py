"""What a large table costs, and how soon a tracker is back at work. Prints one line of JSON for each part.

table:    Fills one table with sleeping runs. Memory, idle CPU, bytes per run, timers due at once, restarts, a restore.
          Then, while runs are started, two rolling deploys onto empty folders and a crash: the longest wait in each.
handover: Two trackers with a small table. Seconds from a signal to one until every partition has ended a new run.
backlog:  Starts that wait in Kafka for a tracker, then ten times as many. Seconds from ready to done, and memory.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import shutil
import signal
import statistics
import time
from collections.abc import Iterable
from pathlib import Path

import uvloop

from benchmarks.common import Json, positive
from benchmarks.replacement import replace
from benchmarks.rig import Rig, Service, rig
from benchmarks.sleeper import MODULE, Sleep
from sagabus import Client

STARTED, ENDED, OWNED = "sagabus_runs_started_total", "sagabus_runs_ended_total", "sagabus_partitions_owned"
WAITING = 'sagabus_runs{saga="sleeper",status="running"}'
PARTITIONS = 4
_DAY, _CHUNK, _PATIENCE = 86400, 20_000, 900


async def send(stage: Rig, prefix: str, count: int, until: float) -> None:
    async with Client(stage.settings) as bus:
        for first in range(0, count, _CHUNK):
            ids = (f"{prefix}-{number:08d}" for number in range(first, min(count, first + _CHUNK)))
            await bus.start_many(dict.fromkeys(ids, Sleep(until=until)))


def wait_for(tracker: Service, metric: str, value: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (seen := tracker.metric(metric)) != value:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{metric} is {seen:.0f}, not {value}.")
        time.sleep(0.05)


def size(folders: Iterable[Path], pattern: str) -> int:
    total = 0
    for path in (path for folder in folders for path in folder.rglob(pattern)):
        with contextlib.suppress(FileNotFoundError):  # compacted away meanwhile
            total += path.stat().st_size
    return total


def timed_start(stage: Rig, runs: int) -> tuple[Service, float]:
    """From the launch of the process until it serves every run."""
    began = time.monotonic()
    (tracker,) = stage.start_all([MODULE])
    seconds = time.monotonic() - began
    if (found := tracker.metric(WAITING)) != runs:
        raise RuntimeError(f"The tracker came back with {found:.0f} of {runs} runs.")
    return tracker, round(seconds, 2)


def table(stage: Rig, args: argparse.Namespace) -> Json:
    (tracker,), began = stage.start_all([MODULE]), time.monotonic()
    uvloop.run(send(stage, "waiting", args.runs, time.time() + _DAY))
    wait_for(tracker, WAITING, args.runs)
    rate = args.runs / (time.monotonic() - began)
    result = {"runs": args.runs, "stored_per_s": round(rate), **at_rest(tracker, args.idle_seconds)}
    tracker.stop()
    result |= bytes_per_run(stage, args.runs)
    tracker, result["restart_s"] = timed_start(stage, args.runs)
    result |= timers(stage, tracker, args.timers, rate)
    tracker.process.kill()
    # The dead member holds its partitions for this long, and `handover` measures that.
    time.sleep(stage.settings.session_timeout + 0.5)
    tracker, result["restart_after_kill_s"] = timed_start(stage, args.runs)
    tracker.stop()
    shutil.rmtree(stage.settings.state_dir)
    tracker, result["restore_s"] = timed_start(stage, args.runs)
    result["restore_peak_mb"] = round(tracker.peak_megabytes())
    tracker.stop()
    return result | {"replacement": uvloop.run(replace(stage, args.rate))}


def at_rest(tracker: Service, seconds: int) -> Json:
    time.sleep(2)  # for the last commit, and RocksDB's work on it
    before = tracker.cpu_seconds()
    time.sleep(seconds)
    busy = (tracker.cpu_seconds() - before) / seconds
    return {"idle_cpu_percent": round(100 * busy, 1), "peak_mb": round(tracker.peak_megabytes())}


def bytes_per_run(stage: Rig, runs: int) -> Json:
    """For one replica, as compressed."""
    sizes = {
        f"{channel}_bytes_per_run": size(stage.broker.directory.rglob(f"*.sleeper.{channel}-*"), "*.log")
        for channel in ("state", "commands", "events")
    }
    sizes["disk_bytes_per_run"] = size([stage.settings.state_dir], "*")
    return {name: round(total / runs) for name, total in sizes.items()}


def timers(stage: Rig, tracker: Service, count: int, rate: float) -> Json:
    due = time.time() + 2 + 1.5 * count / rate
    uvloop.run(send(stage, "due", count, due))
    wait_for(tracker, STARTED, count)
    if tracker.metric(ENDED) or time.time() > due:
        raise RuntimeError("The timers fell due before all were set. Run this on a quieter machine.")
    wait_for(tracker, ENDED, count)
    seconds = time.time() - due
    return {"timers": count, "timers_fired_s": round(seconds, 2), "timers_peak_mb": round(tracker.peak_megabytes())}


def handover(stage: Rig, args: argparse.Namespace) -> Json:
    (staying,), result = stage.start_all([MODULE]), {"session_timeout_s": stage.settings.session_timeout}
    for name, number in ("clean", signal.SIGTERM), ("kill", signal.SIGKILL):
        times = []
        for _ in range(args.handovers):
            (leaving,) = stage.start_all([MODULE])
            wait_for(leaving, OWNED, PARTITIONS // 2)
            times.append(uvloop.run(resumption(stage, staying, leaving, number)))
        result |= {f"{name}_median_s": round(statistics.median(times), 2), f"{name}_worst_s": round(max(times), 2)}
    return result


async def resumption(stage: Rig, staying: Service, leaving: Service, number: int) -> float:
    async def end_runs() -> None:  # enough of them that every partition has some
        runs = await bus.start_many([Sleep(until=0)] * 25 * PARTITIONS)
        await asyncio.gather(*(run.result(_PATIENCE) for run in runs))

    async with Client(stage.settings) as bus:
        await end_runs()
        began = time.monotonic()
        leaving.process.send_signal(number)
        wait_for(staying, OWNED, PARTITIONS)
        await end_runs()
        return time.monotonic() - began


def backlog(stage: Rig, args: argparse.Namespace) -> Json:
    small, large = (drain(stage, count) for count in (args.backlog, 10 * args.backlog))
    return {"small": small, "large": large, "time_ratio": round(large["seconds"] / small["seconds"], 1)}


def drain(stage: Rig, count: int) -> Json:
    stage.settings = stage.settings.model_copy(update={"namespace": f"backlog-{count}"})
    stage.start_all([MODULE])[0].stop()
    uvloop.run(send(stage, "backlog", count, 0))
    (tracker,), began = stage.start_all([MODULE]), time.monotonic()
    wait_for(tracker, ENDED, count)
    result = {"runs": count, "seconds": round(time.monotonic() - began, 2), "peak_mb": round(tracker.peak_megabytes())}
    tracker.stop()
    return result


def main() -> None:
    parts = {part.__name__: part for part in (table, handover, backlog)}
    sizes = {"runs": 1_000_000, "timers": 100_000, "idle-seconds": 5, "handovers": 3, "backlog": 50_000}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--rate", type=positive, default=200, help="starts a second during deploys; default 200")
    for name, value in sizes.items():
        parser.add_argument(f"--{name}", type=positive, default=value, help=f"default {value}")
    args = parser.parse_args()
    gc.set_threshold(400_000, 10, 10)  # or this process's own pauses would count as waits
    with rig(fsync=False, partitions=PARTITIONS) as stage:
        for name in args.parts:
            stage.settings = stage.settings.model_copy(update={"namespace": name})
            print(json.dumps({"part": name, **parts[name](stage, args)}), flush=True)
            stage.stop_all()


if __name__ == "__main__":
    main()
