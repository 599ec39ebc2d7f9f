import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from sagabus.broker import free_ports
from sagabus.wire.routing import key_hash
from tests.cli.terminal import SAGABUS, call, environment, spawn
from tests.support import kcat, require, until
from tests.support.processes import ROOT

ECHO = """
from sagabus import Command, Saga

class Say(Command, type="echo.say"): ...

async def act(start: Say) -> None: ...

echo = Saga("echo", version="{version}", start=Say)
echo.local(act, read_only=True)
"""


class Dev:
    """`sagabus dev` in the background, with a temporary folder of its own."""

    def __init__(self, folder, *arguments, **variables):
        self.temporary, self._log = folder / "tmp", folder / "dev.log"
        self.temporary.mkdir()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*SAGABUS, "dev", *map(str, arguments)],
                cwd=folder / "project",
                env=environment(TMPDIR=self.temporary, **variables),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def line(self, part):
        def found():
            running = self.process.poll() is None
            line = next((line for line in self.output.splitlines(keepends=True) if part in line), "")
            assert line or running, self.output
            return line.endswith("\n") and line.strip()

        return until(found, 240, part)

    def ends(self, status):
        assert self.process.wait(240) == status and "Traceback" not in self.output, self.output
        assert list(self.temporary.iterdir()) == []
        until(lambda: not self._session(), what="its processes to be gone")

    def _session(self):
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, _, session, *_ = stat.read_text().rpartition(")")[2].split()
                found += [stat] * (int(session) == self.process.pid and state != "Z")
        return found


@pytest.fixture
def shop(tmp_path):
    call("init", tmp_path / "project").ok()
    return tmp_path / "project"


@pytest.fixture
def package(tmp_path):
    (package := tmp_path / "project" / "app").mkdir(parents=True)
    (package / "echo.py").write_text(ECHO.format(version="1.0.0"))
    return package


@pytest.fixture
def on_kafka(broker, namespace):
    return {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": namespace}


def get(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.read().decode()


def test_the_demo_runs_on_a_kafka_of_its_own_and_leaves_nothing(java, shop, tmp_path):
    files = set(shop.rglob("*"))
    with Dev(tmp_path, "consumers", "--load", 200, "--metrics-port", 0) as dev:
        dev.ends(0)
    assert set(shop.rglob("*")) == files
    assert dev.output.count("/metrics  pid ") == 8 and "Dashboard" in dev.output
    for part in "200 of 200 runs", "129 completed, 21 compensated", "43 completed, 7 compensated", "undone":
        assert part in dev.output
    assert dev.output.splitlines()[-1].startswith("The ledgers balance")


def test_without_java_it_says_so_and_runs_in_memory(shop):
    ran = spawn(
        "dev", "consumers", "--load", 200, "--metrics-port", 0, cwd=shop, PATH=Path(sys.executable).parent, JAVA_HOME=""
    )
    assert "in-memory log" in ran.ok().err.splitlines()[0] and "Java 25" in ran.err.splitlines()[0]
    assert "172 completed runs, and none for the other 28" in ran.out


def test_a_shop_that_forgets_refunds_fails_the_check(shop):
    (payments := shop / "consumers" / "payments.py").write_text(
        payments.read_text().replace("ledger.void(ctx)", "pass")
    )
    ran = spawn("dev", "consumers", "--load", 50, "--metrics-port", 0, cwd=shop, JAVA_HOME=shop)
    assert ran.status == 1 and "The ledger of payments does not balance" in ran.err


@contextlib.contextmanager
def prometheus(folder, targets):
    """Yields a function from a query to its values, by their labels."""
    scraping = {"job_name": "sagabus", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def query(expression):
        with contextlib.suppress(OSError):
            answer = json.loads(get(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"))
            return {" ".join(each["metric"].values()): int(each["value"][1]) for each in answer["data"]["result"]}

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
    with subprocess.Popen([require("prometheus"), *flags], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            yield query
        finally:
            server.kill()


def test_kcat_and_send_start_runs_and_prometheus_counts_them_all(shop, tmp_path, on_kafka, broker, namespace):
    arguments = "consumers", "--load", 200, "--stay", "--no-monitor", "--metrics-port", 0, "--partitions", 2
    with Dev(tmp_path, *arguments, **on_kafka) as dev:
        dev.line("The ledgers balance")
        targets = [line.split("/")[2] for line in dev.output.splitlines() if "/metrics" in line]
        with prometheus(tmp_path, targets) as query:
            assert "completed" in call(*shlex.split(dev.line("sagabus send"))[1:], **on_kafka).ok().out

            ids, topic = [f"order-{number}" for number in range(17, 27)], f"{namespace}.checkout.commands"
            lines = [f'{id}:{{"order_id": "{id}", "sku": "mug", "amount": 9.90, "country": "DE"}}\n' for id in ids]
            kcat(broker.address, "-P", "-K:", "-H", "ce_type=checkout.place", "-t", topic, stdin="".join(lines))
            landed = dict(map(str.split, kcat(broker.address, "-Ceq", "-t", topic, "-f", "%k %p\n").splitlines()))
            assert {int(landed[id]) == key_hash(id.encode()) % 2 for id in ids} == {True, False}
            for id in ids:
                until(lambda id=id: f"{id}: completed" in call("show", "checkout", id, **on_kafka).out, 60)

            returned = '{"order_id": "r", "sku": "samovar", "amount": 5, "country": "DE"}'
            assert "failure at Restocked" in call("send", "returns.requested", returned, "--wait", **on_kafka).out

            ended = {
                "checkout completed": 129 + 1 + len(ids),
                "checkout compensated": 21,
                "returns completed": 43,
                "returns compensated": 7 + 1,
            }
            until(lambda: query("sum by (saga, status) (sagabus_runs_ended_total) > 0") == ended, 90, "the counts")
            assert query("sum by (saga) (sagabus_runs_started_total) > 0") == {"checkout": 161, "returns": 51}
            until(lambda: query("sum(up)") == {"": 8}, 90, "every process to have been scraped")
        os.killpg(dev.process.pid, signal.SIGINT)
        dev.ends(0)


def test_any_package_gets_a_process_for_each_service_and_a_dashboard(package, tmp_path, on_kafka):
    (package / "echo_next.py").write_text(ECHO.format(version="1.1.0"))
    (package / "a_reader.py").write_text("from app.echo import echo")
    (package / "test_echo.py").write_text("raise RuntimeError")
    port = free_ports(1)[0]
    with Dev(tmp_path, "app", "--json", "--metrics-port", port, "--partitions", 1, **on_kafka) as dev:
        ready = json.loads(dev.line('"processes"'))
        (process,) = ready["processes"]
        assert (process["name"], process["metrics"]) == ("app.echo+app.echo_next", f"http://127.0.0.1:{port}/metrics")
        assert "<html" in get(ready["dashboard"])
        call("send", "echo.say", "{}", "--id", "1", "--wait", **on_kafka).ok()
        assert call("show", "echo", "1", "--json", **on_kafka).json["version"] == "1.1.0"
        os.kill(process["pid"], signal.SIGKILL)
        dev.ends(1)
    assert "app.echo+app.echo_next exited with status -9" in dev.output


def test_ctrl_c_while_kafka_starts_leaves_nothing(java, package, tmp_path):
    with Dev(tmp_path, "app") as dev:
        until(lambda: list(dev.temporary.glob("*/kafka/kafka.log")), 60)
        os.killpg(dev.process.pid, signal.SIGINT)
        dev.ends(130)


def test_sigterm_during_a_load_leaves_nothing(package, tmp_path, on_kafka):
    (package / "load.py").write_text("from app.echo import Say\nstarts = lambda n: {str(i): Say() for i in range(n)}")
    with Dev(
        tmp_path, "app", "--load", 500_000, "--no-monitor", "--metrics-port", 0, "--partitions", 1, **on_kafka
    ) as dev:
        dev.line("runs have ended")
        dev.process.terminate()
        dev.ends(130)


def test_mistakes_are_named_before_anything_starts(package):
    spawn("dev", "app", "--load", 5, cwd=package.parent).fails(1, "app.load with `def starts(count)`")
    spawn("dev", "schemas", cwd=ROOT).fails(1, "nothing to run in schemas")
