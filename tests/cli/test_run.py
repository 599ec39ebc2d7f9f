import json
import signal
import subprocess

import pytest

from sagabus.broker import free_ports
from tests.cli.terminal import SAGABUS, call, environment, spawn
from tests.support import kafka_tool, until
from tests.support.processes import ROOT

CLERK = "from tests.cli.desk import clerk"


def start_clerk(empty, *flags):
    (empty.folder / "only.py").write_text(CLERK)
    worker = empty.processes.start("only.py", *flags, cwd=empty.folder, PYTHONPATH=ROOT).wait_ready()
    until(lambda: "Ready: clerk" in worker.output)
    return worker


def test_json_logs_carry_the_run_and_the_transaction(desk):
    desk("send", "clerk.pay", '{"amount": -1}', "--id", "logged", "--wait")
    records = [json.loads(line) for line in desk.worker.output.splitlines()]
    (record,) = [each for each in records if each.get("process_id") == "logged" and "exception" in each]
    assert record["level"] == "warning" and record["transaction_id"] and "OSError: no cash" in record["exception"]


def test_sigterm_lets_a_handler_finish_and_commits_its_answer(empty):
    worker = start_clerk(empty, "--log-format", "text")
    (empty.folder / "broken-x").touch()
    empty("send", "clerk.undo", "{}", "--id", "x-1", "--wait")
    assert "process_id=x-1" in worker.output and "\x1b" not in worker.output and "\nINFO forged" not in worker.output

    empty("send", "clerk.slow", "{}", "--id", "slow").ok()
    until(empty.effects)
    worker.signal(signal.SIGTERM)
    until(lambda: "Stopping" in worker.output)
    (empty.folder / "go").touch()
    assert worker.wait() == 0 and worker.output.endswith("Stopped.\n")
    worker.start().wait_ready()
    empty("send", "clerk.pay", '{"amount": 1}', "--id", "slow", "--wait").ok()
    assert empty.effects() == ["began", "finished"]


@pytest.mark.parametrize("command", ["clerk.hang", "clerk.block"])
def test_a_handler_that_never_returns_does_not_keep_the_process(empty, command):
    worker = start_clerk(empty, "--grace", "0.5")
    empty("send", command, "{}").ok()
    until(empty.effects)
    assert worker.stop() == 1 and "exiting by force" in worker.output


def test_a_second_signal_ends_it_at_once(empty):
    worker = start_clerk(empty, "--grace", "3600")
    empty("send", "clerk.hang", "{}").ok()
    until(empty.effects)
    worker.signal(signal.SIGINT)
    until(lambda: "Stopping" in worker.output)
    assert worker.stop() == -signal.SIGTERM


def test_a_recreated_topic_is_refused_until_it_is_adopted(empty, java):
    worker, topic = start_clerk(empty), empty.topic("clerk.commands")
    empty("send", "clerk.pay", '{"amount": 1}', "--wait").ok()
    assert not empty("adopt", "clerk", topic, "--json").json["adopted"]
    empty("adopt", "clerk", "commands").fails(3, topic)
    assert worker.stop() == 0
    kafka_tool("TopicCommand", empty.settings.brokers, "--delete", "--topic", topic)
    until(lambda: topic not in empty.topics())
    assert worker.start().wait() == 4 and f"sagabus adopt clerk {topic}" in worker.output
    (empty.folder / "go").touch()
    empty("send", "clerk.slow", "{}").ok()
    assert empty("adopt", "clerk", topic, "--json").json["adopted"]
    worker.start()
    until(lambda: "finished" in empty.effects(), 60)


def test_a_module_with_nothing_to_run():
    spawn("run", "schemas.stock").fails(1, "nothing to run in schemas.stock")


def test_broker_serves_until_it_is_stopped(java, tmp_path):
    address = f"127.0.0.1:{(port := free_ports(1)[0])}"
    command = [*SAGABUS, "broker", "--port", str(port), "--dir", tmp_path, "--fsync", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as broker:
        try:
            assert json.loads(broker.stdout.readline()) == {"brokers": address, "dir": str(tmp_path)}
            assert call("dead", "list", "--brokers", address).ok().out == "There are no dead letters.\n"
            spawn("broker", "--port", port, "--dir", tmp_path / "other").fails(1, "the port is taken")
        finally:
            broker.terminate()
        assert broker.wait(60) == 0
    assert "log.flush.interval.messages=1" in (tmp_path / "server.properties").read_text()
