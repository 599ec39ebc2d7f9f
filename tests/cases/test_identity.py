"""One run per ProcessId, unique TransactionIds, and duplicates that change nothing."""

from uuid import UUID, uuid4

import pytest
from pydantic import Field

from sagabus import App, Client, Command, Conflict, Saga, Settings, Started
from sagabus.log.memory import MemoryCluster, MemoryLog
from sagabus.worker.store import MemoryStores
from tests.cases.kit import (
    ERR,
    HOUR,
    NO,
    OK,
    THRICE,
    Desk,
    Did,
    Do,
    Go,
    Undo,
    chain,
    reasons,
    redeliver,
    step,
)


@pytest.mark.parametrize("later", [0, 60], ids=["racing", "after the end"])
def test_two_starts_with_one_id_are_one_run_with_one_outcome(play, later):
    scene = play(chain("ab"), a=(5, OK), b=NO)
    scene.box.advance(later)
    second = scene.box.start(Go(), "p")
    assert scene.box.result(second) == scene.end()
    assert (scene.calls, len(scene.box.sent(Started))) == ("a b undo_a", 1)


def test_a_second_start_with_other_input_is_a_visible_conflict(play):
    scene = play(chain("a"))
    with pytest.raises(Conflict, match="began with other input"):
        scene.box.result(scene.box.start(Go(number=1), "p"))
    assert (scene.calls, len(scene.box.dead_letters())) == ("a", 1)


def test_spacing_and_unknown_fields_make_no_conflict(play):
    scene = play(chain("a"))
    scene.box.write("sagabus.job.commands", b"p", b'{ "new": 1, "number": 0 }', [("ce_type", b"job.go")])
    assert (scene.calls, reasons(scene.box)) == ("a", [])


def test_every_step_sees_the_same_drawn_default(sandbox):
    class Draw(Command, type="draw.go"):
        id: UUID = Field(default_factory=uuid4)

    def tell(start: Draw) -> Do:
        return Do(name="tell", note=str(start.id))

    saga = Saga("draw", version="1.0.0", start=Draw)
    saga.step(tell)
    saga.step(tell, name="again")
    box = sandbox(saga)
    for _ in range(2):
        box.write("sagabus.draw.commands", b"p", b"{}", [("ce_type", b"draw.go")])
    first = box.expect(Do)
    box.crash()
    first.answer(Did())
    assert (box.expect(Do).message.note, reasons(box)) == (first.message.note, [])


def test_two_sagas_share_a_process_id_and_no_transaction(play):
    class Twin(Command, type="twin.go"): ...

    twin = Saga("twin", version="1.0.0", start=Twin)
    step(twin, "a")
    step(twin, "b")
    scene = play(chain("ab"), twin, b=[NO, OK])
    assert (scene.end().status, scene.box.result(scene.box.start(Twin(), "p")).status) == ("compensated", "completed")
    assert len({each.transaction_id for each in scene.box.sent(Do | Undo)}) == 5


def test_delivering_everything_again_changes_nothing(play):
    scene = play(chain("abc", retry=THRICE), a=[ERR, OK], c=NO, undo_a=(20, OK))
    for _ in range(4):
        for topic in "job.commands", "desk.commands", "desk.events":
            redeliver(scene.box, topic)
        scene.box.advance(10)
    assert (scene.end().status, scene.calls, reasons(scene.box)) == ("compensated", "a a b c undo_b undo_a", [])


def test_an_answer_to_an_expired_run_does_not_answer_the_next_of_that_id(sandbox):
    box = sandbox(chain("a", retention=60))
    box.start(Go(), "p")
    old = box.expect(Do)
    old.answer(Did())
    box.advance(HOUR)
    run = box.start(Go(), "p")
    old.answer(Did())
    assert box.status(run).status == "running"


def test_a_signal_cannot_answer_a_command(sandbox):
    saga = chain("a")
    saga.wait(Did)
    box = sandbox(saga)
    run = box.start(Go(), "p")
    headers = [("ce_type", b"desk.did"), ("ce_transactionid", box.expect(Do).transaction_id.encode())]
    box.write("sagabus.job.commands", b"p", b"{}", headers)
    assert box.status(run).steps == ["a"]


def test_answers_that_waited_through_a_restart_finish_every_run(sandbox):
    saga, desk = chain("ab"), Desk(a=(1, OK))
    box = sandbox(saga, desk.participant, partitions=4)
    runs = box.wait(box.client.start_many([Go()] * 20))
    box.deploy(desk.participant)
    box.advance(25)
    box.deploy(saga, desk.participant)
    assert {box.status(run).status for run in runs} == {"completed"}


async def test_transaction_ids_differ_between_namespaces():
    cluster, desk = MemoryCluster(), Desk()
    for namespace in "one", "two":
        settings = Settings(namespace=namespace, partitions=1)
        app = App(chain("a"), desk.participant, settings=settings, log=MemoryLog(cluster), stores=MemoryStores())
        async with app, Client(settings, log=MemoryLog(cluster)) as bus:
            await (await bus.start(Go(), "p")).result(60)
    assert len(set(desk.ids["a"])) == 2
