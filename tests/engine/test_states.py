"""A run's phases, its invariants and its stored form, from the inside."""

import orjson
import pytest

from sagabus.engine.invariants import check
from sagabus.engine.operation import Operation
from sagabus.engine.parts import StepState
from sagabus.engine.run import RunState
from sagabus.engine.turn import cause_of
from sagabus.testing.simulation.world import World
from sagabus.tracker import stored
from sagabus.wire.envelope import Envelope
from sagabus.worker import rows
from tests.simulation.sweep import try_plan

CAUSE = cause_of("cancelled", "", "By a test.")


def waiting():
    run = RunState("run")
    run.start("token", "1.0.0", 1)
    run.add_step("a", StepState()).open = 1
    run.active, run.operations = ["a"], {"a": Operation("a", "wait", "waiting", "a", 0, 1)}
    return run


def test_a_transition_that_is_not_in_the_table_is_an_error_and_changes_nothing():
    run = waiting()
    run.reach_pivot()
    run.pass_pivot()
    with pytest.raises(RuntimeError, match="cannot go from 'past pivot' to 'draining'"):
        run.drain(CAUSE)
    assert (run.phase, run.cause) == ("past pivot", None)


@pytest.mark.parametrize(
    ("field", "value", "rule"),
    [
        ("token", "", "has a token"),
        ("ended", 5, "has an end"),
        ("pending_cause", CAUSE, "pending cause"),
        ("phase", "draining", "has a cause"),
        ("phase", "undoing", "No step goes forward"),
        ("active", ["a", "a"], "listed once"),
        ("operations", {}, "counted by an active step"),
        ("stuck", "For no reason.", "is stuck when"),
        ("todo", ["a"], "No work is left over"),
        ("is_receipt", True, "A receipt"),
    ],
)
def test_a_broken_invariant_is_named(field, value, rule):
    run = waiting()
    assert check(run) == []
    setattr(run, field, value)
    assert any(rule in broken for broken in check(run))


def plain(value):
    """All that is stored of it: not what is only cached."""
    if isinstance(value, Envelope):
        return value.to_row()
    if type(value).__module__.startswith(("sagabus.engine", "sagabus.tracker")):
        cached = "decoded", "spill", "wake", "held_until", "is_marked", "is_shed", "terms", "start_digests"
        fields = {name: getattr(value, name) for name in dir(value) if name[0] != "_" and name not in cached}
        return type(value).__name__, {name: plain(each) for name, each in fields.items() if not callable(each)}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("plan", range(12))
def test_every_field_of_every_state_survives_being_stored(plan, monkeypatch):
    pairs = []

    def store(world, saga, run):
        pairs.append((plain(stored.read_head(run.process_id, rows.pack(stored.write_head(run)))), plain(run)))

    monkeypatch.setattr(World, "_check", store)
    try_plan(plan).check()
    assert pairs
    for read, written in pairs:
        assert read == written


def test_format_1_keeps_what_the_fixtures_do_not_exercise():
    command = {"step": "a", "sent": 7, "retries": 2, "erred": True, "resting": True, "due": 9}
    parts = {"sa": {"items": 4, "open": 1, "troubled_item": 3}, "i0:a": {"type": "desk.do", "body": "{}", "late": True}}
    head = {"token": "t", "parts": parts, "pending": {"id": command}, "active": ["a"], "todo": [], "timeline": []}
    head |= {"parent": ["p", "2"], "cancels": ["c"], "watching": True, "no_result": True, "trace_parent": "00-a"}
    row = b'[1,"r",%13d,%b]' % (9, orjson.dumps(head | {"digest": "d", "raw_digest": "r"}))
    migrated = stored.read_head("run", row)
    for run in migrated, stored.read_head("run", rows.pack(stored.write_head(migrated))):
        operation = run.operations["id"]
        assert (operation.state, operation.sent, operation.retries, operation.has_erred) == ("backing off", 7, 2, True)
        assert (run.parent.depth, run.parent.cancels, run.trace_parent) == (2, ["c"], "00-a")
        assert (run.expects_late_events, run.skips_result, list(run.start_digests)) == (True, True, ["d", "r"])
        assert (run.step("a").failed_item, run.item("a", 0).was_answered_late) == (3, True)
