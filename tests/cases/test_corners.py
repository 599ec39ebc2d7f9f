"""Where two features meet: pivots and pauses, children and releases, limits and late events."""

import asyncio
import time

import pytest

from sagabus import START, App, Client, Command, Completed, Conflict, Event, Fail, Participant, Retry, Saga, Settings
from sagabus.log.memory import MemoryCluster, MemoryLog
from sagabus.plan import limits
from sagabus.worker.store import MemoryStores
from tests.cases.kit import (
    DAY,
    NO,
    OK,
    Approved,
    Denied,
    Do,
    Go,
    Poked,
    Undo,
    chain,
    job,
    problems,
    reasons,
    records,
    step,
    undoing,
)


class Kid(Command, type="kid.go"): ...


class Nudge(Event, type="office.nudge"): ...


def kid() -> Kid:
    return Kid()


def kid_saga(version="1.0.0"):
    return Saga("kid", version=version, start=Kid)


def stored_runs(box, saga):
    rows = {key: value for key, value, _ in records(box, f"{saga}.state")}
    return [key for key, value in rows.items() if value and key.startswith(b"r")]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Exotic(BaseException): ...


async def raising(error):
    await asyncio.sleep(0.01)
    raise error


async def in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(raising(OSError("down")))


@pytest.mark.parametrize(
    "body", [in_a_task_group, *(lambda e=e: raising(e()) for e in (Unprintable, Exotic, asyncio.CancelledError))]
)
def test_whatever_a_handler_raises_is_an_error_of_that_call_alone(sandbox, body):
    desk = Participant("desk")

    @desk.handle
    async def do(command: Do):
        await body()

    @desk.handle
    async def undo(command: Undo): ...

    box = sandbox(chain("a"), desk)
    outcome = box.result(box.start(Go()))
    assert (outcome.status, outcome.cause.kind) == ("compensated", "error")


def test_an_ending_that_fails_beside_an_open_pivot_does_not_roll_back_past_it(play):
    office = Participant("office")

    @office.on
    async def decide(event: Nudge) -> Approved:
        raise Fail("no")

    saga = job(until=Approved)
    step(saga, "a")
    step(saga, "p", pivot=True)
    scene = play(saga, office, p=(5, OK))
    scene.box.publish(Nudge(), "p")
    assert (scene.after(60).status, scene.standing) == ("stuck", "a p")


def test_retry_sends_nothing_forward_in_a_rollback_that_was_paused(play):
    saga = job()
    step(saga, "a", after=START, compensate=None, retry=Retry.constant(3, delay=100, on=[Denied]))
    step(saga, "b", after=START)
    scene = play(saga, a=[NO, OK], b=(5, NO))
    scene.repair("pause")
    scene.after(10)
    scene.repair("retry")
    assert (scene.end().status, scene.calls) == ("compensated", "a b")


def test_a_deadline_that_passed_during_a_pause_comes_before_the_pivot(play):
    saga = job(deadline=60)
    step(saga, "a")
    step(saga, "p", pivot=True)
    scene = play(saga, a=(5, OK))
    scene.repair("pause")
    scene.after(DAY)
    scene.repair("retry")
    assert (scene.end().cause.kind, scene.calls) == ("deadline", "a undo_a")


@pytest.mark.parametrize("options", [{"compensate": None}, {"pivot": True}])
def test_a_child_with_a_compensation_of_its_own_is_left_to_finish_and_is_sent_that(play, options):
    child, saga = kid_saga(), job()
    step(child, "book", **options)
    saga.step(kid, compensate=undoing("book"), after=START)
    step(saga, "b", after=START)
    scene = play(saga, child, book=(5, OK), b=(1, NO))
    assert (scene.end().status, scene.desk.calls[-1]) == ("compensated", "undo_book")


def test_a_child_that_outlives_its_parent_expires(play):
    child, saga = kid_saga(), job()
    child.sleep(100)
    saga.step(kid)
    scene = play(saga, child)
    scene.repair("resolve")
    scene.box.advance(8 * DAY)
    assert stored_runs(scene.box, "kid") == []


def test_a_saga_that_is_a_compensation_expires(play):
    child, saga = kid_saga(), job()
    child.sleep(1)
    step(saga, "a", compensate=kid)
    step(saga, "b")
    scene = play(saga, child, b=NO)
    assert scene.end().status == "compensated"
    scene.box.advance(8 * DAY)
    assert stored_runs(scene.box, "kid") == []


def test_a_child_of_a_retired_line_is_released_with_its_mail(sandbox):
    old, new, saga = kid_saga(), kid_saga("2.0.0"), job()
    old.wait(Poked), new.wait(Poked), saga.step(kid), saga.wait(Approved)
    box = sandbox(saga, old)
    run = box.start(Go())
    child = box.client.run("kid", box.status(run).pending[0].transaction_id)
    box.signal(child, Poked())
    box.deploy(saga, new)
    box.signal(child, Poked(number=2))
    box.signal(run, Approved())
    box.deploy(saga, old, new)
    assert (box.status(run).status, box.status(child).status) == ("completed", "completed")


def test_an_atomic_compensation_runs_for_an_original_that_is_not(sandbox):
    desk, undone = Participant("desk"), []

    @desk.handle
    async def do(command: Do):
        raise OSError

    @desk.handle(atomic=True)
    async def undo(command: Undo):
        undone.append(command.name)

    box = sandbox(chain("a"), desk)
    assert (box.result(box.start(Go())).status, undone) == ("compensated", ["a"])


def test_events_that_match_nothing_are_matched_once_and_do_not_keep_out_the_right_one(play, monkeypatch):
    monkeypatch.setattr(limits, "HELD_EVENTS", 20)
    asked, saga = [], job()
    saga.wait(Approved, match=lambda event: asked.append(event) or event.ticket == "mine")
    scene = play(saga)
    scene.signal(*[Approved(ticket="other")] * 21, Approved(ticket="mine"))
    assert (scene.end().status, len(asked), len(reasons(scene.box))) == ("completed", 22, 1)


def test_a_result_too_large_to_quote_is_in_the_outcome_and_leaves_the_ending_readable(play):
    saga = chain("a")
    saga.result(lambda: ["ab"] * 90_000)
    scene = play(saga)
    assert len(scene.end().result) == 90_000
    assert [each.message.result for each in scene.box.sent(Completed)] == [None]


def test_a_participant_cannot_have_ids_like_a_trackers():
    named = Participant("saga")
    named.on(lambda event: None)
    assert "needs a name" in problems(named)[0]


def test_a_start_that_conflicts_is_told_so_although_its_caller_has_asked_again_meanwhile(sandbox):
    saga = job()
    saga.sleep(0)
    box = sandbox(saga)
    box.result(box.start(Go(number=1), "p"))
    box.deploy()
    second = box.start(Go(number=2), "p", delay=0.001)
    with pytest.raises(TimeoutError):
        box.wait(second.result(), within=60)
    box.deploy(saga)
    with pytest.raises(Conflict):
        box.result(second)


async def test_a_backlog_of_costly_records_is_taken_in_several_commits():
    saga, cluster, settings = job(), MemoryCluster(), Settings(partitions=1)
    saga.sleep(0, when=lambda: time.sleep(0.1) or True)
    async with Client(settings, log=MemoryLog(cluster)) as bus:
        runs = await bus.start_many([Go()] * 15)
        async with App(saga, settings=settings, log=MemoryLog(cluster), stores=MemoryStores()):
            assert {(await run.result()).status for run in runs} == {"completed"}
    events = cluster.partitions["sagabus.job.events", 0].records
    started = [record.transaction for record in events if ("ce_type", b"sagabus.started") in record.headers]
    assert len(started) == 15
    assert len(set(started)) >= 3
