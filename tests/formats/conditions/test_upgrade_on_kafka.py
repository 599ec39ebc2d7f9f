"""Processes of release 0.1.0 stop with a run in every condition. This build takes their topics and folders."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from shutil import copytree, ignore_patterns

import pytest

import sagabus
from sagabus import Client
from tests.formats.conditions import plots, verdict
from tests.formats.conditions import services as s
from tests.formats.conditions.outside import Outside
from tests.monitor.stage import Stage, run_path
from tests.support import until_async
from tests.support.processes import PATIENCE, ROOT

THIS_BUILD = Path(sagabus.__file__).parents[1]
RELEASE = "d28b661966c9f81e31783b66a4bfb38df1078506"
PACKAGE = "tests/formats/conditions"
HOST = "tests.formats.conditions.host"
# The mended deployment moves these on as soon as it starts.
FREED = {"version-missing", "version-missed-by-a-timer", "unreadable-answer"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The released code from git's history, with today's plots beside it."""
    archive = subprocess.run(["git", "archive", RELEASE, "sagabus", "tests"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This needs a clone with commit {RELEASE[:7]}. In a shallow one, run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    # It uses private parts of aiokafka that have since changed, so it gets the version that it pinned.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*pip, "--target", folder, "aiokafka==0.14.0", "async-timeout==5.0.1"], check=True)
    copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=ignore_patterns("__pycache__", "*.json*"))
    return folder


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(s, "world", Outside(tmp_path).create())
    monkeypatch.setattr(time, "time", s.world.time)
    return s.world


@contextlib.asynccontextmanager
async def old_client(folder, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", HOST, cwd=folder, env=environment, **pipes)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def heard(client):
    line = await asyncio.wait_for(client.stdout.readline(), PATIENCE)
    assert line, "The released client has ended: see its standard error."
    return json.loads(line)


async def serving(folder, *processes):
    for process in processes:
        await until_async(process.ready, PATIENCE)
        assert process.output.rpartition("Running ")[2].startswith(f"{folder / 'sagabus'}\n")


async def counted(monitor, statuses):
    """The monitor's table is its own reading of the stored rows."""

    def agrees():
        assert monitor.running, monitor.output
        found = {saga: monitor.counts(saga) or {} for saga in plots.SAGAS}
        found = {(saga, status): n for saga in found for status, n in found[saga].items() if status != "overdue"}
        return +Counter(found) == Counter(statuses)

    await until_async(agrees, PATIENCE, "the monitor to count every run")


@pytest.mark.parametrize(
    "stop", [pytest.param(signal.SIGTERM, marks=pytest.mark.long), signal.SIGKILL], ids=lambda stop: stop.name
)
async def test_this_build_ends_every_run_that_the_release_left(broker, namespace, tmp_path, released, world, stop):
    with Stage(tmp_path, broker.address, namespace) as stage:
        options = {"cwd": released, "WORLD": tmp_path, "SAGABUS_SESSION_TIMEOUT": 3}
        trackers, mill = workers = [stage.start(HOST, DEPLOYMENT=name, **options) for name in ("first", "mill")]
        await serving(released, *workers)
        async with old_client(released, mill.environment | {"DEPLOYMENT": ""}) as old, Client(stage.settings) as client:
            await heard(old)
            assert trackers.stop() == 0
            await world.advance(s.OVERDUE + 1)
            trackers.environment["DEPLOYMENT"] = "broken"
            await serving(released, trackers.start())
            old.stdin.write(b"\n")
            before = await heard(old)

            for process in workers:
                process.signal(stop)
            monitor = stage.monitor(*plots.SAGAS)
            # The release may outlast its grace while it cancels the handlers that hang, and then exits with 1.
            assert {process.wait() for process in workers} <= ({0, 1} if stop == signal.SIGTERM else {-stop})
            await counted(monitor, [(run["saga"], run["status"]) for run in before.values()])

            trackers.environment["DEPLOYMENT"] = "mended"
            for process in workers:
                assert any(process.state_dir.iterdir())
                process.cwd = ROOT
                process.start()
            await serving(THIS_BUILD, *workers)
            after = await plots.show_all(client)
            assert after | dict.fromkeys(FREED) == plots.shown_today(before) | dict.fromkeys(FREED)
            assert monitor.read(run_path("tale", "stuck-undo"))["stuck"] == before["stuck-undo"]["stuck"]

            outcomes = await plots.end_all(client, world.advance)
            verdict.check_endings(outcomes)
            assert await heard(old) == {name: outcomes[name].status for name in plots.ALL if name != "early-event"}
            # A participant times its own retry on the event loop, which sees the moved clock only after a restart.
            assert mill.stop() == 0
            await serving(THIS_BUILD, mill.start())
            # These queue behind whatever is left in each lane.
            for name in plots.SENT_BY_CLIENTS:
                await client.call(s.Work(plot="settling", step="two", lane=name), timeout=PATIENCE)
            verdict.check_effects(world.effects)
            assert (await client.state("mill", "waiting", s.Done)).steps == ["first", "pivot", "last"]
            ended = await plots.show_all(client)
            assert {name: run["status"] for name, run in ended.items()} == {
                name: outcomes[name].status for name in ended
            }
            sagas = {name: run["saga"] for name, run in ended.items()} | dict.fromkeys(plots.UNBORN, "tale")
            await counted(monitor, [(sagas[name], outcome.status) for name, outcome in outcomes.items()])
            assert sorted(letter["process_id"] for letter in monitor.read("/api/dead")["letters"]) == plots.CONFLICTS
