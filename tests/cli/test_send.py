import json

import pytest

from sagabus.cli import connect, send
from tests.cli.terminal import call, spawn

BIG, EXACT = "123456789012345678901234567890", "0.1000000000000000000000000010"
NOTE = '{\r\n\t"note": "Zoë 日本"\r\n}'


def started_with(desk, id):
    return desk.reaches(id, steps=["approval"])["timeline"][0]["payload"]["text"]


def test_a_start_and_a_signal_keep_every_digit(desk):
    text = f'{{"count": {BIG}, "amount": {EXACT}}}'
    assert "sagabus show job exact" in desk("send", "job.open", text, "--id", "exact").ok().out
    digits = f'"count":{BIG},"amount":"{EXACT}"'
    assert digits in started_with(desk, "exact")
    assert digits in desk("show", "job", "exact").ok().out
    ended = desk("send", "job.approved", '{"by": "me"}', "--id", "exact", "--wait").ok().out
    assert f'{{"by":"me","count":{BIG},"amount":"{EXACT}"}}' in ended
    again = desk("send", "job.open", text, "--id", "exact", "--wait", "--json").json
    assert again["status"] == "completed" and BIG in again["payload"]["text"]
    desk("send", "job.open", "{}", "--id", "exact", "--wait").fails(4, "other input")


def test_a_run_that_rolls_back_has_its_own_exit_code(desk):
    desk("send", "job.rejected", '{"reason": "no"}', "--id", "refused").ok()
    ran = desk("send", "job.open", "{}", "--id", "refused", "--wait")
    assert ran.status == 6 and "refused: compensated" in ran.out and "failure at approval" in ran.out


def test_waiting_ends_at_the_timeout_and_the_run_goes_on(desk):
    desk("send", "job.open", "{}", "--id", "patient", "--wait", "--timeout", 0.5).fails(5, "sagabus show job patient")
    desk.reaches("patient", status="running")


def test_a_signal_with_wrong_fields_is_refused_and_its_run_goes_on(desk):
    desk("send", "job.open", "{}", "--id", "mistyped").ok()
    desk("send", "job.approved", '{"who": "me"}', "--id", "mistyped", "--wait").fails(2, "by: Field required")
    desk("send", "job.approved", '{"by": "me"}', "--id", "mistyped", "--wait").ok()


def test_a_command_gets_its_answer_or_its_error(desk):
    assert desk("send", "clerk.pay", f'{{"amount": {EXACT}}}', "--wait").out == f'clerk.paid {{"amount":"{EXACT}"}}\n'
    desk("send", "clerk.pay", '{"amount": -1}', "--wait").fails(1, "OSError: no cash")


def test_users_text_is_neither_markup_nor_an_escape(desk):
    id = "[red]x[/blue]\u202e"
    desk("send", "job.open", '{"note": "[bold]\x9b31m"}', "--id", id).ok()
    desk("pause", "job", id, "--why", "\x1b]0;title\x07\nStuck  forged").ok()
    shown = desk("show", "job", id).ok().out + desk("list", "job", "--prefix", "[").ok().out
    assert shown.count(r"[red]x[/blue]\u202e") == 2
    assert r"[bold]\x9b31m" in shown and r"\x1b]0;title\x07\nStuck  forged" in shown
    assert shown.replace("\n", "").isprintable()
    as_json = desk("show", "job", id, "--json")
    assert as_json.out.isascii() and as_json.json["process_id"] == id


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_editors_save_it(desk, tmp_path, encoding):
    (path := tmp_path / "my order.json").write_bytes(f"\n{NOTE}\r\n".encode(encoding))
    for given in path, f"@{path}":
        assert '"note":"Zoë 日本"' in started_with(desk, desk("send", "job.open", given, "--json").json["process_id"])


def test_standard_input(desk):
    spawn("send", "job.open", "-", "--id", "piped", stdin=NOTE.encode(), **desk.variables).ok()
    assert '"note":"Zoë 日本"' in started_with(desk, "piped")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ('{"a": 1,\n}', "trailing comma"),
        ("{a: 1}", "single quotes"),
        ("", "it has nothing more"),
        ("// order\n{}", "line 1 column 1 it has '// order"),
        ("missing.json", "a file that exists"),
        ("@missing.json", "No such file"),
        ("docs", "Is a directory"),
        ("null", "one JSON object"),
        ("[{}]", "one JSON object"),
        ("{} {}", "Extra data"),
        ('{"a": NaN}', "NaN is no JSON number"),
        ('{"amount": 1, "amount": 2}', "'amount' is given twice"),
        ('{"a": "\udce9"}', "not UTF-8"),
        pytest.param('{"a":' * 50_000 + "1" + "}" * 50_000, "recursion", id="deep"),
        pytest.param(json.dumps({"note": "x" * 600_000}), "over the limit of 524,288", id="large"),
    ],
)
def test_a_bad_payload_is_refused_before_anything_is_sent(empty, text, saying):
    empty("send", "job.open", text).fails(2, saying)


def test_an_endless_file_is_not_read_to_its_end():
    call("send", "job.open", "/dev/zero").fails(2, "over the limit")


@pytest.mark.parametrize(
    ("arguments", "status", "saying"),
    [
        (["send", "jbo.open", "{}"], 3, "no service 'jbo'"),
        (["send", "jbo.opened", "{}", "--event"], 3, "no service 'jbo'"),
        (["send", "job.approved", "{}", "--saga", "jbo", "--id", "1"], 3, "no saga 'jbo'"),
        (["send", "job.opn", "{}"], 2, "It takes: job.approved, job.open, job.rejected"),
        (["send", "clerk.pya", "{}", "--wait"], 2, "no handler for the type 'clerk.pya'"),
        (["send", "Open", "{}"], 2, "malformed"),
        (["send", "job.open", '{"count": "many"}', "--wait"], 2, "count: Input should be a valid integer"),
        (["send", "job.open", "{}", "--id", ""], 2, "not empty"),
        (["send", "job.open", "{}", "--id", "a\nb"], 2, "control character"),
        (["send", "job.approved", "{}"], 2, "--id"),
        (["send", "clerk.noted", "{}", "--event", "--wait"], 2, "no answer to wait for"),
        (["show", "job", "never"], 3, "no run 'never'"),
        (["show", "jbo", "1"], 3, "no saga 'jbo'"),
        (["list", "clerk"], 3, "no saga 'clerk'"),
        (["list", "job", "--older-than", "5"], 2, "a number and a unit"),
        (["list", "job", "--prefix", "\udcff"], 2, "utf-8"),
        (["retry", "jbo", "--all"], 3, "no saga 'jbo'"),
        (["dead", "list", "jbo"], 3, "No service 'jbo'"),
        (["adopt", "jbo", "topic"], 3, "no service 'jbo'"),
    ],
)
def test_a_mistake_is_named_and_creates_no_topic(desk, arguments, status, saying):
    before = desk.topics()
    desk(*arguments).fails(status, saying)
    assert desk.topics() == before


def test_a_service_that_has_never_run_is_not_guessed_at(empty):
    empty.ask(lambda client: client.connection.topics.require([empty.topic("job.commands"), empty.topic("job.meta")]))
    empty("send", "job.open", "{}").fails(3, "has never run")


def test_the_topic_of_a_command_is_checked_once(desk, monkeypatch):
    checked, exists = [], connect.exists

    def noting(client, service, channel):
        checked.append(channel)
        return exists(client, service, channel)

    for module in connect, send:
        monkeypatch.setattr(module, "exists", noting)
    desk("send", "clerk.pay", '{"amount": 1}', "--wait").ok()
    assert checked.count("commands") == 1


def test_an_event_that_is_sent_as_a_command_gets_its_remedy(empty):
    empty.ask(lambda client: client.connection.topics.require([empty.topic("bank.events")]))
    empty("send", "bank.paid", "{}").fails(2, "add --event")
