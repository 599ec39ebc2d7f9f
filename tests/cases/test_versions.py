"""Which version a run takes, and what a deploy may change."""

import pytest

from sagabus import Command, DefinitionError, Event, Participant, Refused, Retry, Stuck
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    THRICE,
    Approved,
    Denied,
    Did,
    Go,
    chain,
    job,
    problems,
    redeliver,
    step,
    undoing,
)

DEPLOYED = ["0.0.9", "1.0.0", "12.5.99", "1.4.5", "2.10.1"]


def versioned(version, name="a"):
    saga = job(version)
    saga.wait(Approved)
    step(saga, name)
    saga.result(lambda go: version)
    return saga


def redeploy(scene, *sagas):
    scene.box.deploy(*sagas, scene.desk.participant)


def test_a_new_run_takes_the_highest_version_in_numeric_order(play):
    assert play(*map(versioned, DEPLOYED)).status.version == "12.5.99"


@pytest.mark.parametrize("began", ["1.4.1", "1.4.5", "1.4.99"])
def test_a_run_follows_the_highest_deployed_patch_of_its_line(play, began):
    scene = play(versioned(began))
    redeploy(scene, *map(versioned, [*DEPLOYED, "1.4.2"]))
    scene.signal(Approved())
    assert (scene.end().result, scene.status.version) == ("1.4.5", "1.4.5")


def test_a_run_whose_line_is_not_deployed_waits_visibly(play):
    scene = play(versioned("1.3.99"))
    redeploy(scene, *map(versioned, DEPLOYED))
    scene.signal(Approved())
    assert scene.after(DAY).stuck == "Version 1.3 is not deployed. The run goes on when any 1.3.x is."
    with pytest.raises(Refused, match="not deployed"):
        scene.repair("cancel")
    redeploy(scene, *map(versioned, [*DEPLOYED, "1.3.0"]))
    assert (scene.status.status, scene.end().result) == ("completed", "1.3.0")


def test_a_patch_that_renames_a_step_is_refused_before_any_run_is_touched(play):
    scene = play(versioned("1.0.0"))
    with pytest.raises(DefinitionError, match=r'step "a" is gone; step "b" is new. Release the change as 1\.1\.0'):
        redeploy(scene, versioned("1.0.1", "b"))
    redeploy(scene, versioned("1.0.0"), versioned("1.1.0", "b"))
    scene.signal(Approved())
    assert (scene.end().result, scene.calls) == ("1.0.0", "a")


def test_a_patch_may_change_retries_and_timeouts(play):
    scene = play(chain("a", retry=THRICE), a=ERR)
    patch = job("1.0.1")
    step(patch, "a", retry=Retry.constant(1), timeout=60)
    redeploy(scene, patch)
    assert (scene.end().status, scene.calls) == ("compensated", "a a undo_a")


def test_a_version_declared_twice_and_a_changed_graph_are_reported_together():
    twice, changed = problems(versioned("1.1.0"), versioned("1.1.0"), versioned("2.0.0"), versioned("2.0.1", "b"))
    assert "1.1.0 is declared 2 times" in twice
    assert "2.0.1 has another graph than 2.0.0" in changed


def test_every_problem_with_versions_is_reported_at_once():
    found = "\n".join(problems(versioned("1.1.0"), versioned("1.1.0"), versioned("1.1"), job("2.0.0")))
    assert all(words in found for words in ("declared 2 times", "malformed version", "has no steps"))
    assert "no saga and no participant" in problems()[0]


class Queued(Event, type="desk.queued"): ...


class NewerDo(Command[Did | Denied | Queued], type="desk.do", key="name"):
    name: str


def test_an_answer_that_this_deploy_cannot_read_waits_for_one_that_can(sandbox):
    desk = Participant("desk")

    @desk.handle
    async def do(command: NewerDo) -> Queued:
        return Queued()

    def a() -> NewerDo:
        return NewerDo(name="a")

    box = sandbox(chain("a"), desk)
    run = box.start(Go())
    assert "'desk.queued', which this deploy does not declare" in box.status(run).stuck
    patch = job("1.0.1")
    patch.step(a, compensate=undoing("a"))
    box.deploy(patch, desk)
    assert box.status(run).status == "completed"


@pytest.mark.parametrize("poke", ["duplicate", "cancel"])
def test_a_run_that_has_ended_does_not_need_its_line(play, poke):
    scene = play(chain("ab"), b=NO)
    redeploy(scene, chain("ab", "2.0.0"))
    redeliver(scene.box, "desk.events") if poke == "duplicate" else scene.repair("cancel")
    assert (scene.status.status, scene.box.sent(Stuck)) == ("compensated", [])


def waiting(version):
    saga = chain("a", version)
    saga.wait(Approved, timeout=5, compensate=undoing("approval"))
    return saga


def late_for_a_retired_line(play, act):
    scene = play(waiting("1.0.0"), a=act)
    scene.end()
    redeploy(scene, waiting("2.0.0"))
    scene.signal(Approved())
    assert scene.status.status == "stuck"
    return scene


@pytest.mark.parametrize("act", [OK, NO], ids=["timed out", "never reached"])
def test_a_late_event_of_a_retired_line_waits_to_be_compensated(play, act):
    scene = late_for_a_retired_line(play, act)
    redeploy(scene, waiting("1.0.0"), waiting("2.0.0"))
    assert (scene.status.status, len(scene.times["undo_approval"])) == ("compensated", 1)


def test_a_late_event_of_a_retired_line_is_resolved_into_the_dead_letters(play):
    scene = late_for_a_retired_line(play, OK)
    assert (scene.repair("resolve").status, len(scene.box.dead_letters())) == ("compensated", 1)


def test_a_local_step_in_flight_goes_on_under_a_patch(play):
    def local(version):
        async def work() -> str:
            if version == "1.0.0":
                raise ERR
            return version

        def result(value: str) -> str:
            return value

        saga = job(version)
        saga.local(work)
        saga.result(result)
        return saga

    scene = play(local("1.0.0"))
    redeploy(scene, local("1.0.1"))
    assert scene.end().result == "1.0.1"
