"""What a run shows of itself, while it is open and after it has ended."""

import pytest

from sagabus import Command, Event, NotFound, Participant, Retry
from tests.cases.kit import DAY, ERR, NO, OK, Approved, Do, Go, Poked, Rejected, chain, doing, job, records, step


def payloads(status):
    return [(entry.kind, entry.step, entry.payload.text) for entry in status.timeline if entry.payload]


def wide(width, note="", **options):
    def each() -> list[Do]:
        return [Do(name=f"item{number}", note=note) for number in range(width)]

    saga = job(**options)
    saga.step(each, read_only=True)
    return saga


def test_a_completed_run_shows_its_start_commands_and_answers(play):
    scene = play(chain("a"), start=Go(number=3))
    assert scene.end().status == "completed"
    scene.box.crash()
    assert payloads(scene.status) == [
        ("started", "", '{"number":3}'),
        ("began", "a", '{"name":"a","note":""}'),
        ("succeeded", "a", '{"name":"a"}'),
    ]


@pytest.mark.parametrize(("width", "note"), [(1, ""), (1, "x" * 9000), (300, "")])
@pytest.mark.parametrize("keep", [True, False])
def test_payloads_are_kept_or_dropped_whatever_the_size_and_go_at_the_end_of_retention(play, width, note, keep):
    scene = play(wide(width, note, keep_payloads=keep, retention=DAY))
    assert scene.end().status == "completed"
    scene.box.crash()

    def stored():
        rows = {key: value for key, value, _ in records(scene.box, "job.state") if key[:1] in b"rp"}
        return b"".join(filter(None, rows.values()))

    answers = [text for kind, _, text in payloads(scene.status) if kind == "succeeded"]
    assert sorted(answers) == sorted(f'{{"name":"item{number}"}}' for number in range(width * keep))
    assert (len(payloads(scene.status)), b"item0" in stored()) == ((1 + 2 * width) * keep, keep)
    scene.box.advance(DAY + 2)
    assert stored() == b""


class Refunded(Event, type="till.refunded"):
    receipt: str


class Refund(Command[Refunded], type="till.refund"):
    pass


@pytest.mark.parametrize("keep", [True, False])
def test_a_compensated_run_shows_the_answer_to_its_compensation(play, keep):
    def refund() -> Refund:
        return Refund()

    till = Participant("till")

    @till.handle
    async def give_back(command: Refund) -> Refunded:
        return Refunded(receipt="r-1")

    saga = job(keep_payloads=keep)
    step(saga, "a", compensate=refund)
    step(saga, "b")
    scene = play(saga, till, b=NO)
    assert scene.end().status == "compensated"
    scene.box.crash()
    assert payloads(scene.status)[-1] == ("undone", "a", '{"receipt":"r-1"}')


def test_a_completed_run_takes_no_event_even_after_its_version_has_gone(play):
    saga = chain("a")
    saga.wait(Approved)
    scene = play(saga)
    scene.signal(Approved())
    newer = chain("a", version="2.0.0")
    newer.wait(Approved)
    scene.box.deploy(newer)
    before = scene.status
    scene.signal(Approved(ticket="again"))
    assert (scene.status, before.status) == (before, "completed")


def test_the_only_item_of_a_fan_out_has_an_index_and_a_plain_step_has_none(play):
    saga = wide(1)
    step(saga, "b")
    scene = play(saga, item0=(5, OK))
    assert [each.fan_out for each in scene.status.pending] == [True]
    scene.end()
    assert [entry.step for entry in scene.status.timeline if entry.fan_out] == ["each", "each"]


def test_a_cancel_at_an_open_pivot_shows_as_pending_until_the_pivot_answers(play):
    saga = chain("a")
    step(saga, "ship", pivot=True)
    scene = play(saga, ship=(5, OK))
    status = scene.repair("cancel", "changed her mind", who="ann")
    assert (status.status, status.pivot) == ("running", "ship")
    assert status.pending_cause.message == "Cancelled by ann: changed her mind"
    assert (scene.end().status, scene.status.pivot, scene.status.pending_cause) == ("completed", "", None)


def test_a_run_is_at_the_reaction_that_has_a_command_open(play):
    saga = job(until=Approved)
    saga.on(Poked, doing("poke"), read_only=True)
    saga.on(Rejected, doing("appeal"), read_only=True)
    scene = play(saga, poke=(5, OK))
    scene.signal(Poked(number=1), Poked(number=2))
    scene.box.crash()
    assert scene.status.steps == ["until", "poke"]
    assert [len(scene.box.wait(scene.box.client.page("job", step=name)).runs) for name in ("poke", "appeal")] == [1, 0]


def test_a_signal_for_a_run_that_never_started_is_mentioned(play):
    saga = chain("a", retention=DAY)
    saga.wait(Approved)
    box = play(saga).box
    run = box.client.run("job", "typo")
    box.signal(run, Approved())
    with pytest.raises(NotFound, match=r"never started.* held until 2027-01-16 08:00 UTC .*: office\.approved\.$"):
        box.status(run)


@pytest.mark.parametrize(
    ("scripts", "reason", "advice"),
    [
        ({"b": NO, "undo_a": ERR}, 'The compensation of "a": OSError: down', "undo the step by hand and resolve it."),
        ({"b": TimeoutError()}, 'Step "b": TimeoutError (Nobody knows', "resolve it as done or failed."),
        ({"c": NO}, 'Step "c": Denied: no', "carry the step out by hand and resolve it as done."),
        ({}, 'Step "broken": broken raised KeyError', "once a fix is deployed."),
    ],
)
def test_a_stuck_run_tells_an_operator_what_to_do(play, scripts, reason, advice):
    def broken() -> Do:
        raise KeyError

    saga = chain("a", retry=Retry.constant(retries=1, delay=1))
    step(saga, "b", pivot=True)
    step(saga, "c", compensate=None)
    saga.step(broken)
    status = play(saga, **scripts).after(10)
    assert (status.stuck[: len(reason)], status.advice[-len(advice) :]) == (reason, advice)


def test_a_stuck_item_of_a_fan_out_is_named(play):
    def each() -> list[Do]:
        return [Do(name="x"), Do(name="y")]

    saga = job(retry=Retry.constant(retries=1, delay=1))
    saga.step(each)
    assert play(saga, y=ERR).after(10).stuck.startswith('Step "each", item 1: OSError: down')


def test_a_run_is_failing_after_three_retries_and_at_once_after_a_person_s(play):
    def listed():
        return len(scene.box.wait(scene.box.client.page("job", failing=True)).runs)

    scene = play(chain("ab", retry=Retry.constant(retries=5, delay=10)), b=NO, undo_a=ERR)
    assert (scene.after(25).failing, listed()) == (False, 0)
    assert (scene.after(10).failing, listed()) == (True, 1)
    assert (scene.after(30).status, scene.status.failing) == ("stuck", False)
    scene.repair("retry")
    assert [scene.after(seconds).failing for seconds in (0, 10)] == [True, True]
