"""Pause, retry and resolve, in each way that a run can be stuck."""

import pytest

from sagabus import START, NotFound, Refused, Retry, Stuck
from tests.cases.kit import (
    DAY,
    ERR,
    HOUR,
    NO,
    OK,
    THRICE,
    Approved,
    Did,
    Do,
    Go,
    Poked,
    Undo,
    chain,
    job,
    step,
)


def broken() -> Do:
    raise KeyError("price")


def needs_the_answer(did: Did) -> Do:
    return Do(name="next", note=did.name)


def test_a_refund_made_by_hand_is_not_made_again(play):
    scene = play(chain("abc"), c=NO, undo_b=[NO, OK])
    assert scene.repair("pause").paused
    scene.box.advance(DAY)
    scene.repair("resolve", "done", "refunded by phone", who="ops")
    assert (scene.end().status, scene.calls) == ("compensated", "a b c undo_b undo_a")
    assert scene.entries("resolve")[0].detail == "as done by ops: refunded by phone"


def test_a_compensation_cannot_be_resolved_as_failed(play):
    with pytest.raises(Refused, match="never given up"):
        play(chain("ab"), b=NO, undo_a=NO).repair("resolve", "failed")


def test_retry_goes_at_once_with_a_fresh_budget(play):
    scene = play(chain("ab", retry=THRICE), b=NO, undo_a=ERR)
    scene.box.advance(10)
    assert scene.repair("retry").status == "compensating"
    assert (scene.after(10).status, scene.times["undo_a"]) == ("stuck", [0, 1, 2, 3, 10, 11, 12, 13])
    assert len(scene.box.sent(Stuck)) == 2


def test_a_paused_run_records_answers_and_sends_nothing(play):
    scene = play(chain("ab"), a=(5, OK))
    scene.repair("pause")
    scene.box.advance(DAY)
    scene.box.crash()
    assert (scene.calls, len(scene.entries("succeeded"))) == ("a", 1)
    scene.repair("retry")
    assert (scene.end().status, scene.calls) == ("completed", "a b")


def test_a_paused_run_fires_no_timer_until_it_goes_on(play):
    saga = chain("a")
    saga.wait(Approved, timeout=10)
    scene = play(saga)
    scene.repair("pause")
    assert scene.after(DAY).status == "running"
    scene.repair("retry")
    assert scene.end().cause.kind == "timeout"


def test_an_event_that_came_in_time_during_a_pause_beats_the_timeout(play):
    saga = chain("a")
    saga.wait(Approved, timeout=10)
    scene = play(saga)
    scene.repair("pause")
    scene.signal(Approved())
    scene.box.advance(DAY)
    scene.repair("retry")
    assert scene.end().status == "completed"


def test_cancel_ends_a_pause(play):
    scene = play(chain("ab"), a=(5, OK))
    scene.repair("pause")
    scene.repair("cancel")
    assert (scene.end().status, scene.calls) == ("compensated", "a undo_a")


def test_resolving_one_of_two_leaves_the_other_paused(play):
    saga = chain("a")
    step(saga, "c", after=[step(saga, "b", after=START), "a"])
    scene = play(saga, c=NO, undo_a=[NO, OK], undo_b=[NO, OK])
    scene.repair("pause")
    with pytest.raises(Refused, match=r"2 are open.*Name the step"):
        scene.repair("resolve")
    scene.repair("resolve", step="a")
    assert (scene.after(DAY).paused, len(scene.times["undo_b"])) == (True, 1)
    scene.repair("retry")
    assert (scene.end().status, len(scene.times["undo_a"])) == ("compensated", 1)


def test_retry_of_a_step_that_is_not_open_is_refused(play):
    with pytest.raises(Refused):
        play(chain("ab"), b=NO, undo_a=NO).repair("retry", step="typo")


def test_an_unknown_pivot_is_resolved_with_the_answer_that_later_steps_need(play):
    saga = job()
    step(saga, "pivot", pivot=True, retry=Retry.none())
    saga.step(needs_the_answer)
    scene = play(saga, pivot=ERR)
    with pytest.raises(Refused, match=r'Later steps need the answer of "pivot". Give one: desk\.did'):
        scene.repair("resolve")
    with pytest.raises(Refused, match=r"takes desk\.did"):
        scene.repair("resolve", answer=Approved())
    scene.repair("resolve", answer=Did(name="by hand"))
    assert (scene.end().status, scene.notes["next"]) == ("completed", "by hand")


def test_an_unknown_pivot_resolved_as_failed_rolls_back(play):
    saga = chain("a")
    step(saga, "pivot", pivot=True, retry=Retry.none())
    scene = play(saga, pivot=ERR)
    scene.repair("resolve", "failed", "never left")
    assert (scene.end().cause.message, scene.calls) == ("Resolved as failed: never left", "a pivot undo_a")


@pytest.mark.parametrize(("verdict", "calls"), [("done", "a b"), ("failed", "a undo_a")])
def test_a_wait_is_resolved(play, verdict, calls):
    saga = chain("a")
    saga.wait(Approved)
    step(saga, "b")
    scene = play(saga)
    scene.repair("resolve", verdict)
    scene.end()
    assert scene.calls == calls


@pytest.mark.parametrize(
    ("repair", "ending", "calls"),
    [
        (("cancel",), "compensated", "a undo_a"),
        (("resolve", "failed"), "compensated", "a undo_a"),
        (("resolve", "done"), "completed", "a c"),
    ],
)
def test_a_step_function_that_raises(play, repair, ending, calls):
    saga = chain("a")
    saga.step(broken)
    step(saga, "c")
    scene = play(saga)
    assert scene.status.stuck == """Step "broken": broken raised KeyError: 'price'"""
    assert scene.repair("retry").status == "stuck"
    scene.repair(*repair)
    assert (scene.end().status, scene.calls) == (ending, calls)


def test_a_step_that_never_sent_anything_is_resolved_as_done_and_can_still_be_rolled_back(play):
    def undo(command: Do) -> Undo:
        return Undo(name=command.name)

    saga = chain("a")
    saga.step(broken, compensate=undo)
    step(saga, "c")
    scene = play(saga, c=NO)
    scene.repair("resolve")
    assert "needs Do, which this run does not have" in scene.status.stuck
    scene.repair("resolve")
    assert (scene.end().status, scene.calls) == ("compensated", "a c undo_a")


def test_a_compensation_function_that_raises_is_resolved(play):
    def undo() -> Undo:
        raise KeyError("receipt")

    saga = chain("a")
    step(saga, "b", compensate=undo)
    step(saga, "c")
    scene = play(saga, c=NO)
    assert "undo raised KeyError" in scene.status.stuck
    scene.repair("resolve")
    assert (scene.end().cause.step, scene.calls) == ("c", "a b c undo_a")


def test_a_result_function_that_raises_is_resolved_without_a_result(play):
    saga = chain("a")
    saga.result(lambda go: 1 / go.number)
    scene = play(saga)
    assert "ZeroDivisionError" in scene.status.stuck
    scene.repair("resolve")
    assert (scene.end().status, scene.end().result) == ("completed", None)


def reacting(version, divisor):
    def react(event: Poked) -> Do:
        return Do(name="poked", note=str(event.number // divisor(event)))

    saga = job(version, until=Approved)
    saga.on(Poked, react, read_only=True)
    return saga


def test_a_stuck_run_keeps_later_events_and_applies_them_in_order_after_the_fix(play):
    scene = play(reacting("1.0.0", lambda event: event.number))
    scene.signal(Poked(number=0), Poked(number=2), Poked(number=1), Approved())
    assert (scene.status.status, scene.status.kept_events, scene.calls) == ("stuck", 4, "")
    scene.box.deploy(reacting("1.0.1", lambda event: 1), scene.desk.participant)
    assert scene.end().status == "completed"
    assert [each.message.note for each in scene.box.sent(Do)] == ["0", "2", "1"]


def test_an_event_that_cannot_be_applied_is_resolved_into_the_dead_letters(play):
    scene = play(reacting("1.0.0", lambda event: event.number))
    scene.signal(Poked(number=0), Poked(number=2), Approved())
    scene.repair("resolve")
    assert (scene.end().status, scene.calls) == ("completed", "poked")
    assert [letter.value for letter in scene.box.dead_letters()] == [b'{"number":0}']


def test_a_stuck_run_stops_no_other(play):
    saga = job()
    step(saga, "a", when=lambda go: 1 / go.number)
    scene = play(saga)
    assert (scene.status.status, scene.box.result(scene.box.start(Go(number=1))).status) == ("stuck", "completed")


@pytest.mark.parametrize("action", ["cancel", "pause", "retry", "resolve"])
def test_a_repair_of_no_run_says_so(sandbox, action):
    box = sandbox(chain("a"))
    with pytest.raises(NotFound, match="no run 'nobody'"):
        box.wait(getattr(box.client, action)("job", "nobody"))


def test_an_unknown_outcome_says_why_it_is_not_rolled_back(play):
    saga = job(retry=Retry.none())
    step(saga, "a", compensate=None)
    assert "cannot be undone blindly" in play(saga, a=ERR).status.stuck


def test_retry_sends_an_overdue_command_at_once(sandbox):
    box = sandbox(chain("a"))
    run = box.start(Go())
    box.advance(40)
    box.wait(run.retry())
    assert [(each.at, each.attempt) for each in box.sent(Do)] == [(0, 1), (30, 1), (40, 1)]


def test_a_command_resolved_as_failed_while_it_runs_is_undone(play):
    scene = play(chain("ab"), b=(20, OK))
    scene.repair("resolve", "failed")
    assert (scene.end().status, scene.calls, scene.standing) == ("compensated", "a b undo_b undo_a", "")


def test_a_step_after_the_pivot_is_resolved_as_done(play):
    saga = job()
    step(saga, "pivot", pivot=True)
    step(saga, "b", compensate=None)
    scene = play(saga, b=NO)
    assert scene.repair("resolve").status == "completed"


def test_resolve_ends_a_sleep(play):
    saga = job()
    saga.sleep(DAY)
    assert play(saga).repair("resolve").status == "completed"


def test_a_deadline_function_that_raises_can_only_be_fixed_or_cancelled(play):
    scene = play(chain("a", deadline=lambda go: 1 / go.number))
    with pytest.raises(Refused, match="Deploy a fix, or cancel it"):
        scene.repair("resolve")
    assert (scene.repair("cancel").status, scene.calls) == ("compensated", "")


def test_a_run_stuck_on_an_event_can_be_cancelled(play):
    saga = chain("a")
    saga.wait(Approved, match=lambda event: int(event.ticket))
    scene = play(saga)
    scene.signal(Approved(ticket="x"))
    scene.repair("cancel")
    assert (scene.end().status, scene.calls) == ("compensated", "a undo_a")


def test_the_deadline_rolls_back_a_run_whose_step_function_raises(play):
    saga = chain("a", deadline=60)
    saga.step(broken)
    scene = play(saga)
    assert (scene.after(HOUR).status, scene.calls) == ("compensated", "a undo_a")
