"""Waiting for signals, and following a choreography."""

from itertools import permutations

import pytest

from sagabus import START, Command, Compensated, Context, Event, Fail, Failure, Participant, Retry, Saga
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    Approved,
    Desk,
    Did,
    Do,
    Go,
    Poked,
    Rejected,
    Undo,
    chain,
    job,
    reasons,
    redeliver,
    step,
)


def approval(**options):
    saga = chain("a")
    saga.wait(Approved, fails_on=Rejected, **options)
    step(saga, "b")
    return saga


def same_ticket(event: Approved | Rejected, did: Did) -> bool:
    return event.ticket == did.name


def revoke(approved: Approved) -> Undo:
    return Undo(name="approval", note=approved.ticket)


@pytest.mark.parametrize("moment", [0, 10], ids=["early", "in time"])
@pytest.mark.parametrize(("event", "calls"), [(Approved, "a use"), (Rejected, "a undo_a")])
def test_a_ticket_is_confirmed_from_outside(play, moment, event, calls):
    def use(did: Did, approved: Approved) -> Do:
        return Do(name="use", note=f"{did.name} {approved.ticket}")

    saga = chain("a")
    saga.wait(Approved, fails_on=Rejected, match=same_ticket)
    saga.step(use)
    scene = play(saga, a=(5, Did(name="T-1")))
    scene.box.advance(moment)
    scene.signal(Approved(ticket="T-2"), Rejected(ticket="T-2"), event(ticket="T-1"))
    outcome = scene.end()
    assert scene.calls == calls
    if event is Approved:
        assert scene.notes["use"] == "T-1 T-1"
    else:
        assert outcome.cause.failure == Rejected(ticket="T-1")


@pytest.mark.parametrize("how", ["signal", "publish"])
def test_an_event_before_its_run_counts_once_it_starts(sandbox, how):
    box = sandbox(approval(), Desk().participant, partitions=2)
    box.wait(box.client.signal("job", "p", Approved()) if how == "signal" else box.client.publish(Approved(), "p"))
    box.crash()
    assert (box.status(box.start(Go(), "p")).status, box.status(box.start(Go(), "q")).status) == (
        "completed",
        "running",
    )


def test_one_event_satisfies_one_wait_and_a_duplicate_none(play):
    saga = job()
    saga.wait(Approved, name="first")
    saga.wait(Approved, name="second")
    scene = play(saga)
    scene.signal(Approved(), Approved(), idempotency_key="k")
    redeliver(scene.box, "job.commands", slice(1, None))
    assert scene.status.steps == ["second"]
    scene.signal(Approved())
    assert scene.status.status == "completed"


def test_match_gives_each_event_to_its_own_wait(play):
    saga = job()
    saga.wait(Approved, name="legal", match=lambda event: event.ticket == "legal")
    saga.wait(Approved, name="money", match=lambda event: event.ticket == "money", after=START)
    scene = play(saga)
    scene.signal(Approved(ticket="money"))
    assert scene.status.steps == ["legal"]


def test_a_wait_takes_any_of_a_union(play):
    saga = job()
    saga.wait(Approved | Poked)
    scene = play(saga)
    scene.signal(Poked())
    assert scene.status.status == "completed"


def test_a_wait_that_times_out_may_take_a_fallback(play):
    saga = job()
    step(saga, "remind", after=saga.wait(Approved, timeout=DAY).failed)
    scene = play(saga)
    assert (scene.end().status, scene.times["remind"]) == ("completed", [DAY])


def test_a_match_that_raises_makes_the_run_stuck_and_loses_nothing(play):
    scene = play(approval(match=lambda event: int(event.ticket)))
    scene.signal(Approved(ticket="x"), Approved(ticket="1"))
    assert "ValueError" in scene.status.stuck
    scene.repair("resolve")
    assert (scene.status.status, len(scene.box.dead_letters())) == ("completed", 1)


def test_an_event_after_the_rollback_has_ended_is_compensated_once(play):
    scene = play(approval(compensate=revoke, timeout=5))
    assert (scene.end().cause.kind, scene.calls) == ("timeout", "a undo_a")
    scene.box.advance(DAY)
    scene.signal(Approved(ticket="late"), Approved(ticket="late"), idempotency_key="k")
    assert (scene.calls, scene.notes["undo_approval"]) == ("a undo_a undo_approval", "late")
    assert (scene.status.status, len(scene.box.sent(Compensated))) == ("compensated", 1)


def test_an_early_event_of_a_wait_that_was_never_reached_is_compensated(play):
    scene = play(approval(compensate=revoke), a=(5, NO))
    scene.signal(Approved())
    assert (scene.end().cause.step, scene.calls) == ("a", "a undo_approval")


def test_a_late_event_of_a_wait_that_took_its_fallback_is_compensated(play):
    saga = job()
    step(saga, "other", after=saga.wait(Approved, timeout=5, compensate=revoke).failed)
    scene = play(saga)
    scene.end()
    scene.signal(Approved())
    assert (scene.status.status, scene.calls) == ("completed", "other undo_approval")


def test_a_late_compensation_that_fails_is_visibly_stuck(play):
    scene = play(approval(compensate=revoke, timeout=5), undo_approval=[NO, OK])
    scene.end()
    scene.signal(Approved())
    assert scene.status.status == "stuck"
    assert scene.after(300).status == "compensated"


def test_events_after_completion_change_nothing(play):
    scene = play(approval(compensate=revoke))
    scene.signal(Approved(), Approved(), Rejected())
    assert (scene.status.status, scene.calls, reasons(scene.box)) == ("completed", "a b", [])


def test_a_wait_does_not_take_the_answer_to_another_sagas_command(sandbox):
    class Watch(Command, type="watch.go"): ...

    watch = Saga("watch", version="1.0.0", start=Watch)
    watch.wait(Did)
    box = sandbox(watch, chain("a"), Desk().participant)
    watching = box.start(Watch(), "p")
    assert (box.result(box.start(Go(), "p")).status, box.status(watching).status) == ("completed", "running")


class Returned(Event, type="shop.returned"): ...


class Received(Event, type="depot.received"): ...


class Credited(Event, type="billing.credited"): ...


class NoCredit(Failure, type="billing.no-credit"): ...


def send_back() -> Undo:
    return Undo(name="parcel")


def revoke_blindly(credited: Credited | None) -> Undo:
    return Undo(name="credit")


def revoke_credit(credited: Credited) -> Undo:
    return Undo(name="credit")


def returns(compensate=revoke_blindly):
    saga = Saga("returns", version="1.0.0", start=Returned)
    saga.wait(Received, compensate=send_back)
    saga.wait(Credited, fails_on=NoCredit, compensate=compensate)
    return saga


def choreography(sandbox, *acts, compensate=revoke_blindly):
    depot, billing, desk, acts = Participant("depot"), Participant("billing", retry=Retry.constant(1)), Desk(), [*acts]
    caused = []

    @depot.on
    async def receive(event: Returned) -> Received:
        return Received()

    @billing.on
    async def credit(event: Received, ctx: Context) -> Credited | NoCredit:
        caused.append(ctx.transaction_id)
        if isinstance(act := acts.pop(0), Exception):
            raise act
        return act

    box = sandbox(returns(compensate), depot, billing, desk.participant)
    run = box.start(Returned(), saga="returns")
    box.advance(5)
    return box, box.status(run), " ".join(desk.calls), caused


@pytest.mark.parametrize(
    ("acts", "ending", "calls"),
    [
        ([Credited()], "completed", ""),
        ([ERR, Credited()], "completed", ""),
        ([NoCredit()], "compensated", "undo_parcel"),
        ([ERR, NoCredit()], "compensated", "undo_credit undo_parcel"),
        ([ERR, ERR], "compensated", "undo_credit undo_parcel"),
    ],
)
def test_a_choreography_is_tracked_and_compensated(sandbox, acts, ending, calls):
    box, status, made, caused = choreography(sandbox, *acts)
    assert (status.status, made) == (ending, calls)
    assert [each.undoes for each in box.sent(Undo) if each.message.name == "credit"] == caused[:1] * ("credit" in calls)


def test_fail_raised_in_a_choreography_rolls_back(sandbox):
    _, status, calls, _ = choreography(sandbox, Fail("no such account"))
    assert (status.status, calls) == ("compensated", "undo_parcel")
    assert "no such account" in status.cause.message


def test_an_error_behind_a_read_only_wait_rolls_back(play):
    checker = Participant("billing", retry=Retry.none())

    @checker.on
    async def check(event: Poked) -> Credited:
        raise ERR

    saga = chain("a")
    saga.wait(Credited, read_only=True)
    scene = play(saga, checker)
    scene.box.publish(Poked(), "p")
    assert (scene.end().cause.kind, scene.calls) == ("error", "a undo_a")


def test_an_error_that_cannot_be_undone_blindly_is_stuck(sandbox):
    box, status, calls, _ = choreography(sandbox, ERR, ERR, compensate=revoke_credit)
    assert (status.status, calls) == ("stuck", "")
    box.publish(Credited(), status.process_id)
    assert box.wait(box.client.status("returns", status.process_id)).status == "completed"


@pytest.mark.parametrize("events", list(permutations([Returned(), Received(), NoCredit()])), ids=repr)
def test_the_order_of_a_choreographys_events_does_not_matter(sandbox, events):
    desk = Desk()
    box = sandbox(returns(), desk.participant)
    for event in events:
        box.publish(event, "p")
    for topic in "shop", "depot", "billing":
        redeliver(box, f"{topic}.events")
    assert (box.result(box.client.run("returns", "p")).cause.failure, desk.calls) == (NoCredit(), ["undo_parcel"])


def test_a_wait_takes_a_further_event_of_an_earlier_command(sandbox):
    desk = Participant("desk")

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        ctx.emit(Approved(ticket="a"))
        return Did(name="a")

    box = sandbox(approval(match=same_ticket), desk)
    assert box.result(box.start(Go())).status == "completed"


def test_each_of_two_events_for_one_wait_is_compensated(play):
    scene = play(approval(compensate=revoke), b=(5, NO))
    scene.signal(Approved(ticket="1"), Approved(ticket="2"))
    scene.end()
    assert sorted(each.message.note for each in scene.box.sent(Undo)) == ["", "1", "2"]


def test_a_late_event_that_does_not_match_is_not_compensated(play):
    scene = play(approval(compensate=revoke, match=same_ticket, timeout=5))
    scene.end()
    scene.signal(Approved(ticket="another's"))
    assert scene.calls == "a undo_a"


def test_a_compensation_waits_for_the_earlier_event_that_it_needs(play):
    def undo(credited: Credited, received: Received) -> Undo:
        return Undo(name="credit")

    saga = job()
    saga.wait(Received)
    saga.wait(Credited, compensate=undo)
    scene = play(saga)
    scene.signal(Credited())
    assert "needs Received" in scene.repair("cancel").stuck
    scene.signal(Received())
    assert (scene.status.status, scene.calls) == ("compensated", "undo_credit")
