"""Parallel branches, joins, outcome edges, `when` and all-at-once sagas."""

from itertools import permutations
from typing import Annotated

import pytest

from sagabus import START, From, Partial, Retry, any_of
from tests.cases.kit import (
    ERR,
    NO,
    OK,
    THRICE,
    Denied,
    Did,
    Do,
    Go,
    Undo,
    chain,
    job,
    step,
    undoing,
)


def diamond(**options):
    saga = job(**options)
    a = step(saga, "a")
    step(saga, "d", after=[step(saga, "b", after=a), step(saga, "c", after=a)])
    return saga


def test_branches_overlap_and_a_join_waits_for_all(play):
    scene = play(diamond(), b=(5, OK), c=(9, OK))
    assert (scene.end().status, scene.times) == ("completed", {"a": [0], "b": [0], "c": [0], "d": [9]})


def test_compensation_is_parallel_where_the_steps_were(play):
    scene = play(diamond(), d=NO, undo_b=(5, OK), undo_c=(9, OK))
    scene.end()
    assert [scene.times[f"undo_{name}"] for name in "bca"] == [[0], [0], [9]]


@pytest.mark.parametrize("lengths", list(permutations([1, 2, 3, 4]))[::2], ids=str)
def test_every_sibling_that_may_have_acted_is_compensated(play, lengths):
    saga = job(retry=Retry.none())
    root = step(saga, "root")
    step(saga, "join", after=[step(saga, name, after=root) for name in "abcd"])
    scene = play(saga, **dict(zip("abcd", zip(lengths, [OK, NO, ERR, OK], strict=True), strict=True)))
    assert scene.end().cause.step == ("b" if lengths[1] < lengths[2] else "c")
    assert sorted(scene.desk.calls[5:]) == ["undo_a", "undo_c", "undo_d", "undo_root"]
    assert (scene.standing, scene.desk.calls[-1], scene.times["undo_a"]) == ("", "undo_root", [4])


def test_a_rollback_waits_for_a_silent_sibling_only_until_its_timeout(sandbox):
    saga = job()
    step(saga, "a")
    step(saga, "b", after=START, timeout=20)
    box = sandbox(saga)
    box.start(Go())
    box.expect(Do).answer(NO)
    undo = box.expect(Undo, within=60)
    assert (undo.message.name, undo.at) == ("b", 20)


def test_any_of_starts_once_on_the_first_arm_and_the_run_awaits_the_rest(play):
    saga = job()
    step(saga, "c", after=any_of(step(saga, "a"), step(saga, "b", after=START)))
    scene = play(saga, a=(9, OK), b=(2, OK))
    assert (scene.end().status, scene.times["c"], scene.box.now) == ("completed", [2], 9)


@pytest.mark.parametrize(("number", "calls"), [(10, "verify divide finish"), (7, "verify verify verify verify finish")])
def test_verify_divide_finish(play, number, calls):
    def divide(go: Go) -> Do:
        return Do(name="divide", note=str(go.number // 2))

    saga = job()
    verify = step(saga, "verify", read_only=True, retry=Retry.constant(3, on=[Denied]))
    divided = saga.step(divide, read_only=True)
    step(saga, "finish", after=any_of(verify.failed, divided.finished))
    scene = play(saga, start=Go(number=number), verify=NO if number % 2 else OK)
    assert (scene.end().status, scene.calls) == ("completed", calls)
    assert scene.notes.get("divide") == ("5" if number == 10 else None)


def with_fallback(**options):
    saga = chain("a", retry=Retry.none())
    first = step(saga, "first")
    second = step(saga, "second", after=first.failed, **options)
    step(saga, "last", after=any_of(first, second))
    return saga


@pytest.mark.parametrize(
    ("scripts", "ending", "calls"),
    [
        ({}, "completed", "a first last"),
        ({"first": NO}, "completed", "a first second last"),
        ({"first": ERR}, "completed", "a first undo_first second last"),
        ({"first": NO, "second": NO}, "compensated", "a first second undo_a"),
        ({"first": ERR, "last": NO}, "compensated", "a first undo_first second last undo_second undo_a"),
        ({"last": NO}, "compensated", "a first last undo_first undo_a"),
    ],
)
def test_a_fallback(play, scripts, ending, calls):
    scene = play(with_fallback(), **scripts)
    assert (scene.end().status, scene.calls) == (ending, calls)


def test_a_failure_whose_handler_is_skipped_rolls_back(play):
    scene = play(with_fallback(when=lambda go: False), first=NO)
    assert (scene.end().cause.step, scene.calls) == ("first", "a first undo_a")


def test_a_failed_edge_waits_for_a_stuck_compensation(play):
    scene = play(with_fallback(), first=ERR, undo_first=[NO, OK])
    assert (scene.status.status, scene.calls) == ("stuck", "a first undo_first")
    assert (scene.after(300).status, scene.standing) == ("completed", "a last second")


def test_cancel_while_a_failed_step_is_being_undone_takes_no_fallback(play):
    scene = play(with_fallback(), first=ERR, undo_first=(5, OK))
    scene.repair("cancel")
    assert (scene.end().cause.kind, scene.calls) == ("cancelled", "a first undo_first undo_a")


def test_two_steps_on_one_outcome_run_side_by_side(play):
    saga = job()
    failed = step(saga, "a").failed
    step(saga, "b", after=failed)
    step(saga, "c", after=failed)
    scene = play(saga, a=NO, b=(5, OK), c=(5, OK))
    assert (scene.end().status, scene.times["b"], scene.times["c"]) == ("completed", [0], [0])


@pytest.mark.parametrize(("act", "note"), [(OK, "Did"), (NO, "Denied"), (ERR, "NoneType")])
def test_a_finished_edge_is_taken_either_way_and_sees_which(play, act, note):
    def report(answer: Annotated[Did | Denied | None, From("a")]) -> Do:
        return Do(name="report", note=type(answer).__name__)

    saga = job(retry=Retry.none())
    saga.step(report, after=step(saga, "a").finished)
    scene = play(saga, a=act)
    assert (scene.end().status, scene.notes["report"]) == ("completed", note)


def test_a_skipped_step_counts_as_passed_and_is_not_compensated(play):
    def maybe() -> Do | None:
        return None

    saga = job()
    step(saga, "a", when=lambda go: go.number > 0)
    saga.step(maybe, compensate=undoing("maybe"))
    step(saga, "c")
    scene = play(saga, c=NO)
    assert (scene.end().cause.step, scene.calls) == ("c", "c")
    assert [each.step for each in scene.entries("skipped")] == ["a", "maybe"]


def test_from_chooses_between_steps_that_answer_alike(play):
    def both(a: Annotated[Did, From("a")], b: Annotated[Did, From("b")]) -> Do:
        return Do(name="both", note=b.name + a.name)

    saga = chain("ab")
    saga.step(both)
    assert play(saga).notes["both"] == "ba"


@pytest.mark.parametrize(("act", "name"), [(OK, "first"), (NO, "second")])
def test_alternatives_that_answer_alike_need_no_from(play, act, name):
    def last(did: Did) -> Do:
        return Do(name="last", note=did.name)

    saga = job()
    first = step(saga, "first")
    saga.step(last, after=any_of(first, step(saga, "second", after=first.failed)))
    assert play(saga, first=act).notes["last"] == name


def test_all_at_once_compensates_only_what_failed(play):
    scene = play(chain("abc", on_failure="compensate-failed", retry=THRICE), b=NO, c=(20, OK))
    outcome = scene.end()
    assert (outcome.status, outcome.cause.step, scene.box.now) == ("partial", "b", 20)
    assert scene.times == {"a": [0], "b": [0], "c": [0], "undo_b": [0]}
    assert (scene.standing, len(scene.box.sent(Partial))) == ("a c", 1)


def test_all_at_once_completes_if_nothing_fails(play):
    assert play(chain("abc", on_failure="compensate-failed")).end().status == "completed"


def test_cancelling_an_all_at_once_run_undoes_it_all(play):
    scene = play(chain("abc", on_failure="compensate-failed"), b=NO, c=(20, OK))
    scene.repair("cancel")
    assert (scene.end().status, scene.standing, len(scene.times["undo_b"])) == ("compensated", "", 1)
