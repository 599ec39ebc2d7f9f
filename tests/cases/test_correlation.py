"""Waits that find their event by a field."""

import json
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel

from sagabus import Command, Context, Event, From, Lock, Participant, Saga
from tests.cases.kit import DAY, NO, Approved, Did, Poked, Rejected, Undo, doing, problems, reasons, records, step


class Go(Command, type="job.go"):
    ticket: str = "t"


def ticket(start: Go) -> str:
    return start.ticket


def take_back(event: Approved) -> Undo:
    return Undo(name="approval", note=event.ticket)


def job(version="1.0.0", saga_options=None, before=(), after=(), **options):
    saga = Saga("job", version=version, start=Go, **saga_options or {})
    for name in before:
        step(saga, name)
    saga.wait(Approved, **{"key": "ticket", "equals": ticket, **options})
    for name in after:
        step(saga, name)
    return saga


def unmatched(box):
    return [each.value for each in box.wait(box.client.unmatched("job"))]


def test_an_event_goes_to_the_run_with_its_value_whatever_its_process_id(serve):
    box = serve(job(fails_on=Rejected))
    one, two, three = (box.start(Go(ticket=f"t{number}"), f"p{number}") for number in (1, 2, 3))
    assert box.status(one).pending[0].key == "t1"
    box.publish(Approved(ticket="t2"), "p1")
    box.publish(Rejected(ticket="t3"))
    assert [box.status(run).status for run in (one, two, three)] == ["running", "completed", "compensated"]
    assert box.wait(box.client.counts("job"))["running"] == 1 and box.dead_letters() == []


def test_an_event_needs_no_key_and_no_process_id(serve):
    box = serve(job())
    run = box.start(Go())
    box.write("sagabus.office.events", None, '{"ticket": "t"}', {"ce_type": "office.approved"})
    assert box.status(run).status == "completed"


def test_an_early_event_is_held_visibly_and_through_a_crash(serve):
    box = serve(job())
    box.publish(Approved(ticket="t"))
    box.crash()
    (event,) = box.wait(box.client.unmatched("job"))
    assert (event.field, event.value, event.payload.read()) == ("ticket", "t", Approved(ticket="t"))
    assert box.status(box.start(Go())).status == "completed" and unmatched(box) == []


def test_held_events_expire_and_are_bounded(sandbox):
    box = sandbox(job())
    for _ in range(1001):
        box.publish(Approved(ticket="t"))
    assert len(unmatched(box)) == 1000 and "1,000 for a value" in reasons(box)[0]
    box.advance(8 * DAY)
    assert unmatched(box) == [] and box.status(box.start(Go())).status == "running"


def test_a_second_run_with_the_value_is_stuck_and_names_the_first(serve):
    box = serve(job(timeout=60, fails_on=Rejected))
    first, second = box.start(Go(), "first"), box.start(Go(), "second")
    assert "Run 'first' was first to wait for the office.approved whose ticket is 't'" in box.status(second).stuck
    box.publish(Approved(ticket="t"))
    box.advance(120)
    assert [box.status(run).status for run in (first, second)] == ["completed", "stuck"]
    box.publish(Approved(ticket="t"))
    assert box.status(second).status == "completed"


def test_the_second_run_can_be_cancelled_and_takes_nothing_from_the_first(serve):
    box = serve(job(compensate=take_back))
    first, second = box.start(Go(), "first"), box.start(Go(), "second")
    assert box.wait(second.cancel()).status == "compensated"
    box.publish(Approved(ticket="t"))
    assert box.status(first).status == "completed" and box.desk.calls == []


def test_a_value_can_be_used_again_but_an_event_cannot(serve):
    box = serve(job())
    first = box.start(Go(), "first")
    for _ in range(2):
        box.publish(Approved(ticket="t"), idempotency_key="webhook-1")
    second = box.start(Go(), "second")
    assert [box.status(run).status for run in (first, second)] == ["completed", "running"]
    box.publish(Approved(ticket="t"), idempotency_key="webhook-2")
    assert box.status(second).status == "completed"


def test_an_event_that_reaches_a_run_as_it_ends_is_held_for_the_next(serve):
    box = serve(job())
    box.publish(Approved(ticket="t"))
    saga = job()
    first = box.start(Go(ticket="u"), "first")
    box.deploy()
    box.publish(Approved(ticket="u"))
    box.publish(Approved(ticket="u"))
    box.deploy(saga)
    assert box.status(first).status == "completed" and unmatched(box) == ["t", "u"]


@pytest.mark.parametrize("limit", ["timeout", "deadline"])
@pytest.mark.parametrize("value", "abcdef")
def test_a_tracker_that_was_down_causes_no_timeout(serve, limit, value):
    saga = job(timeout=60) if limit == "timeout" else job(saga_options={"deadline": 60})
    box = serve(saga)
    run, silent = box.start(Go(ticket=value), "p"), box.start(Go(ticket="never"), "q")
    box.deploy()
    box.publish(Approved(ticket=value), value * 2)
    box.advance(3600)
    box.deploy(saga)
    assert (box.result(run).status, box.result(silent).cause.kind, box.now) == ("completed", limit, 3600)


def test_a_late_event_is_compensated(serve):
    box = serve(job(timeout=60, compensate=take_back))
    assert box.result(box.start(Go())).cause.kind == "timeout"
    box.advance(6 * DAY)
    box.publish(Approved(ticket="t"))
    assert box.desk.calls == ["undo_approval"]
    box.advance(2 * DAY)
    box.publish(Approved(ticket="t"))
    assert box.desk.calls == ["undo_approval"] and unmatched(box) == ["t"]


@pytest.mark.parametrize("is_early", [False, True])
def test_so_is_the_event_of_a_wait_that_the_run_never_reached(serve, is_early):
    def from_answer(did: Did) -> str:
        return did.name

    box = serve(job(before="a", equals=from_answer, compensate=take_back), a=(10, "ok"))
    run = box.start(Go())
    box.wait(run.cancel())
    box.advance(0 if is_early else 20)
    box.publish(Approved(ticket="a"))
    box.advance(20)
    assert box.desk.calls == ["a", "undo_a", "undo_approval"]


@pytest.mark.parametrize("undo_takes", [0, 60])
def test_also_if_the_answer_that_gives_the_value_comes_late(serve, undo_takes):
    def from_answer(did: Annotated[Did, From("a")]) -> str:
        return did.name

    saga = Saga("job", version="1.0.0", start=Go)
    step(saga, "first")
    step(saga, "a", timeout=5, read_only=True)
    saga.wait(Approved, key="ticket", equals=from_answer, compensate=take_back)
    box = serve(saga, a=(10, "ok"), undo_first=(undo_takes, "ok"))
    box.start(Go())
    box.advance(100)
    box.publish(Approved(ticket="a"))
    assert box.desk.calls[-1] == "undo_approval"


@pytest.mark.parametrize("why", ["it did nothing", "it would have skipped the wait"])
def test_a_run_takes_no_event_that_it_cannot_have_caused(serve, why):
    when = None if why == "it did nothing" else lambda start: False
    box = serve(job(before="ab", compensate=take_back, when=when), **{"b" if when else "a": NO})
    assert box.result(box.start(Go())).status == "compensated"
    box.publish(Approved(ticket="t"))
    assert unmatched(box) == ["t"]


@pytest.mark.parametrize("after", [0, 60], ids=["before the rollback", "after it"])
def test_an_event_that_was_resolved_by_hand_and_then_comes_is_undone_once(serve, after):
    box = serve(job(compensate=take_back, after="a"), a=(10, NO))
    run = box.start(Go())
    box.wait(run.resolve(answer=Approved(ticket="t")))
    box.advance(after)
    box.publish(Approved(ticket="t"))
    assert box.result(run).status == "compensated" and box.desk.calls == ["a", "undo_approval"]


def test_a_reaction_too_may_have_set_the_event_in_motion(serve):
    saga = Saga("job", version="1.0.0", start=Go)
    saga.on(Go, doing("a"), read_only=True)
    saga.sleep(60)
    saga.wait(Approved, key="ticket", equals=ticket, compensate=take_back)
    box = serve(saga)
    box.wait(box.start(Go()).cancel())
    box.publish(Approved(ticket="t"))
    assert box.desk.calls == ["a", "undo_approval"]


def test_a_new_run_takes_the_value_from_one_that_has_ended(serve):
    box = serve(job(timeout=60, compensate=take_back))
    box.result(box.start(Go(), "first"))
    second = box.start(Go(), "second")
    box.publish(Approved(ticket="t"))
    assert box.status(second).status == "completed" and box.desk.calls == []


def test_two_waits_of_a_run_each_get_their_own_event(serve):
    saga = job()
    saga.wait(Approved, key="ticket", equals=lambda start: "other", name="other")
    saga.wait(Approved, key="ticket", equals=ticket, name="again")
    box = serve(saga)
    run = box.start(Go())
    for value, step_name in ("t", "other"), ("t", "other"):
        box.publish(Approved(ticket=value))
        assert box.status(run).steps == [step_name]
    box.publish(Approved(ticket="other"))
    assert box.status(run).status == "completed"


class Object(BaseModel):
    id: UUID | None


class Hooked(Event, type="office.hooked"):
    object: Object


def test_values_compare_as_the_field_reads_them_and_one_that_is_missing_is_a_dead_letter(serve):
    saga = Saga("job", version="1.0.0", start=Go)
    saga.wait(Hooked, key="object.id", equals=lambda start: UUID(int=0xAB))
    box = serve(saga)
    run = box.start(Go())
    for id in None, str(UUID(int=0xAB)).upper():
        box.write("sagabus.office.events", "k", json.dumps({"object": {"id": id}}), {"ce_type": "office.hooked"})
    assert box.status(run).status == "completed"
    assert reasons(box) == ['Field "object.id", by which the event finds its run, must be text that is not empty.']


def test_runs_of_a_version_that_waits_by_process_id_go_on_beside_the_new(serve):
    old, new = job(key=None, equals=None), job("1.1.0")
    box = serve(old)
    before = box.start(Go(ticket="x"), "before")
    box.deploy(old, new)
    after = box.start(Go(ticket="y"), "after")
    box.publish(Approved(ticket="other"), "after")
    box.publish(Approved(ticket="x"), "before")
    assert [box.status(run).status for run in (before, after)] == ["completed", "running"]
    box.publish(Approved(ticket="y"))
    assert box.status(after).status == "completed"


class Renamed(Event, type="office.renamed"):
    old: int | None = None
    ticket: str


@pytest.mark.parametrize("new_key", ["ticket", None])
def test_a_retired_versions_key_is_forgotten(serve, new_key):
    (old := Saga("job", version="1.0.0", start=Go)).wait(Renamed, key="old", equals=lambda start: 1)
    box = serve(old)
    (new := Saga("job", version="1.1.0", start=Go)).wait(Renamed, key=new_key, equals=new_key and ticket)
    box.deploy(new)
    run = box.start(Go(), "p")
    box.write("sagabus.office.events", "p", '{"ticket": "t"}', {"ce_type": "office.renamed"})
    assert (box.status(run).status, unmatched(box), reasons(box)) == ("completed", [], [])


def test_one_runs_step_can_emit_the_event_of_another(serve):
    def approve(start: Go, ctx: Context):
        if start.ticket == "second":
            ctx.emit(Approved(ticket="first"))

    (saga := Saga("job", version="1.0.0", start=Go)).local(approve, read_only=True)
    saga.wait(Approved, key="ticket", equals=ticket)
    box = serve(saga)
    runs = [box.start(Go(ticket=name), name) for name in ("first", "second")]
    assert [box.status(run).status for run in runs] == ["completed", "running"] and unmatched(box) == []


def test_a_handler_signals_a_run_with_its_answer(sandbox):
    class Wake(Command, type="office.wake"):
        fails: bool = False
        saga: str = "job"

    office, saga = Participant("office"), job(key=None, equals=None)

    @office.handle
    def wake(command: Wake, ctx: Context):
        ctx.signal(command.saga, "p", Approved())
        if command.fails:
            raise OSError

    box = sandbox(saga, office, partitions=3)
    run = box.start(Go(), "p")
    box.publish(Wake(fails=True), "a")
    assert box.status(run).status == "running"
    box.publish(Wake(), "b")
    assert box.status(run).status == "completed"
    box.publish(Wake(saga="jbo"), "c")
    box.advance(60)
    assert any("sagabus.jbo.commands does not exist" in reason for reason in reasons(box))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"key": "tiket"}, 'Approved has no field "tiket". It has: ticket.'),
        ({"fails_on": Did}, 'Did has no field "ticket"'),
        ({"key": ticket}, "Name a field of the event as text"),
        ({"equals": None}, "needs both `key`"),
        ({"key": None}, "needs both `key`"),
        ({"equals": "ticket"}, "where a function belongs"),
    ],
)
def test_mistakes_are_named_at_the_start(options, expected):
    assert expected in problems(job(**options))[0]


def test_one_type_of_event_is_found_in_one_way():
    saga = job()
    saga.wait(Approved, name="plain")
    assert '"plain" finds it by its ProcessId' in problems(saga)[0]


def test_an_empty_value_makes_the_run_stuck(sandbox):
    box = sandbox(job())
    assert "The value that ticket returned must be text that is not empty" in box.status(box.start(Go(ticket=""))).stuck


def test_a_completed_run_keeps_no_value_whose_event_it_has_had(serve):
    """Not even when it stays to undo another wait's late event."""

    def unpoke() -> Undo:
        return Undo(name="poke")

    saga = Saga("job", version="1.0.0", start=Go)
    other = saga.wait(Poked, timeout=1, compensate=unpoke)
    saga.wait(Approved, key="ticket", equals=ticket, compensate=take_back, after=other.finished)
    box = serve(saga)
    for name in "first", "second":
        box.publish(Approved(ticket="t"))
        assert unmatched(box) == ["t"]
        assert box.result(box.start(Go(), name)).status == "completed"


def test_a_silent_compensation_of_the_wait_is_sent_again(sandbox):
    saga = job(compensate=take_back)
    saga.sleep(DAY)
    box = sandbox(saga)
    run = box.start(Go())
    box.publish(Approved(ticket="t"))
    box.wait(run.cancel())
    box.advance(45)
    assert box.status(run).overdue and len(records(box, "desk.commands")) == 2


@pytest.mark.parametrize("order", ["event first", "cancel first"])
def test_a_run_that_is_cancelled_in_a_locks_queue_undoes_the_event_that_its_starter_caused(serve, order):
    def seller() -> str:
        return "s"

    saga = Saga("job", version="1.0.0", start=Go)
    saga.lock(Lock("sellers"), seller)
    saga.wait(Approved, key="ticket", equals=ticket, compensate=take_back)
    box = serve(saga)
    box.start(Go(ticket="holder"))
    waiter = box.start(Go(ticket="waiter"))
    acts = [lambda: box.publish(Approved(ticket="waiter")), lambda: box.wait(waiter.cancel())]
    for act in acts if order == "event first" else reversed(acts):
        act()
    assert ([each.message.note for each in box.sent(Undo)], unmatched(box)) == (["waiter"], [])
