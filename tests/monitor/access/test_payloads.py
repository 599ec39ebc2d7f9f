"""A viewer is shown no text from a payload, and everything else."""

import base64
import json

import pytest

from tests.cli.terminal import call
from tests.monitor.access.callers import SECRET, bearer, stuck_run
from tests.monitor.access.routes import paths
from tests.monitor.stage import run_path
from tests.support import until
from tests.support.tools import kcat

STREAMS = {
    "/api/progress": "?run=streamed&status=stuck",
    "/api/events": "?run=streamed&types=clerk.sealed",
}
QUERIES = {"/api/runs": "?saga=vault", "/api/search": "?q=nobody"}
# What docs/access.md says is hidden. Any other field that differs has yet to be listed in monitor/redaction.py.
HIDDEN = {"payload", "result", "detail", "message", "stuck"}
HIDDEN |= {"reason", "key", "headers", "value", "value_base64", "why", "hidden", "cursor", "scope"}
MOVING = {"now", "current_at", "throughput", "live", "note"}


@pytest.fixture(scope="module")
def letter(monitor, broker):
    """The secret is in a completed run, a stuck one, a repair's reason, and every part of a dead letter."""
    monitor.begin("vault", "kept", {"secret": SECRET})
    monitor.reaches("vault", "kept", "completed")
    stuck_run(monitor, "secretive")
    monitor.request("POST", run_path("vault", "secretive") + "/repair", {"action": "pause", "why": SECRET})
    topic = f"{monitor.environment['SAGABUS_NAMESPACE']}.vault.commands"
    headers = ["-H", "ce_type=vault.deposit", "-H", f"name={SECRET}", "-H", f"{SECRET}=1"]
    kcat(broker.address, "-P", "-t", topic, "-k", "unreadable", *headers, stdin=json.dumps({"fate": SECRET}))
    until(lambda: SECRET in str(monitor.read("/api/sagas")))

    def found():
        return [each for each in monitor.read("/api/dead")["letters"] if each["process_id"] == "unreadable"]

    id = until(found)[0]["id"]
    assert monitor.request("POST", "/api/dead/vault/dismiss", {"ids": [id], "why": SECRET}).status == 200
    return id


def addresses(letter):
    for path in sorted(set(paths("GET")) - STREAMS.keys()):
        for id in [letter] if "/dead/" in path else ["kept", "secretive"] if "{id}" in path else [""]:
            yield path.format(saga="vault", service="vault", lock="drawer", id=id) + QUERIES.get(path, "")


def differing(whole, shown, name=""):
    if name in HIDDEN | MOVING and not (isinstance(whole, list) and name == "stuck"):
        return set()
    if isinstance(whole, dict) and whole.keys() == shown.keys():
        return {found for key in whole for found in differing(whole[key], shown[key], key)}
    if isinstance(whole, list) and len(whole) == len(shown):
        return {found for pair in zip(whole, shown, strict=True) for found in differing(*pair, f"{name}[]")}
    return set() if whole == shown else {name}


def test_no_route_shows_a_viewer_the_secret(monitor, letter):
    telling = set()
    exact = base64.b64encode(json.dumps({"fate": SECRET}).encode())
    for address in addresses(letter):
        whole, shown = (monitor.request("GET", address, None, bearer(role)) for role in ("payloads", "view"))
        assert (whole.status, shown.status) == (200, 200), (address, whole.body, shown.body)
        assert SECRET.encode() not in shown.body, address
        assert exact not in shown.body, address
        if SECRET.encode() in whole.body:
            telling.add(address)
    assert telling >= {"/api/sagas", "/api/runs?saga=vault", "/api/runs/vault/kept", f"/api/dead/vault/{letter}"}


def test_a_viewer_sees_all_else(monitor, letter):
    def lost():
        replies = [
            [monitor.request("GET", address, None, bearer(role)).json for role in ("payloads", "view")]
            for address in addresses(letter)
            if address.startswith("/api/") and address != "/api/me"
        ]
        return set().union(*(differing(*pair) for pair in replies))

    # Figures may move between two requests, but not every time.
    assert set.intersection(*(lost() for _ in range(3))) == set()
    run = monitor.request("GET", run_path("vault", "secretive"), None, bearer("view")).json
    assert run["stuck"] == "(hidden)"
    assert run["timeline"][0]["payload"] == {"type": "vault.deposit", "text": "", "hidden": True}


def test_a_viewer_cannot_guess_at_a_dead_letter_by_searching(monitor, letter):
    assert "secret" in monitor.read(f"/api/dead/vault/{letter}")["reason"]
    found = [monitor.request("GET", "/api/dead?q=secret", None, bearer(role)).json for role in ("payloads", "view")]
    assert [each["total"] for each in found] == [1, 0]


@pytest.mark.parametrize("path", STREAMS)
def test_no_stream_shows_a_viewer_the_secret(monitor, path):
    process_id = f"streamed-{path.rpartition('/')[2]}"
    address = path + STREAMS[path].replace("streamed", process_id)
    with monitor.events(address, bearer("payloads")) as whole, monitor.events(address, bearer("view")) as shown:
        stuck_run(monitor, process_id)
        (_, told), (_, hidden) = next(whole), next(shown)
    assert (SECRET in str(told), SECRET in str(hidden), differing(told, hidden)) == (True, False, set())


def test_a_start_s_answer_is_hidden_too(monitor, signer, letter):
    reply = monitor.request("POST", run_path("vault", "kept"), {"secret": SECRET}, signer.headers("send", "view"))
    assert (reply.json["status"], SECRET.encode() in reply.body) == ("completed", False)


def test_a_viewer_sees_who_holds_a_key_and_can_neither_read_nor_guess_the_key(monitor):
    variables = {name: monitor.environment[name] for name in ("SAGABUS_BROKERS", "SAGABUS_NAMESPACE")}
    call("schedule", "leap", "safe.store", json.dumps({"secret": SECRET}), "--cron", "0 0 29 2 *", **variables).ok()
    for process_id, key in ("holder", SECRET), ("other", f"{SECRET}-2"):
        monitor.begin("safe", process_id, {"secret": key})
        stray = {"secret": f"{key}-stray"}
        assert monitor.request("POST", run_path("safe", "any") + "/signal/safe.fetched", stray).status == 202
    until(lambda: [monitor.read(path)["total"] for path in ("/api/locks/drawer", "/api/unmatched/safe")] == [2, 2])
    monitor.begin("safe", "waiter", {"secret": SECRET})
    until(lambda: monitor.read(run_path("safe", "waiter"))["timeline"][-1]["kind"] == "queued")

    for path in "runs/safe/holder", "runs/safe/waiter", "schedules/safe", "locks/drawer", "unmatched/safe":
        whole, shown = (
            monitor.request("GET", f"/api/{path}", None, bearer(role)).json for role in ("payloads", "view")
        )
        assert (SECRET in str(whole), SECRET in str(shown), differing(whole, shown)) == (True, False, set()), path
    for path in "/api/locks/drawer", "/api/unmatched/safe":
        assert monitor.request("GET", f"{path}?limit=1", None, bearer("view")).json["after"] == "(hidden)"
        assert {
            monitor.request("GET", f"{path}?{each}=a", None, bearer("view")).status for each in ("prefix", "after")
        } == {403}
    assert monitor.request("POST", "/api/schedules/safe/leap/remove", None, bearer("send")).json == {"existed": True}
