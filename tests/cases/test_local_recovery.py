"""What a tracker commits of its local steps, and how they fare in a crash, a stop or a backlog."""

import asyncio

import pytest

from sagabus import START, Command, Completed, Context, Fail, Saga
from sagabus.participant.backlog import MOST_JOBS
from sagabus.testing.records import committed
from tests.cases.kit import DAY, Do, Go, job, reasons
from tests.support.tearing import unwritable


def test_a_local_step_cut_short_by_a_crash_runs_again_under_the_same_id(play):
    ids = []

    async def slow(ctx: Context) -> None:
        ids.append(ctx.transaction_id)
        await asyncio.sleep(10)

    saga = job()
    saga.local(slow)
    scene = play(saga)
    scene.box.crash()
    assert (scene.end().status, len(ids), len(set(ids))) == ("completed", 2, 1)


def rows_of(box):
    rows = {each.key: each.value for each in committed(box.cluster, "state") if each.topic == "sagabus.job.state"}
    return sorted(key[:1] for key, value in rows.items() if value and key != b"!")


def commits_of(box):
    return sum(each.key == b"!" for each in committed(box.cluster, "state"))


def test_three_steps_are_four_transactions_and_each_begins_after_its_own(sandbox):
    commits = []

    async def note() -> None:
        commits.append(commits_of(box) - before)

    saga = job()
    for name in "abc":
        saga.local(note, name=name)
    box = sandbox(saga)
    before = commits_of(box)
    box.publish(Go(), "p")
    assert (commits, commits_of(box) - before) == ([1, 2, 3], 4)
    written = [each.type for each in committed(box.cluster, "commands", "events")]
    assert (written, rows_of(box)) == (["job.go", "sagabus.started", "sagabus.completed"], [b"r"])
    assert not [name for name in box.cluster.topics if "local" in name]


def failing_once_it_may(log, length=10):
    async def charge(ctx: Context) -> None:
        log.append("charge")
        await asyncio.sleep(length)
        raise Fail("declined")

    async def refund() -> None:
        log.append("refund")

    saga = job()
    saga.local(charge, compensate=refund)
    return saga


def test_a_failure_after_a_crash_is_uncertain_and_is_undone(play):
    scene = play(failing_once_it_may(log := []))
    scene.box.crash()
    assert (scene.end().status, log) == ("compensated", ["charge", "charge", "refund"])


def test_a_step_that_had_not_begun_at_a_clean_stop_fails_for_certain(play):
    async def first() -> None:
        await asyncio.sleep(10)

    async def second() -> None:
        log.append("second")
        raise Fail("no")

    async def undo_second() -> None:
        log.append("undo")

    saga, log = job(), []
    saga.local(first)
    saga.local(second, compensate=undo_second)
    scene = play(saga)
    scene.box.deploy()
    assert log == []
    scene.box.deploy(saga)
    assert (scene.end().status, log) == ("compensated", ["second"])


@pytest.mark.parametrize("crashes", [False, True])
def test_a_compensation_waits_for_its_step(play, crashes):
    async def hold() -> None:
        log.append("began")
        await asyncio.sleep(20)
        log.append("held")

    async def release() -> None:
        log.append("released")

    saga, log = job(), []
    saga.local(hold, compensate=release, timeout=5)
    scene = play(saga)
    assert (scene.after(10).status, log) == ("compensating", ["began"])
    if crashes:
        scene.box.crash()
    assert (scene.end().status, log) == ("compensated", ["began", *["held"] * (not crashes), "released"])


def test_a_block_is_not_repeated_after_a_crash_and_its_record_expires(play):
    async def slow(ctx: Context) -> None:
        await ctx.run("once", lambda: log.append("block"))
        await asyncio.sleep(10)

    saga, log = job(retention=60), []
    saga.local(slow)
    scene = play(saga)
    scene.box.crash()
    assert (scene.end().status, log) == ("completed", ["block"])
    scene.box.advance(100)
    assert rows_of(scene.box) == []


@pytest.mark.parametrize("trouble", ["overdue", "retried"])
def test_asking_again_for_a_step_that_is_at_work_does_not_call_it_twice(play, trouble):
    async def slow() -> None:
        log.append("slow")
        await asyncio.sleep(200)

    saga, log = job(), []
    saga.local(slow)
    scene = play(saga)
    if trouble == "retried":
        scene.after(40)
        scene.repair("retry")
    assert (scene.end().status, scene.after(1000).status, log) == ("completed", "completed", ["slow"])


def test_an_answer_that_a_faulted_run_has_queued_is_not_asked_for_twice(play):
    async def quick() -> None:
        await asyncio.sleep(1)

    async def slow() -> None:
        log.append("slow")
        await asyncio.sleep(5)

    def then() -> Do:
        return Do(name=names[0])

    saga, log, names = job(), [], []
    saga.local(slow)
    saga.step(then, read_only=True, after=saga.local(quick, after=START))
    scene = play(saga)
    assert scene.after(10).status == "stuck"
    names.append("mended")
    scene.box.crash()
    assert (scene.end().status, log) == ("completed", ["slow"])


@pytest.mark.parametrize("crashes", [False, True])
def test_more_slow_steps_than_memory_holds_hold_up_no_timer_and_all_end(sandbox, crashes):
    async def slow(go: Go) -> None:
        await asyncio.sleep(100)
        done.append(go.number)

    saga, done, count = job(overdue_after=DAY), [], MOST_JOBS + 700
    saga.local(slow, when=lambda go: go.number >= 0)
    saga.sleep(5)
    box = sandbox(saga)
    box.wait(box.client.start_many(Go(number=number) for number in range(count)))
    assert (box.result(box.start(Go(number=-1))).status, box.now) == ("completed", 5)
    if crashes:
        box.crash()
    box.advance(600)
    assert (sorted(done), box.wait(box.client.counts("job"))["completed"]) == (list(range(count)), count + 1)
    assert not {b"l", b"q"} & set(rows_of(box))


def test_an_open_step_waits_for_a_deploy_that_has_its_version(play):
    scene = play(saga := failing_once_it_may(log := [], length=100))
    other = job("2.0.0")
    other.sleep(1)
    scene.box.deploy(other)
    assert "not deployed" in scene.after(60).stuck
    scene.box.deploy(saga, other)
    assert (scene.after(200).status, log) == ("compensated", ["charge", "charge", "refund"])


def test_a_step_that_is_overdue_before_its_mark_is_reached_is_suspect_all_the_same(sandbox):
    async def charge(go: Go) -> None:
        calls.append(go.number)
        if box.now < 60:
            await asyncio.sleep(1000)
        raise Fail("declined")

    async def refund(go: Go) -> None:
        refunds.add(go.number)

    saga, calls, refunds = job(), [], set()
    saga.local(charge, compensate=refund)
    (box := sandbox(saga)).deploy()
    box.wait(box.client.start_many(Go(number=number) for number in range(2000)))
    box.deploy(saga)
    begun, box._definitions = set(calls), ()
    box.crash()
    box.advance(60)
    box.deploy(saga)
    assert box.wait(box.client.counts("job"))["compensated"] == 2000
    assert begun
    assert begun <= refunds


def test_a_call_need_not_fit_a_topic(sandbox):
    class Large(Command, type="large.begin"):
        text: str

    async def copy(start: Large) -> str:
        return start.text

    async def forget(start: Large, copied: str | None) -> None:
        await asyncio.sleep(5)
        undone.append(copied == start.text)

    async def refuse(start: Large, copied: str) -> None:
        raise Fail("no")

    saga, undone = Saga("large", version="1.0.0", start=Large, propagate="all"), []
    saga.local(copy, compensate=forget)
    saga.local(refuse)
    box = sandbox(saga)
    run = box.start(Large(text="é" * 250_000), headers={f"h{number}": "1" for number in range(995)})
    box.crash()
    assert (box.result(run).status, undone, reasons(box)) == ("compensated", [True], [])


def test_a_clean_stop_applies_every_answer_so_that_none_times_out(sandbox):
    async def quick() -> None:
        await asyncio.sleep(1)

    async def undo() -> None: ...

    def slowly() -> float:
        box._loop._now += 0.001
        return 0

    saga = job()
    saga.local(quick, compensate=undo, timeout=20)
    saga.sleep(slowly)
    box = sandbox(saga)
    box.wait(box.client.start_many(Go() for _ in range(1000)))
    box.deploy()
    box.advance(30)
    box.deploy(saga)
    box.advance(30)
    assert box.wait(box.client.counts("job"))["completed"] == 1000


def slow_beside_a_timer(log):
    async def slow() -> None:
        log.append("began")
        await asyncio.sleep(20)
        log.append("ended")

    saga = job()
    saga.local(slow, when=lambda go: go.number == 1)
    saga.sleep(2)
    return saga


def test_a_tracker_that_waits_for_a_slow_step_before_it_stops_still_fires_timers(sandbox):
    box = sandbox(slow_beside_a_timer(log := []))
    box.start(Go(number=1))
    box.start(Go())
    box.deploy()
    assert (log, [each.at for each in box.sent(Completed)]) == (["began", "ended"], [2])


def test_after_a_failed_commit_timers_fire_while_a_slow_step_ends_before_it_is_called_again(sandbox):
    box = sandbox(slow_beside_a_timer(log := []))
    slow, other = box.start(Go(number=1)), box.start(Go())
    with unwritable(box, "job.events", times=1):
        box.start(Go(number=2))
    assert (box.result(other).status, box.now, log) == ("completed", 2, ["began"])
    assert (box.result(slow).status, log) == ("completed", ["began", "ended"] * 2)
