"""What any release has stored or sent, this one reads. Mend a failure here in the code, never in a fixture."""

import zlib

import orjson
import pytest

from sagabus import Refused
from sagabus.wire import builtin, requests
from sagabus.wire.codec import decode
from sagabus.wire.messages import is_message, spec_of
from tests.formats import fixture
from tests.formats import services as s
from tests.formats.generate import generate

RELEASED = sorted(fixture.FOLDER.glob("*.jsonl"))
BUILT_IN = {
    spec_of(cls).type: cls for module in (builtin, requests) for cls in vars(module).values() if is_message(cls)
}
SHIPPED, UNDONE = ["reserve", "ship"], ["reserve", "undo reserve"]

# Each run's status once it is loaded, how it ends, and all that the shop does for it, before and after the loading.
RUNS = {
    **dict.fromkeys(["completed", "parent-completed", "pivot", "faulted"], ("completed", "completed", SHIPPED)),
    **dict.fromkeys(["compensated", "parent-compensated"], ("compensated", "compensated", UNDONE)),
    **dict.fromkeys(["compensating", "cancel-unread"], ("compensated", "compensated", UNDONE)),
    **dict.fromkeys(["sleeping", "holding", "open", "resting", "paused"], ("running", "completed", SHIPPED)),
    **dict.fromkeys(["answer-unread", "start-unread", "foreign"], ("running", "completed", SHIPPED)),
    **dict.fromkeys(["waiting", "reacted"], ("running", "completed", ["reserve", "react", "ship"])),
    **dict.fromkeys(["parent", "timing-out"], ("running", "compensated", UNDONE)),
    "stuck": ("stuck", "compensated", UNDONE),
    "wide": ("running", "completed", ["reserve", *35 * ["item"], "ship"]),
}


@pytest.fixture(params=[*RELEASED, None], ids=lambda path: path.stem if path else "today")
def lines(request, tmp_path):
    if request.param is None:
        generate(tmp_path / "today.jsonl")
    s.world.blocks.clear()
    return fixture.read(request.param or tmp_path / "today.jsonl")


def done(box, key):
    return box.wait(box.client.state("shop", key, s.Done)).steps


def test_there_is_a_released_fixture():
    assert "format-1" in [path.stem for path in RELEASED]


def test_runs_in_every_condition_are_driven_to_their_ends(lines):
    with fixture.load(lines) as box:
        box.deploy(*s.EVERYTHING)
        box.advance(1)
        runs = {plot: box.client.run("story", plot) for plot in RUNS}
        statuses = {plot: box.status(run) for plot, run in runs.items()}
        assert {plot: each.status for plot, each in statuses.items()} == {plot: RUNS[plot][0] for plot in RUNS}
        assert (statuses["paused"].paused, statuses["holding"].kept_events) == (True, 1)
        assert len(statuses["wide"].timeline) == statuses["wide"].entries > 35
        assert (statuses["waiting"].version, statuses["answer-unread"].version) == ("1.0.0", "1.1.0")
        box.wait(runs["paused"].retry())
        for plot, (status, ending, _) in RUNS.items():
            if (status, ending) == ("running", "completed") and plot != "holding":
                box.signal(runs[plot], s.Approved())
        box.advance(2 * 86400)
        outcomes = {plot: box.result(run, within=0) for plot, run in runs.items()}
        assert {plot: (each.status, done(box, plot)) for plot, each in outcomes.items()} == {
            plot: expected[1:] for plot, expected in RUNS.items()
        }
        assert (outcomes["completed"].result, outcomes["compensated"].cause.failure) == ("completed", s.Rejected())
        assert (outcomes["timing-out"].cause.kind, outcomes["cancel-unread"].cause.kind) == ("timeout", "cancelled")
        assert box.wait(box.client.result("spread", "partial")).status == "partial"
        chapters = box.wait(box.client.counts("chapter"))
        assert (chapters["completed"], chapters["compensated"]) == (1, 2)
        assert [(letter.key, letter.value) for letter in box.dead_letters()] == [(b"dead", b"\xff\x00")]
        assert s.world.blocks == []


def test_mail_recorded_answers_and_receipts_still_hold(lines):
    with fixture.load(lines) as box:
        box.deploy(*s.EVERYTHING)
        assert box.result(box.start(s.Begin(plot="early"), "early"), within=1).status == "completed"
        again = box.client.call(s.Work(plot="", step="twice"), "answered", idempotency_key="once")
        assert box.wait(again) == s.Worked(step="once")
        assert box.result(box.start(s.Begin(plot="completed", items=0), "completed"), within=1).result == "completed"
        assert (done(box, "delayed"), done(box, "delayed-start")) == ([], [])
        box.advance(3600)
        keys = "answered", "completed", "delayed", "delayed-start", "command-unread"
        assert [done(box, key) for key in keys] == [["once"], SHIPPED, ["later"], ["reserve"], ["unread"]]


def test_every_built_in_message_is_there_and_is_read(lines):
    seen = set()
    for line in lines:
        type = dict(line.get("headers", ())).get("ce_type", b"").decode()
        if type.startswith("sagabus."):
            decode(BUILT_IN[type], line["value"])
            seen.add(type)
    assert seen == BUILT_IN.keys() - {"sagabus.later"}  # the release had none, and these services are run by it too


def test_every_kind_of_row_and_fact_is_there(lines):
    records = [line for line in lines if "topic" in line]
    assert {line["key"][:1] for line in records if line["topic"].endswith(".state")} == set(b"! r p d a q s".split())
    facts = {line["key"] for line in records if line["topic"].endswith(".meta")}
    assert facts - {b"fields", b"state"} == {b"topic", b"partitions", b"plan", b"repartition"}


def later_row(value):
    return value.replace(b"[1,", b"[3,", 1)


def later_fact(value):
    fact = {name: field for name, field in orjson.loads(value).items() if name != "crc"} | {"format": 2}
    return orjson.dumps(fact | {"crc": zlib.crc32(orjson.dumps(fact))})


@pytest.mark.parametrize(("channel", "later"), [("state", later_row), ("meta", later_fact)])
def test_a_later_format_is_refused(channel, later):
    lines = fixture.read(fixture.FOLDER / "format-1.jsonl")
    line = next(line for line in lines if line.get("topic") == f"sagabus.story.{channel}")
    line["value"] = later(line["value"])
    with fixture.load(lines) as box, pytest.raises(Refused, match="release"):
        box.deploy(*s.EVERYTHING)
