"""Success, failure and the unknown, in a saga of ordered steps."""

import pytest

from sagabus import (
    Command,
    Compensated,
    Completed,
    Context,
    Event,
    Failure,
    Participant,
    Retry,
    RunInfo,
    Started,
    Stuck,
)
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    THRICE,
    Approved,
    Denied,
    Desk,
    Did,
    Do,
    Go,
    Scene,
    Undo,
    chain,
    doing,
    job,
    step,
)


def test_every_step_runs_in_order_and_the_result_is_built(play):
    saga = chain("ab")
    saga.result(lambda go: {"twice": 2 * go.number})
    scene = play(saga, start=Go(number=21))
    outcome = scene.end()
    assert (outcome.status, outcome.result, outcome.cause, scene.calls) == ("completed", {"twice": 42}, None, "a b")
    assert [type(each.message) for each in scene.box.sent(Started | Completed | Compensated)] == [Started, Completed]


def test_a_failure_compensates_the_steps_before_it_in_reverse(play):
    scene = play(chain("abc"), c=Denied(reason="sold out"))
    outcome = scene.end()
    assert (outcome.status, scene.calls, scene.standing) == ("compensated", "a b c undo_b undo_a", "")
    assert (outcome.cause.kind, outcome.cause.step) == ("failure", "c")
    assert outcome.cause.failure == Denied(reason="sold out")
    assert [each.message.cause for each in scene.box.sent(Compensated)] == [outcome.cause]


def test_a_compensation_that_returns_none_sends_nothing(play):
    def nothing() -> Undo | None:
        return None

    saga = chain("a")
    step(saga, "b", compensate=nothing)
    step(saga, "c")
    scene = play(saga, c=NO)
    assert (scene.end().status, scene.calls) == ("compensated", "a b c undo_a")


class Granted(Event, type="credit.granted"): ...


class NoCustomer(Failure, type="credit.no-customer"): ...


class OverLimit(Failure, type="credit.over-limit"):
    limit: int


class Reserve(Command[Granted | NoCustomer | OverLimit], type="credit.reserve"): ...


@pytest.mark.parametrize(
    ("answer", "calls"),
    [(Granted(), "create approve"), (NoCustomer(), "create undo_order"), (OverLimit(limit=9), "create undo_order")],
)
def test_a_compensation_only_step_sees_why_a_later_step_failed(sandbox, answer, calls):
    def reject(why: NoCustomer | OverLimit | None, run: RunInfo) -> Undo:
        return Undo(name="order", note=f"{why!r} at {run.cause.step}")

    def reserve_credit() -> Reserve:
        return Reserve()

    saga, desk = job(), Desk()
    saga.step(compensate=reject)
    saga.step(doing("create"))
    saga.step(reserve_credit)
    saga.step(doing("approve"))
    scene = Scene(sandbox(saga, desk.participant), desk, Go())
    scene.box.expect(Reserve).answer(answer)
    outcome = scene.end()
    assert scene.calls == calls
    if isinstance(answer, Failure):
        assert (outcome.cause.failure, scene.notes["undo_order"]) == (answer, f"{answer!r} at reserve_credit")


def test_errors_that_pass_compensate_nothing(play):
    scene = play(chain("abc", retry=THRICE), b=[ERR, ERR, OK])
    assert (scene.end().status, scene.calls) == ("completed", "a b b b c")


def test_spent_retries_compensate_that_step_too_and_keep_the_last_error(play):
    scene = play(chain("abc", retry=THRICE), c=[ERR, ERR, ERR, ValueError("the last")])
    cause = scene.end().cause
    assert (scene.calls, scene.standing) == ("a b c c c c undo_c undo_b undo_a", "")
    assert (cause.kind, cause.step, cause.message) == ("error", "c", "ValueError: the last")


def test_a_compensation_that_errs_is_retried_before_the_next(play):
    scene = play(chain("abc", retry=THRICE), c=NO, undo_b=[ERR, OK])
    assert (scene.end().cause.step, scene.calls) == ("c", "a b c undo_b undo_b undo_a")


@pytest.mark.parametrize(("go_ahead", "meanwhile"), [(False, ""), (True, " undo_a")])
def test_a_compensation_is_never_given_up(play, go_ahead, meanwhile):
    scene = play(chain("abc", retry=THRICE, go_ahead=go_ahead), c=NO, undo_b=[ERR] * 5 + [OK])
    assert (scene.after(60).status, scene.calls) == ("stuck", "a b c" + " undo_b" * 4 + meanwhile)
    assert scene.after(600).status == "compensated"
    assert scene.times["undo_b"] == [0, 1, 2, 3, 303, 603]
    assert (scene.standing, len(scene.times["undo_a"]), scene.end().cause.step) == ("", 1, "c")
    assert [each.message.step for each in scene.box.sent(Stuck)] == ["b"]


def test_a_compensation_that_fails_is_stuck_and_tried_again_as_a_new_transaction(play):
    scene = play(chain("ab"), b=NO, undo_a=[Denied(reason="too late"), OK])
    assert scene.status.stuck == 'The compensation of "a": Denied: too late'
    assert scene.after(300).status == "compensated"
    assert (len(set(scene.ids["undo_a"])), scene.standing) == (2, "")


def test_compensate_on_failure_undoes_the_step_that_failed(play):
    saga = chain("a")
    step(saga, "b", compensate_on_failure=True)
    scene = play(saga, b=NO)
    assert (scene.end().status, scene.calls) == ("compensated", "a b undo_b undo_a")


def test_a_failure_after_an_error_may_hide_an_effect(play):
    scene = play(chain("ab"), b=[ERR, NO])
    assert (scene.end().cause.kind, scene.calls, scene.standing) == ("failure", "a b b undo_b undo_a", "")


def test_a_failure_after_a_crash_may_hide_an_effect(play):
    scene = play(chain("ab"), b=[(10, OK), NO])
    scene.box.advance(5)
    scene.box.crash()
    assert (scene.end().cause.kind, scene.calls) == ("failure", "a b b undo_b undo_a")


def test_a_hidden_effect_is_undone_before_the_failure_is_retried(play):
    scene = play(chain("a", retry=Retry.constant(3, on=[Denied])), a=[ERR, NO, OK])
    assert (scene.end().status, scene.calls, scene.standing) == ("completed", "a a undo_a a", "a")
    first, second, third = scene.ids["a"]
    assert first == second != third


def test_undoing_a_hidden_effect_does_not_renew_the_retries(play):
    scene = play(chain("a", retry=Retry.constant(3, on=[Denied])), a=[ERR, NO, ERR, NO, OK])
    assert (scene.end().status, scene.calls, scene.standing) == ("compensated", "a a undo_a a a undo_a", "")


def test_an_unknown_outcome_of_a_read_only_step_rolls_back(play):
    saga = chain("a")
    step(saga, "b", read_only=True, retry=Retry.none())
    scene = play(saga, b=ERR)
    assert (scene.end().cause.kind, scene.calls) == ("error", "a b undo_a")


@pytest.mark.parametrize("options", [{"compensate": None}, {"pivot": True}], ids=["plain", "pivot"])
@pytest.mark.parametrize(("finally_", "ending"), [(OK, "completed"), (NO, "compensated")])
def test_what_cannot_be_undone_is_asked_again(play, options, finally_, ending):
    saga = chain("a")
    step(saga, "b", retry=THRICE, **options)
    scene = play(saga, b=[ERR] * 4 + [finally_])
    assert scene.after(60).stuck.startswith('Step "b": OSError: down')
    assert scene.calls == "a b b b b"
    assert (scene.after(300).status, len(set(scene.ids["b"]))) == (ending, 1)


def test_a_compensation_is_given_its_command_and_the_answer_if_there_is_one(play):
    def undo(command: Do, did: Did | None) -> Undo:
        return Undo(name=command.name, note=did.name if did else "unknown")

    saga = job(retry=Retry.none())
    step(saga, "a", compensate=undo)
    step(saga, "b", compensate=undo)
    scene = play(saga, b=ERR)
    scene.end()
    assert (scene.notes["undo_a"], scene.notes["undo_b"]) == ("a", "unknown")


def test_a_compensation_handler_is_given_the_answer_even_after_its_record_expired(sandbox):
    desk, seen = Participant("desk", retention=60), []

    @desk.handle
    async def do(command: Do) -> Did:
        return Did(name=command.name)

    @desk.handle
    async def undo(command: Undo, did: Did | None, ctx: Context) -> None:
        seen.append((did, ctx.original.transaction_id))

    saga = chain("a")
    saga.wait(Approved, timeout=DAY)
    box = sandbox(saga, desk)
    box.result(box.start(Go()))
    assert seen == [(Did(name="a"), box.sent(Do)[0].transaction_id)]


def test_an_observer_sees_each_step_begin_and_end_once_whatever_the_retries(play):
    scene = play(chain("ab", retry=Retry.constant(3, on=[Denied])), a=[ERR, NO, OK], b=NO)
    scene.end()
    seen = [(each.kind, each.step) for each in scene.status.timeline if each.kind in ("began", "succeeded", "failed")]
    assert seen == [("began", "a"), ("succeeded", "a"), ("began", "b"), ("failed", "b")]


def test_a_participant_subscribes_to_the_lifecycle(play):
    audit, seen = Participant("audit"), []

    @audit.on(of="job")
    async def note(event: Started | Stuck | Compensated, ctx: Context) -> None:
        seen.append((type(event), event.version, ctx.process_id))

    play(chain("ab"), audit, b=NO, undo_a=[NO, OK]).box.advance(300)
    assert seen == [(Started, "1.0.0", "p"), (Stuck, "1.0.0", "p"), (Compensated, "1.0.0", "p")]


@pytest.mark.parametrize("moment", [0.5, 1.5, 2.5, 3.5, 4.5])
def test_a_crash_at_any_moment_changes_no_outcome(play, moment):
    slow = (1, OK)
    scene = play(chain("abc"), a=slow, b=slow, c=(1, NO), undo_a=slow, undo_b=slow, partitions=2)
    scene.box.advance(moment)
    scene.box.crash()
    assert (scene.end().cause.step, scene.standing) == ("c", "")
    assert all(len(set(ids)) == 1 for ids in scene.ids.values())
    assert len(scene.box.sent(Started | Compensated)) == 2


def test_a_compensation_in_another_service_is_not_sent_for_an_unknown_outcome(play):
    """It could overtake the command, which goes by another topic."""

    class Apologise(Command, type="mail.apologise"): ...

    def apologise() -> Apologise:
        return Apologise()

    saga = job(retry=THRICE)
    step(saga, "a", compensate=apologise)
    scene = play(saga, a=ERR)
    assert (scene.after(60).status, scene.box.sent(Apologise)) == ("stuck", [])
