import time

import pytest

from sagabus.errors import BadInput
from sagabus.monitor.credentials import Credentials
from tests.monitor.access.callers import MAY, ROLES, SECRET, TOKENS, bearer, stuck_run
from tests.monitor.access.routes import paths
from tests.monitor.stage import TOKEN, run_path

SENDS = {"/api/runs/{saga}/{id}", "/api/runs/{saga}/{id}/signal/{type}", "/api/schedules/{saga}/{id}/remove"}
FOR_ANYBODY = {"/api/me", "/healthz", "/readyz"}


def statuses(monitor, headers):
    """The names do not exist and the query is unknown, so whatever is let in does nothing."""
    names = {"saga": "none", "id": "none", "type": "none", "service": "none", "lock": "none", "action": "dismiss"}
    return {
        (method, path): monitor.request(method, path.format(**names) + "?saga=none", None, headers).status
        for method in ("GET", "POST")
        for path in paths(method)
        if path not in FOR_ANYBODY
    }


@pytest.mark.parametrize("by", ["token", "proxy"])
@pytest.mark.parametrize("role", ROLES)
def test_each_route_lets_in_its_role_and_no_other(monitor, signer, role, by):
    headers, who = (bearer(role), "") if by == "token" else (signer.headers(role), "ann@example.com")
    assert monitor.request("GET", "/api/me", None, headers).json == {"who": who, "may": MAY[role], "sign_in": by}
    for (method, path), status in statuses(monitor, headers).items():
        needed = "view" if method == "GET" else "send" if path in SENDS else "repair"
        assert status in ((200, 400, 404) if needed in MAY[role] else (403,)), (method, path)


def test_the_main_token_allows_everything(monitor):
    assert monitor.read("/api/me")["may"] == ROLES
    assert not {401, 403} & set(statuses(monitor, bearer()).values())


def test_with_roles_even_loopback_needs_a_credential_and_a_proxy_may_pass_its_host(monitor, signer):
    assert set(statuses(monitor, {}).values()) == {401}
    assert set(statuses(monitor, signer.headers()).values()) == {403}
    assert monitor.request("GET", "/metrics", None, bearer("view") | {"Host": "sagas.example"}).status == 200


def test_a_sender_learns_nothing_of_a_run_by_starting_it_again(monitor):
    start, path = {"secret": SECRET, "tags": {SECRET: 1}}, run_path("vault", "sent")
    first = monitor.request("POST", path, start, bearer("send"))
    monitor.reaches("vault", "sent", "completed")
    again = monitor.request("POST", path, start, bearer("send"))
    assert [(each.status, each.json) for each in (first, again)] == [(202, {"saga": "vault", "process_id": "sent"})] * 2
    other = monitor.request("POST", path, start | {"tags": {}}, bearer("send"))
    assert (other.status, b"tags" in other.body) == (409, False)
    assert b"tags" in monitor.request("POST", path, start | {"tags": {}}).body


def test_a_sender_starts_and_signals(monitor):
    path = run_path("door", "front")
    assert monitor.request("POST", path, {}, bearer("send")).status == 202
    assert monitor.request("POST", f"{path}/signal/door.opened", {}, bearer("send")).status == 202
    monitor.reaches("door", "front", "completed")


def test_a_body_can_neither_override_a_verified_name_nor_pass_for_one(monitor, signer):
    def recorded(process_id, route, body, headers):
        stuck_run(monitor, process_id)
        assert monitor.request("POST", route, body, headers).status == 200
        return str(monitor.read(run_path("vault", process_id))["timeline"])

    pause, ann = {"action": "pause", "who": "bob@example.com"}, signer.headers("repair")
    one = recorded("one", "/api/runs/vault/one/repair", pause, ann)
    many = recorded("many", "/api/repairs/vault", {"ids": ["many"], "repair": pause}, ann)
    assert [("ann@example.com" in each, "bob" in each) for each in (one, many)] == [(True, False)] * 2
    assert "bob@example.com (unverified)" in recorded("own", "/api/runs/vault/own/repair", pause, bearer("repair"))


def test_a_stream_ends_with_its_jwt(monitor, signer):
    within_the_leeway = signer.headers("view", exp=time.time() - 25)
    with monitor.events("/api/progress?run=none", within_the_leeway) as events:
        assert [(name, "expired" in data["error"]) for name, data in events] == [("gap", True)]


def test_a_jwt_may_list_many_groups(monitor, signer):
    headers = signer.headers("view", *(f"group-{number}" for number in range(800)))
    assert monitor.request("GET", "/api/status", None, headers).status == 200


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ({"TOKEN": TOKEN, "VIEW_TOKEN": f"{TOKEN}\n"}, "SAGABUS_MONITOR_VIEW_TOKEN equals SAGABUS_MONITOR_TOKEN"),
        ({"SEND_TOKEN": TOKEN, "REPAIR_TOKEN": TOKEN}, "a token of its own"),
        ({"SEND_TOKEN": "short"}, "SAGABUS_MONITOR_SEND_TOKEN must be at least 16"),
        ({"VIEW_TOKEN": ""}, "SAGABUS_MONITOR_VIEW_TOKEN must be at least 16"),
        ({"VIEWER_TOKEN": TOKENS["view"]}, "the token of no role"),
    ],
)
def test_unsafe_tokens_are_refused_and_not_repeated(tokens, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        Credentials({f"SAGABUS_MONITOR_{name}": token for name, token in tokens.items()})
    assert TOKEN not in str(refusal.value)
