"""The point of no return, with cancel and the deadline."""

import pytest

from sagabus import Compensated, Refused, Retry
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    Approved,
    Denied,
    Go,
    chain,
    step,
)


def pivoted(**options):
    saga = chain("a", **options)
    step(saga, "pivot", pivot=True)
    step(saga, "c", compensate=None)
    return saga


def test_a_pivots_failure_rolls_back(play):
    scene = play(pivoted(), pivot=NO)
    assert (scene.end().status, scene.calls) == ("compensated", "a pivot undo_a")


def test_after_the_pivot_a_failure_is_stuck_and_the_run_only_goes_forward(play):
    scene = play(pivoted(), c=[NO, OK])
    assert scene.status.stuck == 'Step "c": Denied: no'
    with pytest.raises(Refused, match="past its pivot"):
        scene.repair("cancel")
    with pytest.raises(Refused, match='"c" cannot fail'):
        scene.repair("resolve", "failed")
    assert (scene.after(300).status, scene.calls) == ("completed", "a pivot c c")


def test_after_the_pivot_a_failure_may_take_a_fallback(play):
    saga = pivoted()
    step(saga, "d", compensate=None, after=step(saga, "try", compensate=None).failed)
    scene = play(saga, **{"try": NO})
    assert (scene.end().status, scene.calls) == ("completed", "a pivot c try d")


def test_after_the_pivot_a_wait_that_times_out_is_stuck_until_its_event(play):
    saga = pivoted()
    saga.wait(Approved, timeout=10)
    scene = play(saga)
    assert scene.after(11).stuck == 'Step "Approved": No event within 10 s.'
    scene.signal(Approved())
    assert scene.end().status == "completed"


@pytest.mark.parametrize("how", ["cancelled", "deadline"])
@pytest.mark.parametrize(
    ("scripts", "ending", "calls"),
    [
        ({"a": (20, OK)}, "compensated", "a undo_a"),
        ({"pivot": (20, NO)}, "compensated", "a pivot undo_a"),
        ({"pivot": (20, OK)}, "completed", "a pivot c"),
    ],
    ids=["before", "open and fails", "open and succeeds"],
)
def test_cancel_and_deadline_compensate_before_the_pivot_and_wait_while_it_is_open(play, how, scripts, ending, calls):
    scene = play(pivoted(deadline=10 if how == "deadline" else None), **scripts)
    scene.box.advance(10)
    if how == "cancelled":
        scene.repair("cancel")
    outcome = scene.end()
    assert (outcome.status, scene.calls) == (ending, calls)
    assert len(scene.entries("refused")) == (ending == "completed")
    if "a" in scripts:
        assert outcome.cause.kind == how


def test_a_deadline_means_nothing_after_the_pivot(play):
    assert play(pivoted(deadline=10), c=(20, OK)).end().status == "completed"


def test_a_cancel_that_waited_for_the_pivot_beats_its_fallback(play):
    saga = chain("a")
    step(saga, "other", pivot=True, after=step(saga, "pivot", pivot=True).failed)
    scene = play(saga, pivot=(20, NO))
    scene.repair("cancel")
    assert (scene.end().cause.kind, scene.calls) == ("cancelled", "a pivot undo_a")


def test_a_wait_can_be_the_pivot(play):
    saga = chain("a")
    saga.wait(Approved, pivot=True)
    saga.sleep(60)
    scene = play(saga)
    scene.signal(Approved())
    with pytest.raises(Refused, match="past its pivot"):
        scene.repair("cancel")


def test_cancelling_twice_is_one_rollback_that_is_not_interrupted(play):
    saga = chain("ab")
    saga.wait(Approved)
    scene = play(saga, undo_b=(5, OK))
    assert scene.repair("cancel", "changed my mind", who="ops").status == "compensating"
    scene.repair("cancel", "again")
    assert scene.end().cause.message == "Cancelled by ops: changed my mind"
    assert scene.repair("cancel").status == "compensated"
    assert (scene.calls, len(scene.box.sent(Compensated))) == ("a b undo_b undo_a", 1)


def test_cancel_waits_for_an_open_step_that_cannot_be_undone(play):
    saga = chain("a")
    step(saga, "b", compensate=None)
    scene = play(saga, b=[ERR, (20, OK)])
    scene.repair("cancel")
    assert scene.end().status == "compensated"
    assert scene.calls == "a b b undo_a"
    assert scene.times["undo_a"][0] > 20


def test_cancel_does_not_wait_for_a_retry_of_what_can_be_undone(play):
    scene = play(chain("a"), a=ERR)
    scene.repair("cancel")
    assert (scene.status.status, scene.calls, scene.standing) == ("compensated", "a undo_a", "")


def test_a_completed_run_cannot_be_cancelled(play):
    with pytest.raises(Refused, match="already ended, as completed"):
        play(chain("a")).repair("cancel")


def test_a_deadline_is_a_function_of_the_start_and_ends_a_wait(play):
    saga = chain("a", deadline=lambda go: go.number)
    saga.wait(Approved)
    scene = play(saga, start=Go(number=77))
    assert (scene.end().cause.kind, scene.times["undo_a"]) == ("deadline", [77])


def declined_and_retried(**options):
    saga = chain("a", **options)
    step(saga, "pivot", pivot=True, retry=Retry.constant(retries=3, delay=2 * DAY, on=[Denied, OSError]))
    return saga


@pytest.mark.parametrize("how", ["cancelled", "deadline"])
def test_while_a_declined_pivot_backs_off_nothing_is_open_so_the_run_rolls_back(play, how):
    scene = play(declined_and_retried(deadline=3600 if how == "deadline" else None), pivot=[NO, OK])
    scene.after(60)
    if how == "cancelled":
        scene.repair("cancel")
    assert (scene.after(3600).status, scene.end().cause.kind) == ("compensated", how)
    scene.after(5 * DAY)
    assert (scene.calls, scene.standing) == ("a pivot undo_a", "")


def test_while_a_pivot_that_erred_backs_off_it_may_have_happened_so_its_answer_decides(play):
    scene = play(declined_and_retried(), pivot=[ERR, OK])
    scene.repair("cancel")
    assert (scene.end().status, scene.calls) == ("completed", "a pivot pivot")


def test_a_pivot_that_is_declined_after_the_cancel_is_not_retried(play):
    scene = play(declined_and_retried(), pivot=[(10, NO), OK])
    scene.repair("cancel")
    assert (scene.end().status, scene.calls) == ("compensated", "a pivot undo_a")
