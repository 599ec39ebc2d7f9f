"""The tracker carries out a repair only if the run is still as the operator saw it."""

import pytest

from sagabus import Refused, Retry, Unavailable
from sagabus.client.bulk import repair_all
from sagabus.wire.requests import Repair
from tests.cases.kit import DAY, ERR, HOUR, NO, OK, Approved, Denied, Do, Go, Poked, Undo, chain, job, step, undoing

MOVED = "has moved on or been repaired"


def two_waits():
    saga = job()
    saga.wait(Poked, name="funding")
    saga.wait(Approved, name="approval")
    step(saga, "wire", pivot=True)
    return saga


def items() -> list[Do]:
    return [Do(name="x"), Do(name="y")]


def broken() -> Do:
    raise KeyError("price")


def broken_undo() -> Undo:
    raise KeyError("price")


@pytest.mark.parametrize("action", ["cancel", "pause", "retry", "resolve"])
def test_a_repair_is_refused_once_the_run_has_moved_on(play, action):
    scene = play(two_waits())
    seen = scene.status.revision
    scene.signal(Poked())
    moved = scene.status
    with pytest.raises(Refused, match=f"{MOVED}.*now running at approval"):
        scene.repair(action, seen=seen)
    assert scene.status == moved
    scene.repair(action, seen=moved.revision)
    assert len(scene.entries(action)) == 1


def test_a_word_about_a_command_that_has_timed_out_is_not_taken_for_its_compensation(play):
    saga = job()
    step(saga, "a", timeout=10, compensation_retry=Retry.constant(0))
    scene = play(saga, a=(20, OK), undo_a=NO)
    seen = scene.status.revision
    assert scene.after(60).status == "stuck"
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", step="a", seen=seen)
    assert (scene.status.status, scene.standing) == ("stuck", "a")


def test_a_word_about_a_try_that_has_been_undone_is_not_taken_for_the_next(play):
    saga = job()
    step(saga, "a", retry=Retry.constant(5, 10, on=[Denied]), compensate_on_failure=True)
    scene = play(saga, a=(5, NO))
    seen = scene.status.revision
    assert ([each.kind for each in scene.after(16).pending], scene.calls) == (["command"], "a undo_a a")
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", seen=seen)


def test_a_repair_outdates_the_view_even_if_the_run_ends_up_where_it_was(play):
    scene = play(chain("ab"), b=NO, undo_a=NO)
    seen = scene.after(HOUR).revision
    scene.repair("retry", seen=seen)
    assert scene.after(HOUR).status == "stuck"
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", seen=seen)


def test_a_refused_repair_outdates_nothing(play):
    scene = play(chain("ab"), b=NO, undo_a=NO)
    seen = scene.after(HOUR).revision
    with pytest.raises(Refused, match="never given up"):
        scene.repair("resolve", "failed", seen=seen)
    assert scene.repair("resolve", seen=seen).status == "compensated"


@pytest.mark.parametrize("trouble", [NO, ERR])
def test_slow_retries_and_a_crash_leave_the_revision_as_it_is(play, trouble):
    scene = play(chain("ab"), b=NO, undo_a=trouble)
    seen, tries = scene.after(HOUR).revision, len(scene.times["undo_a"])
    scene.box.crash()
    assert scene.after(HOUR).revision == seen
    assert len(scene.times["undo_a"]) > tries
    assert scene.repair("resolve", seen=seen).status == "compensated"


def test_so_do_those_of_a_pivot_whose_outcome_is_unknown(play):
    saga = job()
    step(saga, "ship", pivot=True, retry=Retry.none())
    scene = play(saga, ship=ERR)
    seen = scene.status.revision
    assert (scene.after(HOUR).revision, len(scene.times["ship"]) > 1) == (seen, True)


def test_so_do_those_of_a_function_that_raises(play):
    saga = job()
    saga.step(broken, read_only=True)
    scene = play(saga)
    seen = scene.status.revision
    assert (scene.after(HOUR).status, scene.status.revision) == ("stuck", seen)


@pytest.mark.parametrize("compensate", [undoing("items"), broken_undo], ids=["refused", "cannot be built"])
def test_a_word_about_one_item_of_a_fan_out_settles_no_second(play, compensate):
    saga = job()
    saga.step(items, compensate=compensate)
    step(saga, "last")
    scene = play(saga, last=NO, undo_items=NO)
    seen = scene.after(HOUR).revision
    after = scene.repair("resolve", step="items", item=0, seen=seen)
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", step="items", seen=seen)
    assert after.status == "stuck"
    assert scene.repair("resolve", step="items", seen=after.revision).status == "compensated"


def test_a_word_about_the_item_that_was_stuck_is_not_taken_for_one_that_is_stuck_since(play):
    saga = job(retry=Retry.none())
    saga.step(items, compensate=None)
    scene = play(saga, x=[ERR, OK], y=[(400, ERR), ERR])
    seen = scene.status.revision
    assert [(each.item, bool(each.stuck)) for each in scene.after(500).pending] == [(1, True)]
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", step="items", seen=seen)


def test_a_second_resolve_must_name_the_next_step(play):
    scene = play(two_waits())
    scene.repair("resolve")
    with pytest.raises(Refused, match=r'resolved already, and is now at "approval"'):
        scene.repair("resolve")
    scene.repair("resolve", step="approval")
    assert scene.end().status == "completed"


def test_of_two_resolves_sent_while_the_tracker_is_down_one_is_carried_out(play):
    saga = chain("abc")
    scene = play(saga, c=NO, undo_a=NO, undo_b=NO)
    seen = scene.after(HOUR).revision
    scene.box.deploy(scene.desk.participant)
    for _ in range(2):
        with pytest.raises(Unavailable):
            scene.repair("resolve", seen=seen)
    scene.box.deploy(saga, scene.desk.participant)
    assert (scene.after(HOUR).steps, len(scene.entries("resolve"))) == (["a"], 1)


def test_a_resolve_that_cannot_look_first_is_not_left_for_the_tracker_to_find(play):
    saga = two_waits()
    scene = play(saga)
    scene.box.deploy(scene.desk.participant)
    with pytest.raises(Unavailable):
        scene.repair("resolve")
    scene.box.deploy(saga, scene.desk.participant)
    assert (scene.after(HOUR).steps, scene.entries("resolve")) == (["funding"], [])


def test_a_revision_does_not_fit_a_later_run_with_the_same_process_id(play):
    scene = play(two_waits())
    seen = scene.status.revision
    scene.repair("cancel")
    scene.box.advance(8 * DAY)
    scene.box.start(Go(), "p")
    with pytest.raises(Refused, match=MOVED):
        scene.repair("resolve", seen=seen)


def test_a_run_that_rolled_back_by_itself_is_not_reported_as_cancelled(play):
    scene = play(chain("a"), a=(5, NO))
    seen = {"p": scene.status.revision}
    scene.end()
    report = scene.box.wait(repair_all(scene.box.client, "job", seen, Repair(action="cancel"), seen=seen))
    assert (report.repaired, "already ended" in report.refused["p"]) == ([], True)
