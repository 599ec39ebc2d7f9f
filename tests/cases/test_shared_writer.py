"""The services of a process share a writer, and one's trouble with it does not last for the others."""

import asyncio

from sagabus.worker.writers import APART_MS
from tests.cases.kit import Desk, Did, Do, Go, job
from tests.support.tearing import unwritable


def open_writers(box):
    return [id for id, writer in box.cluster.writers.items() if not writer._spent]


def test_a_topic_that_one_service_cannot_write_parts_them_until_it_has_long_worked_again(sandbox):
    async def slow() -> None:
        calls.append(box.now)
        await asyncio.sleep(3)

    saga, calls = job(), []
    saga.local(slow)
    box = sandbox(saga, Desk().participant)
    app, _ = box._serving

    def recheck():
        for worker in app.workers:
            box.wait(worker.recheck())
        box.advance(1)
        return len(open_writers(box))

    assert recheck() == 1
    with unwritable(box, "desk.events"):
        run = box.start(Go())
        box.publish(Do(name="x"))
        assert box.result(run, within=20).status == "completed"
    box.advance(10)
    assert (len(calls) <= 3, len(box.sent(Did)), recheck()) == (True, 1, 2)
    box.advance(APART_MS / 1000)
    assert recheck() == 1


def test_a_service_leaves_a_writer_that_is_fenced_for_another_before_its_next_handler_runs(sandbox):
    saga, desk = job(), Desk()
    saga.sleep(1)
    box = sandbox(saga, desk.participant)

    async def be_dropped():
        (membership,) = box.cluster.groups["sagabus.job"]
        membership._exit()
        membership._enter()

    box.wait(be_dropped())
    box.advance(60)
    box.publish(Do(name="x"))
    assert (desk.calls, len(box.sent(Did))) == (["x"], 1)
