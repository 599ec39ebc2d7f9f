import json
import os
import random
import re
import subprocess
import sys
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from sagabus.monitor import access, guard
from sagabus.monitor.credentials import MAIN_TOKEN, Credentials
from tests.monitor.stage import AUTHORIZED, MARKUP, TOKEN, run_path
from tests.support import until

WRITES = [
    "/api/runs/checkout/guarded",
    "/api/runs/loan/guarded/signal/loan.verified",
    "/api/runs/loan/guarded/repair",
    "/api/repairs/loan",
    "/api/dead/checkout/0-0/replay",
]


def test_every_write_needs_the_token(monitor):
    wrong = [{}, *({"Authorization": text} for text in ("Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"))]
    for path in WRITES:
        for headers in [*wrong, {"Cookie": f"token={TOKEN}"}]:
            assert monitor.request("POST", f"{path}?token={TOKEN}", {}, headers).status == 401
    assert monitor.request("GET", run_path("checkout", "guarded"), headers={}).status == 404
    assert TOKEN not in monitor.output


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:6066"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_act(monitor, headers):
    for method, path in ("GET", "/api/sagas"), ("POST", WRITES[0]), ("OPTIONS", WRITES[0]):
        reply = monitor.request(method, path, {}, AUTHORIZED | headers)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_a_tunnel_may_use_any_loopback_name(monitor):
    for host in "localhost:9000", "[::1]:9000", "127.0.0.1":
        assert monitor.request("GET", "/api/status", headers={"Host": host, "Origin": f"http://{host}"}).status == 200


def test_the_page_may_load_nothing_from_outside_and_cannot_be_framed(monitor):
    policy = monitor.request("GET", "/").headers["Content-Security-Policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))


async def test_off_loopback_reads_need_the_token_too():
    async def answer(_):
        return web.Response()

    # Guarded as for a public address, but listening on loopback like every test.
    check = guard.guard(Credentials({MAIN_TOKEN: TOKEN}), access.is_loopback("0.0.0.0"))
    app = web.Application(middlewares=[guard.explain, check])
    app.router.add_get("/{path:.*}", answer)
    async with TestClient(TestServer(app), headers={"Host": "monitor.example"}) as client:
        for path, status in {"/api/sagas": 401, "/%61pi/sagas": 401, "/metrics": 401, "/": 200, "/readyz": 200}.items():
            assert (await client.get(path)).status == status
            assert (await client.get(path, headers=AUTHORIZED)).status == 200


@pytest.mark.parametrize(
    ("arguments", "token", "cause"),
    [
        (["checkout", "--host", "0.0.0.0"], "", "Set SAGABUS_MONITOR_TOKEN"),
        (["checkout"], "short", "at least 16"),
        (["check.out"], TOKEN, "cannot name a saga"),
    ],
)
def test_it_will_not_start_unsafely(stage, arguments, token, cause):
    command = [sys.executable, "-m", "sagabus", "monitor", *arguments, "--brokers", stage.settings.brokers]
    environment = os.environ | {"SAGABUS_MONITOR_TOKEN": token}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode != 0, done.stdout, cause in done.stderr) == (True, "", True), done.stderr


def test_without_a_token_it_makes_one_up_and_prints_it(stage, monitor):
    other = stage.monitor("checkout", "--name", "unset", SAGABUS_MONITOR_TOKEN="")
    token = until(lambda: re.search(rf"^Dashboard: {other.url}#token=(\S{{32}})$", other.output, re.M), 120)[1]
    path = run_path("checkout", "nobody") + "/repair"
    assert other.request("POST", path, {"action": "retry"}).status == 401
    assert other.request("POST", path, {"action": "retry"}, {"Authorization": f"Bearer {token}"}).status == 404
    assert other.stop() == 0, other.output


ODD = ["", " ", "\0", "\n", "%", "..", "/", "-1", "0", "1e999", "9" * 40, "é" * 300, "\u202e", "\ud800", "null", MARKUP]
WORDS = ["checkout", "loan", "stuck", "fuzz", "loan.approved", "0-0", "retry", "resolve", "approval", "done", "60"]
ROUTES = {
    "GET": [
        "runs?saga=loan&",
        "runs/loan/{}?",
        "runs/{}/{}?",
        "sagas?",
        "sagas/{}?",
        "counts/{}?",
        "dead?",
        "dead/{}/{}?",
    ],
    "POST": [
        "runs/loan/{}?",
        "runs/loan/fuzz/signal/{}?",
        "runs/loan/fuzz/repair?",
        "repairs/loan?",
        "dead/{}/{}/replay?",
    ],
}
PARAMETERS = [
    "status",
    "step",
    "version",
    "prefix",
    "after",
    "limit",
    "overdue",
    "started_before",
    "seconds",
    "service",
]
FIELDS = ["who", "why", "step", "item", "verdict", "answer", "type", "text", "amount"]


def odd_value(chance, depth=0):
    kind = chance.randrange(3 if depth > 1 else 5)
    if kind < 3:
        return chance.choice([ODD, WORDS, [None, True, -1, 2**70, 0.5, float("nan")]][kind])
    parts = {chance.choice(FIELDS): odd_value(chance, depth + 1) for _ in range(chance.randrange(3))}
    return parts if kind == 3 else list(parts.values())


def odd_request(chance):
    def text():
        return quote(chance.choice(chance.choice([ODD, WORDS])), safe="", errors="surrogatepass")

    method = chance.choice(list(ROUTES))
    path = "/api/" + chance.choice(ROUTES[method]).format(text(), text())
    path += "&".join(f"{chance.choice(PARAMETERS)}={text()}" for _ in range(chance.randrange(3)))
    repair = {"action": chance.choice(["retry", "resolve", "pause"]), chance.choice(FIELDS): odd_value(chance)}
    bulk = {"ids": [chance.choice(ODD), "fuzz"], "repair": repair}
    body = json.dumps(chance.choice([bulk if "repairs" in path else repair] * 3 + [odd_value(chance)])).encode()
    body = chance.choice([body] * 6 + [body[:-1], chance.randbytes(20), b"[" * 5000])
    header = chance.choice(["Idempotency-Key", "Content-Type", "Content-Encoding", "Accept"])
    return method, path, body, AUTHORIZED | {header: chance.choice(["gzip", "é", "x" * 600, "a;charset=no"])}


def test_no_input_gets_a_server_error(monitor):
    seed = int(os.environ.get("SAGABUS_TEST_SEED", 1))
    chance, statuses = random.Random(seed), set()
    monitor.begin("loan", "fuzz")
    for _ in range(400):
        request = odd_request(chance)
        reply = monitor.request(*request)
        assert reply.status < 300 or (reply.status < 500 and reply.json["error"]), (
            seed,
            request,
            monitor.output[-3000:],
        )
        statuses.add(reply.status)
    assert {200, 400, 404} <= statuses
    assert "Traceback" not in monitor.output
