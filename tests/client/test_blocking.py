import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagabus import BlockingClient, Client, NotFound, Unavailable
from tests.client.desk import Add, Added, Begin, Go, Total
from tests.support import until
from tests.support.processes import ROOT

FORKING = """
import os, sys
from sagabus import BlockingClient
from tests.client.desk import Add, Begin

brokers, namespace, name = sys.argv[1:]
bus = BlockingClient(brokers=brokers, namespace=namespace)
run = bus.start(Begin(name=name))
run.result(60)
for _ in range(2):
    if not (child := os.fork()):
        print(run.result(60).result, bus.call(Add(name=name)).sum, flush=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    print(bus.call(Add(name=name)).sum, flush=True)
"""


@pytest.fixture
def bus(served):
    with BlockingClient(served) as bus:
        yield bus


def python(code, *arguments):
    """Python itself warns a script that forks while it has threads."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore:This process", "-c", code, *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_has_every_method_of_the_async_client():
    for method in filter(lambda name: not name.startswith("_") and name != "connection", vars(Client)):
        ours, theirs = (inspect.signature(getattr(cls, method)).parameters for cls in (BlockingClient, Client))
        assert ours == theirs, method


def test_runs_lists_and_subscriptions(bus, name):
    with bus.subscribe(Added) as events:
        (run,) = bus.start_many({name: Begin(name=name, waits=True)})
        assert next(each.event for each in events if each.process_id == name) == Added(sum=1)
    with pytest.raises(TimeoutError):
        run.result(0.05)
    assert [each.status for each in bus.runs("job", prefix=name)] == [run.status().status] == ["running"]
    bus.signal("job", name, Go())
    assert run.result(60) == bus.run("job", name).result(60)
    with pytest.raises(NotFound):
        bus.status("job", f"{name}-none")


def test_threads_share_one(bus, name):
    with ThreadPoolExecutor(16) as threads:
        sums = threads.map(lambda _: bus.start(Begin(name=name)).result(60).result, range(100))
        assert sorted(sums) == list(range(1, 101))
    assert bus.state("desk", name, Total).sum == 100


def test_closing_releases_a_thread_that_waits(bus, name):
    with ThreadPoolExecutor() as threads, bus.subscribe(Go) as events:
        waiting = threads.submit(next, events)
        until(waiting.running)
        bus.close()
        with pytest.raises(Unavailable, match="closed"):
            waiting.result(60)


def test_it_survives_fork_and_need_not_be_closed(served, name):
    assert python(FORKING, served.brokers, served.namespace, name) == "1 2\n3\n1 4\n5\n"


def test_no_broker(refusing):
    with BlockingClient(brokers=refusing) as bus, pytest.raises(Unavailable, match="No Kafka broker"):
        bus.send(Add(name="a"))


def test_what_is_slow_to_import_waits_until_it_is_used():
    code = """
import sys
heavy = lambda: [name for name in ("pydantic", "aiokafka", "rocksdict", "opentelemetry") if name in sys.modules]
import sagabus
print(heavy(), hasattr(sagabus, "Nothing"))
from sagabus import *
print(heavy())
"""
    assert python(code) == "[] False\n['pydantic']\n"
