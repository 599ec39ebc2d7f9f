"""An effect is undone once: also if its answer was late, its record has expired, or two sagas follow it."""

import asyncio

import pytest
from pydantic import BaseModel

from sagabus import Compensated, Context, Participant, Retry, Saga
from sagabus.wire.builtin import Done, Errored
from tests.cases.kit import DAY, Approved, Did, Do, Go, Poked, Undo, doing, job, records, step, undoing


class Tally(BaseModel):
    count: int = 0


def counting(seconds=0, **options):
    desk = Participant("desk", state=Tally, retention=DAY, **options)

    @desk.handle(atomic=True)
    async def do(command: Do, ctx: Context) -> Did:
        await asyncio.sleep(seconds)
        ctx.state.count += 1
        return Did(name=command.name)

    @desk.handle(atomic=True)
    async def undo(command: Undo, did: Did, ctx: Context) -> None:
        ctx.state.count -= 1

    return desk


def count(box, key="a"):
    return box.wait(box.client.state("desk", key, Tally)).count


def broken_until_mended():
    mended = []

    def undo() -> Undo:
        return Undo(name=mended[0])

    return undo, mended


def test_a_late_answer_reaches_a_compensation_that_is_held_up_past_the_retention(sandbox):
    saga, (undo, mended) = job(), broken_until_mended()
    step(saga, "a", timeout=10, compensate=undo)
    box = sandbox(saga, counting(seconds=11))
    run = box.start(Go())
    box.advance(3 * DAY)
    assert (box.status(run).status, count(box)) == ("stuck", 1)
    mended.append("a")
    box.advance(600)
    assert (box.status(run).status, count(box)) == ("compensated", 0)


def test_a_record_that_has_expired_does_not_pass_for_never_ran(sandbox):
    saga, desk = job(), counting(seconds=11)
    step(saga, "a", timeout=10, compensation_retry=Retry.none())
    box = sandbox(saga, desk)
    run = box.start(Go())
    box.deploy(desk)  # the handler finishes as the process stops, and the tracker stays away
    box.advance(3 * DAY)
    assert count(box) == 1
    headers = {"type": "desk.undo", "transactionid": "saga:job:undo", "processid": run.process_id}
    sent = box.sent(Do)[0]
    headers |= {"undoes": sent.transaction_id, "undoessent": str(int(1000 * (box.EPOCH + sent.at)))}
    box.write("sagabus.desk.commands", b"a", b'{"name": "a"}', [(f"ce_{n}", v.encode()) for n, v in headers.items()])
    box.advance()
    assert "nobody knows whether that happened" in box.sent(Errored)[0].message.message
    assert (box.sent(Done), count(box)) == ([], 1)


def test_a_command_that_may_have_run_long_ago_leaves_its_run_stuck(sandbox):
    saga = job()
    step(saga, "a", timeout=10)
    box = sandbox(saga)
    run = box.start(Go())
    box.advance(3 * DAY)
    box.deploy(saga, counting())
    box.advance(3600)
    assert box.status(run).status == "stuck"


def test_a_command_that_a_person_resolved_as_failed_may_have_run_long_ago_too(sandbox):
    saga = job()
    step(saga, "a")
    box = sandbox(saga)
    run = box.start(Go())
    box.advance(3 * DAY)
    box.wait(run.resolve("failed"))
    *_, (_, _, headers) = records(box, "desk.commands")
    assert dict(headers)["ce_undoessent"] == b"%d" % (1000 * box.EPOCH)


def test_a_command_that_never_ran_needs_no_undoing(sandbox):
    saga = job()
    step(saga, "a", timeout=10)
    box = sandbox(saga)
    run = box.start(Go())
    box.advance(3600)
    box.deploy(saga, counting())
    assert (box.result(run).status, count(box)) == ("compensated", 0)


def test_a_compensation_that_had_nothing_to_undo_is_asked_again(play):
    def undo(did: Did | None) -> Undo | None:
        return did and Undo(name=did.name)

    saga = job()
    saga.step(doing("a"), compensate=undo, timeout=10)
    scene = play(saga, a=(60, "ok"))
    assert (scene.after(30).status, scene.calls) == ("compensated", "a")
    scene.after(60)
    assert (scene.calls, scene.standing) == ("a undo_a", "")


def following(name, gives_up_after):
    saga = Saga(name, version="1.0.0", start=Poked)
    saga.wait(Did, compensate=undoing("a"))
    saga.wait(Approved, timeout=gives_up_after)
    return saga


def reacting(errors=0):
    desk, ids = Participant("desk", state=Tally, retention=DAY), []

    @desk.on(atomic=True)
    async def do(event: Poked, ctx: Context) -> Did:
        ctx.state.count += 1
        return Did()

    @desk.handle(atomic=True)
    async def undo(command: Undo, did: Did, ctx: Context) -> None:
        ids.append(ctx.transaction_id)
        if len(ids) <= errors:
            raise OSError
        ctx.state.count -= 1

    return desk, ids


@pytest.mark.parametrize("errors", [0, 3])
@pytest.mark.parametrize("later", [0, 30 * DAY])
def test_two_sagas_undo_one_event_once(sandbox, later, errors):
    desk, ids = reacting(errors)
    box = sandbox(following("one", 10), following("two", 10 + later), desk, partitions=2)
    for process_id in "pq":
        box.publish(Poked(), process_id)
    box.advance(5)
    box.crash()
    for process_id in "pq":
        assert box.result(box.client.run("two", process_id)).status == "compensated"
        assert count(box, process_id) == 0
    box.advance(600)
    assert len(box.sent(Compensated)) == 4
    assert (len(ids), len(set(ids))) == (2 + errors, 2)
