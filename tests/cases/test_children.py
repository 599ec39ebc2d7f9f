"""A command that starts a saga makes a child run."""

import pytest

from sagabus import Command, Compensated, Event, Retry, RunInfo, Saga
from tests.cases.kit import (
    HOUR,
    NO,
    OK,
    Approved,
    Denied,
    Go,
    chain,
    job,
    records,
    step,
    undoing,
)


class Built(Event, type="part.built"):
    by: str


class Build(Command[Built | Denied], type="part.build"): ...


def build() -> Build:
    return Build()


def built(run: RunInfo) -> Built:
    return Built(by=run.process_id)


def part(pivot=False, wait=False, **options):
    saga = Saga("part", version="1.0.0", start=Build, **options)
    step(saga, "x")
    step(saga, "y", pivot=pivot)
    if wait:
        saga.wait(Approved)
    saga.result(built)
    return saga


def parent(**options):
    saga = chain("a")
    saga.step(build, **options)
    step(saga, "b")
    return saga


def test_a_childs_result_answers_its_parent_and_its_id_is_the_transaction(play):
    def result(built: Built) -> str:
        return built.by

    saga = parent()
    saga.result(result)
    scene = play(saga, part(), partitions=3)
    assert (scene.end().result, scene.calls) == (scene.box.sent(Build)[0].transaction_id, "a x y b")


def test_a_child_that_rolls_back_fails_its_step_with_its_own_cause(play):
    scene = play(parent(), part(), y=Denied(reason="no steel"))
    cause = scene.end().cause
    assert (cause.step, cause.failure, scene.calls) == ("build", Denied(reason="no steel"), "a x y undo_x undo_a")


def test_a_completed_child_is_undone_even_after_its_retention(play):
    scene = play(parent(), part(retention=60), b=(HOUR, NO))
    assert (scene.end().status, scene.calls) == ("compensated", "a x y b undo_y undo_x undo_a")


def test_a_step_with_its_own_compensation_uses_that_for_a_completed_child(play):
    scene = play(parent(compensate=undoing("part")), part(), b=NO)
    assert (scene.end().status, scene.calls) == ("compensated", "a x y b undo_part undo_a")


@pytest.mark.parametrize("how", ["cancelled", "timeout"])
def test_cancel_and_timeout_pass_down(play, how):
    scene = play(parent(timeout=60), part(wait=True))
    if how == "cancelled":
        scene.repair("cancel")
    assert (scene.end().cause.kind, scene.calls) == (how, "a x y undo_y undo_x undo_a")
    assert [each.message.saga for each in scene.box.sent(Compensated)] == ["part", "job"]


def test_a_child_past_its_pivot_leaves_its_parent_stuck(play):
    scene = play(parent(), part(pivot=True), b=NO)
    assert "past its pivot" in scene.after(1).stuck
    scene.repair("resolve")
    assert (scene.end().status, scene.calls) == ("compensated", "a x y b undo_a")


def test_a_partial_child_is_undone_by_its_parent(play):
    scene = play(parent(), part(on_failure="compensate-failed"), y=NO)
    assert (scene.end().status, scene.standing) == ("compensated", "")


def test_a_slow_child_runs_once_and_takes_signals_by_its_own_id(play):
    scene = play(parent(), part(wait=True))
    [pending] = scene.after(HOUR).pending
    scene.box.signal(scene.box.client.run("part", pending.transaction_id), Approved())
    assert (scene.end().status, scene.calls) == ("completed", "a x y b")


def test_a_child_expires_once_its_parent_has_ended(play):
    scene = play(parent(), part(retention=60))
    scene.box.advance(HOUR)
    assert sum(scene.box.wait(scene.box.client.counts("part")).values()) == 0


def test_a_fan_out_of_children(play):
    def three() -> list[Build]:
        return [Build()] * 3

    saga = job()
    saga.step(three)
    scene = play(saga, part(), y=[OK, OK, NO], partitions=2)
    assert (scene.end().status, scene.standing, len(scene.times["undo_x"])) == ("compensated", "", 3)


def test_a_saga_that_starts_itself_for_ever_fails_at_the_depth_limit(play):
    def deeper(go: Go) -> Go:
        return Go(number=go.number + 1)

    saga = chain("a")
    saga.step(deeper)
    scene = play(saga)
    assert "nested more than 32 deep" in scene.end().cause.message
    assert (len(scene.times["a"]), scene.standing) == (33, "")


class Distant(Command, type="distant.go"):
    """It starts a saga that this process does not import."""


def distant() -> Distant:
    return Distant()


def test_child_says_that_a_command_starts_a_saga_elsewhere(sandbox):
    saga = job()
    saga.step(distant, child=True, timeout=5)
    box = sandbox(saga)
    box.start(Go())
    box.advance(5)
    types = [dict(headers)["ce_type"] for *_, headers in records(box, "distant.commands")]
    assert types == [b"distant.go", b"sagabus.cancel"]


def test_a_grandchild_is_undone_in_order(play):
    class Assemble(Command, type="middle.assemble"): ...

    def assemble() -> Assemble:
        return Assemble()

    middle, top = Saga("middle", version="1.0.0", start=Assemble), job()
    step(middle, "m")
    middle.step(build)
    top.step(assemble)
    step(top, "b")
    scene = play(top, middle, part(), b=(HOUR, NO))
    assert (scene.end().status, scene.calls) == ("compensated", "m x y b undo_y undo_x undo_m")


def test_a_parent_waits_for_a_child_whose_compensation_is_stuck(play):
    scene = play(parent(), part(), b=NO, undo_y=[NO, OK])
    assert (scene.after(299).overdue, scene.calls) == (True, "a x y b undo_y")
    assert (scene.end().status, scene.standing) == ("compensated", "")


def test_a_child_that_was_cancelled_before_it_started_leaves_nothing(play):
    saga = parent(timeout=5)
    scene = play(saga)
    scene.box.advance(100)
    scene.box.deploy(saga, part(), scene.desk.participant)
    assert (scene.end().cause.kind, scene.standing) == ("timeout", "")


def test_a_failed_child_can_be_retried_as_a_new_run(play):
    scene = play(parent(retry=Retry.constant(1, on=[Denied])), part(), y=[NO, OK])
    assert (scene.end().status, scene.calls) == ("completed", "a x y undo_x x y b")


def test_cancelling_a_child_fails_its_parents_step(play):
    scene = play(parent(), part(wait=True))
    scene.box.wait(scene.box.client.cancel("part", scene.status.pending[0].transaction_id, "wrong part"))
    assert (scene.end().cause.message, scene.standing) == ("Failed: Cancelled: wrong part", "")
