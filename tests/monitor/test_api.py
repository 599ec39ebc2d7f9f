import asyncio
import itertools
import json
import socket

import pytest

from sagabus import Client, Payload
from sagabus.monitor.streams import MOST_STREAMS
from tests.monitor.shop import Approved
from tests.monitor.stage import AUTHORIZED, run_path
from tests.support import until


def test_a_webhook_answers_a_wait_and_no_digit_changes(monitor):
    path, limit = run_path("loan", "a/b {c}%2F é"), "12345678901234567890.123456789012"
    monitor.begin("loan", "a/b {c}%2F é")
    assert monitor.read(path)["steps"] == ["approval", "identity"]
    assert monitor.request("POST", f"{path}/signal/loan.approved", f'{{"limit": {limit}}}').status == 202
    assert monitor.request("POST", f"{path}/signal/loan.verified", {}).status == 202
    assert monitor.reaches("loan", "a/b {c}%2F é", "completed")["result"]["text"] == f'"{limit}"'


def test_a_start_can_be_repeated_but_not_with_other_input(monitor):
    monitor.begin("checkout", "twice", {"serial": 1})
    monitor.begin("checkout", "twice", {"serial": 1})
    reply = monitor.request("POST", run_path("checkout", "twice"), {"serial": 2})
    assert (reply.status, "other input" in reply.json["error"]) == (409, True), reply.body


def test_a_start_that_the_saga_cannot_read_is_refused_and_can_be_replayed(monitor):
    reply = monitor.request("POST", run_path("checkout", "unreadable"), {"amount": "a lot"})
    assert (reply.status, "amount" in reply.json["error"]) == (400, True), reply.body

    def letters():
        return [each for each in monitor.read("/api/dead")["letters"] if each["process_id"] == "unreadable"]

    path = f"/api/dead/checkout/{until(letters)[0]['id']}"
    assert monitor.read(path)["value"] == '{"amount": "a lot"}'
    assert monitor.request("POST", f"{path}/replay").status == 202
    until(lambda: len(letters()) == 2)


def test_runs_are_paged_and_repaired_in_bulk(monitor):
    ids = [f"bulk-{number}" for number in range(5)]
    for id in ids:
        monitor.begin("checkout", id, {"fate": "refund fails"})
    for id in ids:
        monitor.reaches("checkout", id, "stuck")
    search = "/api/runs?saga=checkout&status=stuck&step=charge&prefix=bulk-&limit=3"
    first = monitor.read(search)
    second = monitor.read(f"{search}&after={first['after']}")
    assert [run["process_id"] for run in first["runs"] + second["runs"]] == ids
    assert (len(first["runs"]), second["after"]) == (3, None)

    repair = {"action": "resolve", "step": "charge", "why": "paid by hand"}
    asked = {"ids": [*ids[:4], "bulk-unknown"], "repair": repair}
    report = monitor.request("POST", "/api/repairs/checkout", asked).json
    assert (sorted(report["repaired"]), list(report["refused"])) == (ids[:4], ["bulk-unknown"])
    timeline = monitor.reaches("checkout", ids[0], "compensated")["timeline"]
    assert "as done by monitor, for 127.0.0.1: paid by hand" in [entry["detail"] for entry in timeline]
    assert [run["process_id"] for run in monitor.read(search)["runs"]] == ids[4:]


def test_a_graph_has_its_edges(monitor):
    (graph,) = monitor.read("/api/sagas/loan")["graphs"]
    assert {step["name"]: [tuple(edge.values()) for edge in step["edges"]] for step in graph["steps"]} == {
        "approval": [("", "passed")],
        "identity": [("", "passed")],
        "appeal": [("identity", "failed")],
        "set_aside": [("approval", "passed"), ("identity", "finished")],
    }


def test_progress_is_streamed_for_the_chosen_run(monitor):
    with monitor.events("/api/progress?saga=loan&run=followed") as events:
        monitor.begin("loan", "not-followed")
        monitor.begin("checkout", "followed")
        monitor.begin("loan", "followed")
        name, first = next(events)
        assert (name, first["saga"], first["process_id"], first["status"]) == (
            "progress",
            "loan",
            "followed",
            "running",
        )
        monitor.request("POST", run_path("loan", "followed") + "/repair", {"action": "cancel"})
        assert next(run for _, run in events if run["ended"])["status"] == "compensated"


def test_a_run_too_long_for_one_row_is_followed(monitor):
    with monitor.events("/api/progress?saga=checkout&run=long&status=stuck") as events:
        note = "".join(map(str, range(3000)))
        monitor.begin("checkout", "long", {"fate": "refund fails", "note": note})
        assert next(events)[1]["steps"] == ["charge"]


def test_chosen_events_are_streamed_by_saga_and_run(monitor):
    with monitor.events("/api/events?types=shop.charged,sagabus.completed&saga=checkout&run=heard") as events:
        monitor.begin("checkout", "unheard")
        monitor.reaches("checkout", "unheard", "completed")
        monitor.begin("checkout", "heard", {"amount": "0.10"})
        heard = dict(itertools.islice(events, 2))
    assert {name: event["process_id"] for name, event in heard.items()} == dict.fromkeys(
        ["shop.charged", "sagabus.completed"], "heard"
    )
    assert heard["shop.charged"]["payload"] == {"type": "shop.charged", "text": '{"amount":"0.10"}'}


async def publish(settings, events, stream):
    async with Client(settings) as bus:
        for event in events:
            await bus.publish(event, "streamed", stream=stream)


def test_chosen_events_are_streamed_by_name(stage, monitor):
    with monitor.events("/api/events?types=loan.approved&stream=north") as events:
        asyncio.run(publish(stage.settings, [Approved(limit=1)], "south"))
        asyncio.run(publish(stage.settings, [Approved(limit=2)], "north"))
        assert next(events)[1]["payload"]["text"] == '{"limit":"2"}'


def test_a_subscriber_that_reads_nothing_holds_up_no_other(stage, monitor):
    path = "/api/events?types=loan.large"
    # Far more than the sockets between the monitor and the silent subscriber can hold.
    sent = [Payload(type="loan.large", text=json.dumps([number, "x" * 400_000])) for number in range(30)]
    with monitor.events(path) as silent, monitor.events(path) as eager:
        asyncio.run(publish(stage.settings, sent, None))
        for events in eager, silent:
            assert [json.loads(next(events)[1]["payload"]["text"])[0] for _ in sent] == list(range(30))


def test_streams_are_limited_and_a_closed_one_frees_its_place(monitor):
    def status_of_another():
        opened.append(socket.create_connection(("127.0.0.1", monitor.port), 60))
        opened[-1].sendall(b"GET /api/progress HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return int(opened[-1].recv(4096).split()[1])

    opened = []
    try:
        assert [status_of_another() for _ in range(MOST_STREAMS + 1)] == [200] * MOST_STREAMS + [429]
        opened[0].close()
        until(lambda: status_of_another() == 200)
    finally:
        for each in opened:
            each.close()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "/api/runs", None, 400, "'saga': Field required"),
        ("GET", "/api/runs?saga=checkout&status=broken", None, 400, "'status'"),
        ("GET", "/api/runs?saga=checkout&staus=stuck", None, 400, "'staus'"),
        ("GET", "/api/runs?saga=checkout&limit=1001", None, 400, "'limit'"),
        ("GET", "/api/runs?saga=checkout&saga=loan", None, 400, "twice"),
        ("GET", "/api/runs?saga=other", None, 404, "It follows: checkout, loan"),
        ("GET", "/api/runs/checkout/nobody", None, 404, "no run 'nobody'"),
        ("GET", "/api/runs/checkout/a%00b", None, 400, "control character"),
        ("GET", "/api/runs/checkout/a%FFb", None, 400, "not UTF-8"),
        ("GET", "/api/runs/checkout/" + "x" * 513, None, 400, "limit of 512"),
        ("GET", "/api/sagas?seconds=1", None, 400, "'seconds'"),
        ("GET", "/api/events?types=nodot", None, 400, "malformed"),
        ("GET", "/api/events?types=nobody.said", None, 404, "nobody.events does not exist"),
        ("GET", "/api/dead?service=nobody", None, 404, "No service 'nobody'"),
        ("GET", "/api/dead/checkout/first", None, 400, "PARTITION-OFFSET"),
        ("GET", "/static/../server.py", None, 404, "There is no GET"),
        ("DELETE", "/api/runs/checkout/x", None, 405, "There is no DELETE"),
        ("POST", "/api/runs/checkout/x", "{", 400, "not JSON"),
        ("POST", "/api/runs/checkout/x", b"\xff", 400, "not UTF-8"),
        pytest.param("POST", "/api/runs/checkout/x", " " * 600_000, 413, "limit of 524,288", id="payload"),
        pytest.param("POST", "/api/runs/checkout/x", " " * 1_100_000, 413, "1048576", id="body"),
        ("POST", "/api/runs/loan/x/signal/loan.apply", {}, 400, "It takes: loan.appealed"),
        ("POST", "/api/runs/loan/x/repair", {"action": "delete"}, 400, "action"),
        ("POST", "/api/runs/loan/x/repair", {"action": "resolve", "stpe": "approval"}, 400, "stpe"),
        ("POST", "/api/repairs/loan", {"ids": [], "repair": {"action": "retry"}}, 400, "ids"),
        ("POST", "/api/runs/loan/x/repair", {"action": "retry", "seen": ""}, 400, "seen"),
        ("POST", "/api/repairs/loan", {"ids": ["x"], "repair": {"action": "resolve", "step": ""}}, 400, "a step"),
        ("POST", "/api/repairs/loan", {"ids": ["x"], "repair": {"action": "retry", "seen": "1"}}, 400, "one run's"),
        ("POST", "/api/repairs/loan", {"ids": ["x"], "seen": {}, "repair": {"action": "retry"}}, 400, "run 'x'"),
    ],
)
def test_a_bad_request_is_told_its_cause(monitor, method, path, body, status, cause):
    reply = monitor.request(method, path, body, AUTHORIZED)
    assert (reply.status, cause in reply.json["error"]) == (status, True), reply.body
