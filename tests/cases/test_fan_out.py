"""A step that sends a list."""

import pytest

from sagabus import Retry
from tests.cases.kit import (
    ERR,
    HOUR,
    NO,
    OK,
    Denied,
    Did,
    Do,
    Go,
    Undo,
    chain,
    job,
    step,
)


def each(go: Go) -> list[Do]:
    return [Do(name=f"n{number}", note="x" * 50) for number in range(go.number)]


def undo_one(command: Do) -> Undo:
    return Undo(name=command.name)


def names(answers: list[Did]) -> list[str]:
    return [answer.name for answer in answers]


def fanned(**options):
    saga = job(retry=Retry.none(), **options)
    saga.step(each, compensate=undo_one)
    saga.result(names)
    return saga


@pytest.mark.parametrize("width", [0, 1, 3, 300])
def test_answers_come_in_command_order(play, width):
    scene = play(fanned(), start=Go(number=width), n0=(9, OK), n1=(5, OK))
    scene.box.advance(1)
    scene.box.crash()
    assert scene.end().result == [f"n{number}" for number in range(width)]
    assert len({ids[0] for ids in scene.ids.values()}) == width


def test_a_wide_step_sends_in_a_window(sandbox):
    box = sandbox(fanned())
    box.start(Go(number=300))
    assert len(box.sent(Do)) == 128
    box.expect(Do).answer(Did())
    assert len(box.sent(Do)) == 129


def test_each_item_that_may_have_acted_is_compensated(play):
    scene = play(fanned(), start=Go(number=4), n1=NO, n2=(1, ERR), n3=(5, OK))
    assert (scene.end().cause.failure, scene.standing) == (NO, "")
    assert sorted(scene.desk.calls[4:]) == ["undo_n0", "undo_n2", "undo_n3"]


def test_a_failure_of_the_last_of_many_undoes_each_once_through_a_crash(play):
    scene = play(fanned(), start=Go(number=300), n299=(5, NO))
    scene.box.advance(1)
    scene.box.crash()
    assert (scene.end().status, scene.standing) == ("compensated", "")
    assert all(len(scene.times[f"undo_n{number}"]) == 1 for number in range(299))


def test_items_not_yet_sent_are_neither_sent_nor_undone_after_a_failure(play):
    scene = play(fanned(), start=Go(number=300), n0=NO)
    assert (scene.end().status, scene.standing, len(scene.box.sent(Do))) == ("compensated", "", 128)
    assert len(scene.box.sent(Undo)) == 127


def test_each_item_has_its_own_retries(play):
    saga = job()
    saga.step(each, compensate=undo_one, retry=Retry.constant(1))
    scene = play(saga, start=Go(number=3), n0=[ERR, OK], n2=[ERR, OK])
    assert (scene.end().status, scene.standing) == ("completed", "n0 n1 n2")


def test_a_failed_fan_out_is_undone_before_its_fallback(play):
    def instead(why: Denied | None, done: list[Did]) -> Do:
        return Do(name="instead", note=f"{why.reason} {len(done)}")

    saga = job()
    saga.step(instead, after=saga.step(each, compensate=undo_one).failed)
    scene = play(saga, start=Go(number=2), n1=NO)
    assert (scene.end().status, scene.calls, scene.notes["instead"]) == ("completed", "n0 n1 undo_n0 instead", "no 0")


def test_all_at_once_keeps_the_items_that_succeeded(play):
    scene = play(fanned(on_failure="compensate-failed"), start=Go(number=200), n0=ERR)
    assert (scene.end().status, len(scene.standing.split()), len(scene.box.sent(Undo))) == ("partial", 199, 1)


def test_one_stuck_item_is_resolved_by_its_number(play):
    scene = play(fanned(), start=Go(number=3), n2=NO, undo_n0=NO, undo_n1=NO)
    assert scene.repair("resolve", step="each", item=1).status == "stuck"
    assert [(pending.step, pending.item) for pending in scene.status.pending] == [("each", 0)]


def test_a_long_timeline_is_whole(play):
    scene = play(fanned(), start=Go(number=700))
    assert sorted(entry.item for entry in scene.entries("succeeded")) == list(range(700))


def test_a_list_over_the_limit_is_stuck_before_anything_is_sent(play):
    def too_many() -> list[Do]:
        return [Do(name="n")] * 100_001

    saga = job()
    saga.step(too_many)
    scene = play(saga)
    assert "100,001 commands, over the limit of 100,000" in scene.status.stuck
    assert scene.calls == ""


def test_a_list_of_too_many_bytes_is_stuck_before_anything_is_sent(play):
    def too_large() -> list[Do]:
        return [Do(name="n", note="x" * 500_000)] * 135

    saga = job()
    saga.step(too_large)
    scene = play(saga)
    assert ("over 67,108,864 bytes" in scene.status.stuck, scene.calls) == (True, "")


def test_go_ahead_passes_a_window_full_of_stuck_compensations(play):
    saga = chain("a", go_ahead=True)
    saga.step(each, compensate=undo_one)
    step(saga, "z")
    scene = play(saga, start=Go(number=200), z=NO, **{f"undo_n{number}": [NO, OK] for number in range(200)})
    assert (scene.status.status, len(scene.times["undo_a"])) == ("stuck", 1)
    assert (scene.after(HOUR).status, scene.standing) == ("compensated", "")
