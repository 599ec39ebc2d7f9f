"""Timeouts, silence, sleep and expiry."""

from datetime import timedelta

import pytest

from sagabus import Errored, NotFound, Participant, Retry, Started
from tests.cases.kit import (
    DAY,
    ERR,
    HOUR,
    NO,
    OK,
    THRICE,
    Approved,
    Desk,
    Did,
    Do,
    Go,
    Scene,
    Undo,
    chain,
    job,
    records,
    redeliver,
    step,
)


def timed(**options):
    saga = job()
    step(saga, "a", **options)
    return saga


def test_a_success_after_the_timeout_is_undone_once_and_shown(play):
    scene = play(timed(timeout=5), a=(30, OK))
    cause = scene.end().cause
    assert (cause.kind, cause.step, cause.message) == ("timeout", "a", "No outcome within 5 s.")
    assert (scene.calls, scene.times["undo_a"], scene.standing) == ("a undo_a", [30], "")
    assert [(each.step, each.type) for each in scene.entries("late answer")] == [("a", "desk.did")]


def test_a_command_that_expired_before_it_began_does_not_run(sandbox):
    saga, desk = timed(timeout=5), Desk()
    scene = Scene(sandbox(saga), desk, Go())
    scene.box.advance(30)
    scene.box.deploy(saga, desk.participant)
    assert (scene.end().cause.kind, scene.calls, scene.standing) == ("timeout", "undo_a", "")


def test_a_timeout_covers_all_attempts(play):
    scene = play(timed(timeout=10, retry=Retry.constant(100, 3)), a=ERR)
    assert (scene.end().status, scene.times["a"], scene.standing) == ("compensated", [0, 3, 6, 9], "")
    assert scene.times["undo_a"][0] <= 10


@pytest.mark.parametrize("timeout", [7, timedelta(seconds=7), lambda go: go.number], ids=type)
def test_a_duration_is_seconds_a_timedelta_or_a_function(sandbox, timeout):
    box = sandbox(timed(timeout=timeout))
    box.start(Go(number=7))
    assert box.expect(Undo, within=60).at == 7


def test_a_duration_function_that_returns_nonsense_makes_the_run_stuck(play):
    assert "Give seconds as a number" in play(timed(timeout=lambda go: "soon")).status.stuck


def test_the_trackers_own_lag_is_no_timeout(play):
    saga = timed(timeout=10)
    scene = play(saga, a=(1, OK))
    scene.box.deploy(scene.desk.participant)
    scene.box.advance(30)
    scene.box.deploy(saga, scene.desk.participant)
    assert (scene.end().status, scene.calls) == ("completed", "a")


def test_silence_is_overdue_and_sent_again_with_backoff_but_never_rolled_back(sandbox):
    box = sandbox(timed(retry=Retry.none()))
    run = box.start(Go())
    box.advance(29)
    assert not box.status(run).overdue
    box.advance(500)
    assert (box.status(run).status, box.status(run).overdue) == ("running", True)
    assert [each.at for each in box.sent(Do)] == [0, 30, 90, 210, 450]
    assert len({(each.transaction_id, each.attempt) for each in box.sent(Do)}) == 1
    box.expect(Do).answer(Did())
    assert (box.status(run).status, box.status(run).overdue) == ("completed", False)


def test_resend_can_be_turned_off(sandbox):
    box = sandbox(timed(resend=False))
    run = box.start(Go())
    box.advance(DAY)
    assert (len(box.sent(Do)), box.status(run).overdue) == (1, True)


def test_a_slow_handler_runs_once_however_often_its_command_is_sent(play):
    scene = play(timed(), a=(500, OK))
    assert (scene.end().status, scene.calls, len(scene.box.sent(Do))) == ("completed", "a", 5)


def test_a_resend_burns_no_retry(play):
    scene = play(timed(retry=THRICE), a=[(100, ERR)] * 3 + [OK])
    assert (scene.end().status, scene.calls) == ("completed", "a a a a")


def test_a_silent_wait_is_overdue(play):
    saga = job(overdue_after=HOUR)
    saga.wait(Approved)
    scene = play(saga)
    assert (scene.after(HOUR - 1).overdue, scene.after(2).overdue, scene.after(30 * DAY).status) == (
        False,
        True,
        "running",
    )


def test_a_sleep_is_durable_and_not_overdue(play):
    saga = job()
    saga.sleep(timedelta(days=30))
    saga.sleep(lambda go: go.number)
    saga.sleep(0)
    step(saga, "a")
    scene = play(saga, start=Go(number=5))
    assert (scene.after(DAY).steps, scene.status.overdue) == (["sleep"], False)
    scene.box.crash()
    scene.end()
    assert scene.times["a"] == [pytest.approx(30 * DAY + 5, abs=0.01)]


def test_a_command_replayed_after_its_compensation_neither_runs_nor_succeeds(play):
    scene = play(chain("ab"), b=NO)
    redeliver(scene.box, "desk.commands", slice(1))
    assert (scene.calls, len(scene.box.sent(Did))) == ("a b undo_a", 1)
    assert scene.box.sent(Errored)[-1].message.message == "It has already been compensated."


def test_a_command_that_comes_after_its_compensation_does_not_run(sandbox):
    source, desk = sandbox(chain("a")), Desk()
    run = source.start(Go())
    source.wait(run.cancel())
    source.expect(Do).error(ERR)
    box = sandbox(desk.participant)
    for record in reversed(records(source, "desk.commands")):
        box.write("sagabus.desk.commands", *record)
    assert (desk.calls, box.sent(Did)) == (["undo_a"], [])


def test_a_receipt_expires_and_the_process_id_is_free_again(play):
    scene = play(chain("a", retention=HOUR))
    assert scene.after(HOUR - 1).status == "completed"
    scene.box.advance(10)
    with pytest.raises(NotFound, match="never started, or has expired"):
        scene.box.status(scene.run)
    assert scene.box.result(scene.box.start(Go(number=1), "p")).status == "completed"
    assert (len(set(scene.ids["a"])), len(scene.box.sent(Started))) == (2, 2)


def test_a_live_run_outlasts_its_retention(play):
    saga = job(retention=60)
    saga.wait(Approved)
    assert play(saga).after(DAY).status == "running"


@pytest.mark.parametrize(("later", "status"), [(HOUR - 10, "completed"), (HOUR + 10, "running")])
def test_an_event_for_a_run_that_never_starts_expires(sandbox, later, status):
    saga = job(retention=HOUR)
    saga.wait(Approved)
    box = sandbox(saga)
    box.publish(Approved(), "p")
    box.advance(later)
    assert box.status(box.start(Go(), "p")).status == status


def forgetful(calls):
    desk = Participant("desk", retention=60)

    @desk.handle
    async def do(command: Do) -> Did:
        calls.append(command.name)
        return Did()

    return desk


def test_a_duplicate_older_than_its_recorded_answer_does_not_run(sandbox):
    calls = []
    box = sandbox(chain("a"), forgetful(calls))
    box.start(Go())
    box.advance(HOUR)
    redeliver(box, "desk.commands")
    assert calls == ["a"]
    assert "longer ago than answers are kept" in box.sent(Errored)[0].message.message


def test_a_person_can_vouch_for_a_command_that_is_too_old_to_run(sandbox):
    saga, calls = timed(compensate=None), []
    box = sandbox(saga)
    run = box.start(Go())
    box.advance(HOUR)
    box.deploy(saga, forgetful(calls))
    box.advance(100)
    assert (box.status(run).status, calls) == ("stuck", [])
    box.wait(run.retry())
    assert (box.status(run).status, calls) == ("completed", ["a"])


def test_a_handler_that_had_finished_unheard_is_undone(sandbox):
    """The participant is on another cluster, so that its answer never reaches the tracker."""
    desk, tracker = Desk(), sandbox(timed(timeout=5))
    participant = sandbox(desk.participant)
    tracker.start(Go())
    tracker.advance(5)
    for record in records(tracker, "desk.commands"):
        participant.write("sagabus.desk.commands", *record)
    assert (desk.calls, desk.effects) == (["a", "undo_a"], {})


def test_a_clean_stop_lets_a_handler_finish(play):
    saga = timed()
    scene = play(saga, a=(10, OK))
    scene.box.deploy(saga, scene.desk.participant)
    assert (scene.end().status, scene.calls) == ("completed", "a")


def test_an_event_that_came_in_time_while_the_tracker_was_down_beats_the_deadline(play):
    saga = chain("a", deadline=10)
    saga.wait(Approved, timeout=10)
    scene = play(saga)
    scene.box.deploy()
    scene.box.publish(Approved(), "p")
    scene.box.advance(HOUR)
    scene.box.deploy(saga, scene.desk.participant)
    assert scene.end().status == "completed"
