import base64

import pytest

from sagabus.client.records import Draft
from sagabus.wire.codec import PAYLOAD_LIMIT
from tests.support import until


def write(desk, service, channel, key, value, **headers):
    """As a client in another language might, with no ce_id."""
    record = Draft(service, channel, key, value, [(name, text.encode()) for name, text in headers.items()])
    desk.ask(lambda client: client.connection.sender.send(record, partition=0))


def letters(desk, service, type):
    return [each for each in desk("dead", "list", service, "--json").lines if each["type"] == type]


@pytest.mark.parametrize(
    ("key", "value", "type", "saying"),
    [
        (b"broken", b'{"note": \xff\x1b[2J', "job.open", "not JSON"),
        (None, b"{}", "job.open", "key is null"),
        (b"no-value", None, "job.open", "value is null"),
        (b"unknown", b"{}", "job.nonsense", "does not know the type 'job.nonsense'"),
        (b"untyped", b"{}", "", "no ce_type"),
        pytest.param(b"large", b'{"note": "%b"}' % (b"x" * PAYLOAD_LIMIT), "job.open", "over the limit", id="large"),
    ],
)
def test_bad_input_is_kept_with_its_cause_and_blocks_nothing(desk, key, value, type, saying):
    def found():
        mine = [each for each in letters(desk, "job", type) if each["process_id"] == (key or b"").decode()]
        return len(mine) > seen and mine

    seen = 0
    write(desk, "job", "commands", key, value, ce_type=type, tenant="7")
    (letter,) = until(found)
    assert saying in letter["reason"] and letter["origin"].startswith(desk.topic("job.commands 0 "))
    assert "\x1b" not in desk("dead", "show", "job", letter["id"]).ok().out
    kept = desk("dead", "show", "job", letter["id"], "--json").json
    assert (kept["value_base64"] and base64.b64decode(kept["value_base64"])) == value
    assert kept["headers"]["tenant"] == "7"

    seen = 1
    desk("dead", "replay", "job", letter["id"]).ok()
    again = desk("dead", "show", "job", until(found)[0]["id"], "--json").json
    assert again["id"] != kept["id"] and again | {"id": kept["id"], "at": kept["at"]} == kept
    desk.reaches(desk("send", "job.open", "{}", "--json").json["process_id"], steps=["approval"])


def test_replays_reach_only_the_service_that_refused_and_take_effect_once(desk):
    write(desk, "clerk", "events", b"note", b'{"text": "a"}', ce_type="clerk.noted")
    (letter,) = until(lambda: letters(desk, "clerk", "clerk.noted"))
    assert letter in desk("dead", "list", "--json").lines
    (desk.folder / "mended-a").touch(), (desk.folder / "mended-b").touch()
    by_type = "dead", "replay", "clerk", "--type", "clerk.noted"
    assert desk(*by_type, "--dry-run", "--json").lines == [letter]
    assert desk(*by_type).status == 4 and "filed a" not in desk.effects()
    assert desk(*by_type, "--yes", "--json").json == {"replayed": [letter["id"]]}
    until(lambda: "filed a" in desk.effects())
    desk("dead", "replay", "clerk", letter["id"]).ok()
    desk("send", "clerk.noted", '{"text": "b"}', "--event", "--id", "note").ok()
    until(lambda: {"filed b", "audited b"} <= set(desk.effects()))
    desk("send", "clerk.pay", '{"amount": 1}', "--id", "note", "--wait").ok()
    assert sorted(desk.effects()) == ["audited a", "audited b", "filed a", "filed b"]


def test_a_trackers_command_is_left_to_its_tracker(desk):
    write(desk, "clerk", "commands", b"run", b"{}", ce_type="clerk.new", ce_transactionid="saga:job:1:work:0:1")
    (letter,) = until(lambda: letters(desk, "clerk", "clerk.new"))
    desk("dead", "replay", "clerk", letter["id"]).fails(4, "sagabus retry")
    assert desk("dead", "replay", "clerk", "--type", "clerk.new", "--yes", "--json").json == {"replayed": []}


def test_the_newest_come_first_however_far_apart_they_lie(desk):
    for number in range(7):
        desk("send", f"auditor.n{number}", "{}", "--id", "same", "--wait").fails(2, "no handler")
    ran = desk("dead", "list", "auditor", "--limit", 3, "--json")
    assert [each["type"] for each in ran.lines] == ["auditor.n6", "auditor.n5", "auditor.n4"] and "more" in ran.err


def test_mistakes(desk):
    desk("dead", "show", "job", "0-999999").fails(3, "no dead letter 0-999999")
    desk("dead", "show", "job", "99-0").fails(3, "no dead letter 99-0")
    desk("dead", "show", "job", "first").fails(2, "PARTITION-OFFSET")
    desk("dead", "replay", "job").fails(2, "--all")
