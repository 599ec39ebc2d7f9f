"""A torn transaction leaves an answer that its run cannot account for."""

from tests.cases.kit import ERR, NO, OK, Approved, Did, Do, Undo, chain, reasons, step
from tests.support.tearing import tear


def approving(**options):
    saga = chain("a")
    saga.wait(Approved)
    step(saga, "b", **options)
    return saga


def forget_the_command(scene):
    """The approval sends a command, and the tracker's successor reads a cancel before that approval."""
    with tear(scene.box, "job.state", then_behind_on="job.commands"):
        scene.signal(Approved())
        scene.box.advance(5)
        scene.repair("cancel")
    scene.box.advance(5)


def test_a_forgotten_command_is_undone(play):
    scene = play(approving())
    forget_the_command(scene)
    assert (scene.status.status, scene.calls, scene.standing) == ("compensated", "a b undo_a undo_b", "")
    assert not reasons(scene.box)


def test_a_forgotten_command_that_erred_is_undone(play):
    scene = play(approving(), b=ERR)
    forget_the_command(scene)
    assert (scene.calls, scene.standing) == ("a b undo_a undo_b", "")


def test_a_forgotten_command_that_failed_is_left_alone(play):
    """In the tracker's process the desk would be interrupted too, and its failure uncertain."""
    scene = play(saga := approving())
    scene.box.deploy(saga)
    with tear(scene.box, "job.state", then_behind_on="job.commands"):
        scene.signal(Approved())
        scene.box.advance(5)
        scene.box.sent(Do)[-1]._send(NO, [("ce_outcome", b"failure")])
        scene.repair("cancel")
    scene.box.advance(5)
    assert [each.message for each in scene.box.sent(Do | Undo)] == [Do(name="a"), Do(name="b"), Undo(name="a")]
    assert not reasons(scene.box)


def test_its_compensation_is_given_the_command_and_the_answer(play):
    def undo(command: Do, did: Did | None) -> Undo | None:
        return Undo(name=command.name, note=did.name) if did else None

    scene = play(approving(compensate=undo))
    forget_the_command(scene)
    assert (scene.notes["undo_b"], scene.standing) == ("b", "")


def test_a_forgotten_pivot_becomes_a_dead_letter(play):
    scene = play(approving(pivot=True))
    forget_the_command(scene)
    assert (scene.status.status, scene.standing) == ("compensated", "b")
    [reason] = reasons(scene.box)
    assert "Kafka may have torn a transaction" in reason


def test_an_answer_that_is_only_early_waits_for_its_run_to_catch_up(play):
    scene = play(approving())
    with tear(scene.box, "job.state", then_behind_on="job.commands"):
        scene.signal(Approved())
        scene.box.advance(5)
    assert (scene.end().status, scene.calls, reasons(scene.box)) == ("completed", "a b", [])


def test_a_success_after_a_failure_that_its_participant_forgot_is_undone(play):
    scene = play(approving(), b=[NO, OK])
    with tear(scene.box, "desk.state"):
        scene.signal(Approved())
    assert (scene.after(5).status, scene.desk.calls.count("undo_b"), scene.standing) == ("compensated", 1, "")


def test_a_forgotten_compensation_in_a_run_that_then_completes_becomes_a_dead_letter(play):
    saga = chain("a")
    saga.wait(Approved)
    scene = play(saga)
    with tear(scene.box, "job.state", then_behind_on="job.repairs"):
        scene.repair("cancel")
        scene.box.advance(5)
        scene.signal(Approved())
    assert (scene.after(5).status, scene.standing) == ("completed", "")
    [reason] = reasons(scene.box)
    assert "Kafka may have torn a transaction" in reason
