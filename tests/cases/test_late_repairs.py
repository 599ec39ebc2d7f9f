"""Repairs and timers that come after the moment for which they were meant."""

from sagabus import Retry
from sagabus.log.memory.cluster import Transaction
from tests.cases.kit import NO, OK, Denied, Did, Undo, chain, doing, job, step


def declining(delay):
    saga = chain("a", deadline=50)
    step(saga, "pivot", pivot=True, retry=Retry.constant(3, delay, on=[Denied]))
    return saga


def test_the_end_of_a_pause_does_not_send_a_declined_pivot_after_the_deadline(play):
    scene = play(declining(30), pivot=[NO, OK])
    scene.repair("pause")
    scene.after(100)
    scene.repair("retry")
    assert (scene.end().status, scene.calls) == ("compensated", "a pivot undo_a")


def test_a_retry_that_a_lagging_tracker_reaches_after_the_deadline_is_not_sent(play):
    scene = play(declining(30), pivot=[NO, OK])
    # Another writer's open transaction keeps the tracker from reading up to the time of the retry.
    partition, blocking = scene.box.cluster.partitions["sagabus.desk.events", 0], Transaction()
    partition.append((b"other", b"{}", []), 0, 0, blocking)
    scene.box.advance(100)
    blocking.end(commit=False)
    assert (scene.end().status, scene.calls) == ("compensated", "a pivot undo_a")


def test_a_command_that_was_resolved_as_failed_and_succeeds_after_all_is_undone(play):
    def undo_if_done(did: Did | None) -> Undo | None:
        return Undo(name="a") if did else None

    saga = job()
    saga.step(doing("a"), compensate=undo_if_done)
    scene = play(saga, a=(20, OK))
    scene.repair("resolve", "failed")
    assert (scene.after(30).status, scene.calls, scene.standing) == ("compensated", "a undo_a", "")
