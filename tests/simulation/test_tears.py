"""What docs/guarantees.md says of a torn transaction: by the simulator, and then case by case."""

import pytest

from sagabus import Context, Participant, Saga
from sagabus.bridge import Bridge, Mapped, Record
from sagabus.log.base import TopicSpec
from sagabus.log.memory import MemoryLog
from sagabus.log.reading import read_all
from sagabus.testing import simulate
from sagabus.testing.records import committed
from sagabus.tracker import processor
from tests.bridge.mailing import Mail, post
from tests.cases.kit import DAY, Approved, Desk, Did, Do, Go, Poked, chain, job, reasons, step
from tests.simulation.plans import sends, start_of
from tests.simulation.sweep import try_plan
from tests.support.tearing import tear


@pytest.mark.parametrize("plan", range(12))
def test_random_plans_hold_under_tears(plan):
    try_plan(plan, tears=True).check()


def test_tears_are_drawn_only_when_asked_for():
    def torn(**options):
        return simulate(chain("a"), invariant=lambda trial: not trial._world.tears, schedules=100, **options).finding

    assert not torn()
    assert any("Kafka tears its commit" in line for line in torn(tears=True).timeline)


# Each search begins at a seed where it has succeeded, to be quick. It goes on from there if the draws change.
@pytest.mark.uncompiled
@pytest.mark.parametrize(("symptom", "first"), [("has forgotten that it sent it", 38), ("was never undone", 444)])
def test_the_simulator_finds_a_stray_answer_that_is_ignored(symptom, first, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(processor, "is_stray", lambda run, envelope: False)
        findings = (simulate(chain("abc"), seed=seed, tears=True).finding for seed in range(first, first + 3000))
        finding = next(each for each in findings if each and symptom in each.problem)
    simulate(chain("abc"), seed=finding.seed, tears=True).check()


def endings(box):
    return [each.type for each in committed(box.cluster, "events") if each.type == "sagabus.completed"]


def waiting():
    saga = job()
    saga.wait(Approved)
    return saga


def test_a_lost_command_or_answer_is_made_up_for_by_sending_again(sandbox):
    for aborted in "desk.commands", "desk.events":
        box = sandbox(chain("a"), (desk := Desk()).participant)
        with tear(box, aborted):
            run = box.start(Go(), "p")
        assert (box.result(run).status, desk.calls) == ("completed", ["a"])


def test_a_lost_command_that_is_not_sent_again_is_overdue(sandbox):
    step(saga := job(), "a", resend=False)
    box = sandbox(saga, (desk := Desk()).participant)
    with tear(box, "desk.commands"):
        run = box.start(Go(), "p")
    box.advance(3600)
    assert (box.status(run).overdue, desk.calls) == (True, [])


@pytest.mark.parametrize(("aborted", "announced"), [("job.events", 0), ("job.state", 2), ("job.replies", 1)])
def test_a_caller_hears_of_the_end_however_often_it_is_announced(sandbox, aborted, announced):
    box = sandbox(waiting())
    run = box.start(Go(), "p")
    with tear(box, aborted):
        box.signal(run, Approved())
    assert box.result(run).status == "completed"
    box.advance(5)
    assert len(endings(box)) == announced


@pytest.mark.parametrize(("aborted", "letters"), [("job.dead", 0), ("job.state", 2)])
def test_a_dead_letter_is_lost_or_doubled(sandbox, aborted, letters):
    box = sandbox(waiting())
    with tear(box, aborted):
        box.write("sagabus.job.commands", b"p", b"{}", [("ce_type", b"job.unheard-of")])
    box.advance(5)
    assert len(reasons(box)) == letters


@pytest.mark.parametrize(("aborted", "sent", "handled"), [("office.events", 0, 0), ("desk.state", 2, 1)])
def test_what_a_handler_emits_is_lost_or_sent_twice_and_handled_once(sandbox, aborted, sent, handled):
    desk, audit, seen = Participant("desk"), Participant("audit"), []

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        ctx.emit(Poked())
        return Did()

    @audit.on
    async def note(event: Poked) -> None:
        seen.append(event)

    step(saga := job(), "a", compensate=None)
    box = sandbox(saga, desk, audit)
    with tear(box, aborted):
        run = box.start(Go(), "p")
    box.advance(100)
    assert (box.status(run).status, len(box.sent(Poked)), len(seen)) == ("completed", sent, handled)


@pytest.mark.parametrize(("aborted", "child_is_kept"), [("job.commands", True), ("saga0.state", False)])
def test_a_child_whose_release_is_lost_never_expires(sandbox, aborted, child_is_kept):
    parent = Saga("saga0", version="1.0.0", start=start_of(0))
    parent.step(sends(Go), name="child")
    parent.wait(Approved)
    box = sandbox(parent, chain("a", retention=DAY), Desk().participant)
    run = box.start(start_of(0)(), "p")
    with tear(box, aborted):
        box.signal(run, Approved())
    box.advance(2 * DAY)
    assert bool(box.wait(box.client.page("job")).runs) == child_is_kept


@pytest.mark.parametrize("aborted", ["post.state", "post.events"])
def test_a_sink_writes_its_record_once(sandbox, aborted):
    box, saga = sandbox(), job()

    def mail() -> Mail:
        return Mail(to="ann", text="hello")

    saga.step(mail)
    box.wait(MemoryLog(box.cluster).create([TopicSpec("sagabus-letters", 1, {})]))
    box.deploy(post("sagabus"), saga)
    with tear(box, aborted):
        run = box.start(Go(), "p")
    assert box.result(run).status == "completed"
    box.advance(100)
    assert len(box.wait(read_all(MemoryLog(box.cluster), [("sagabus-letters", 0)]))) == 1


@pytest.mark.parametrize(("aborted", "sent"), [("office.events", 0), ("gate.state", 2)])
def test_what_a_source_maps_is_lost_or_sent_twice_under_one_id(sandbox, aborted, sent):
    box, gate = sandbox(), Bridge("gate")

    @gate.source("pokes")
    def poked(record: Record) -> Mapped[Poked]:
        return Mapped(Poked(), "p")

    box.wait(MemoryLog(box.cluster).create([TopicSpec("pokes", 1, {})]))
    box.deploy(gate)
    with tear(box, aborted):
        box.write("pokes", b"p", b"{}", [])
    box.advance(5)
    ids = [each.identity() for each in committed(box.cluster, "events")]
    assert (len(ids), len(set(ids))) == (sent, min(sent, 1))
