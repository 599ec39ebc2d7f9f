"""Sagas of reactions: an event in, commands out."""

from sagabus import Context, Event, Participant
from tests.cases.kit import (
    DAY,
    ERR,
    NO,
    OK,
    THRICE,
    Approved,
    Denied,
    Did,
    Do,
    Go,
    Poked,
    Undo,
    chain,
    doing,
    job,
    redeliver,
)


def poke(event: Poked) -> Do:
    return Do(name=f"n{event.number}")


def unpoke(event: Poked) -> Undo:
    return Undo(name=f"n{event.number}")


def pokes(*numbers):
    return [Poked(number=number) for number in numbers]


def test_the_reaction_whose_predicate_holds_runs_each_time(play):
    saga = job(until=Approved)
    saga.on(Poked, doing("odd"), when=lambda event: event.number % 2)
    saga.on(Poked, doing("even"), when=lambda event: not event.number % 2)
    scene = play(saga)
    scene.signal(*pokes(1, 2, 3))
    assert (scene.after(DAY).status, scene.status.overdue) == ("running", False)
    scene.signal(Approved(), Poked())
    assert (scene.status.status, scene.calls) == ("completed", "odd even odd")


def test_two_commands_have_two_transactions_and_one_process(play):
    def both(go: Go) -> list[Do]:
        return [Do(name="x"), Do(name="y")]

    saga = job(until=Approved)
    saga.on(Go, both)
    x, y = play(saga).box.sent(Do)
    assert (x.process_id, y.process_id) == ("p", "p")
    assert x.transaction_id != y.transaction_id


class Progress(Event, type="desk.progress"):
    percent: int


def test_three_events_of_one_command_are_each_delivered_once(sandbox):
    desk, seen = Participant("desk"), []

    @desk.handle
    async def do(command: Do, ctx: Context) -> Did:
        ctx.emit(Progress(percent=10))
        ctx.emit(Progress(percent=90))
        return Did()

    def note(event: Progress | Did) -> None:
        seen.append(event)

    saga = job(until=Approved)
    saga.on(Go, doing("a"))
    saga.on(Progress | Did, note)
    box = sandbox(saga, desk)
    run = box.start(Go())
    redeliver(box, "desk.events")
    assert seen == [Progress(percent=10), Progress(percent=90), Did()]
    assert {each.transaction_id for each in box.sent(Progress | Did)} == {box.sent(Do)[0].transaction_id}
    status = box.status(run)
    assert status.version == "1.0.0"
    assert [(each.kind, each.step, each.type) for each in status.timeline if each.type.startswith("desk.")] == [
        ("began", "a", "desk.do"),
        ("event", "a", "desk.progress"),
        ("event", "a", "desk.progress"),
        ("succeeded", "a", "desk.did"),
    ]


def test_an_answer_can_end_the_run(play):
    saga = job(until=Did)
    saga.on(Go, doing("a"))
    assert play(saga).status.status == "completed"


def test_the_run_ends_only_when_no_transaction_is_open(play):
    saga = job(until=Approved)
    saga.on(Poked, poke)
    scene = play(saga, n1=(9, OK))
    scene.signal(Poked(number=1), Approved())
    assert (scene.end().status, scene.box.now) == ("completed", 9)


def test_reactions_are_undone_latest_first_and_before_the_steps(play):
    saga = chain("a", until=Approved)
    saga.on(Poked, poke, compensate=unpoke)
    scene = play(saga, n3=NO)
    scene.signal(*pokes(1, 2, 3, 4))
    assert (scene.end().cause.step, scene.calls) == ("poke", "a n1 n2 n3 undo_n2 undo_n1 undo_a")


def test_a_failure_that_another_reaction_takes_up_does_not_roll_back(play):
    saga = job(until=Did)
    saga.on(Go, doing("first"))
    saga.on(Denied, doing("second"))
    scene = play(saga, first=NO)
    assert (scene.end().status, scene.calls) == ("completed", "first second")


def test_a_reaction_has_retries_and_a_timeout(play):
    saga = job(until=Approved)
    saga.on(Poked, poke, compensate=unpoke, retry=THRICE, timeout=lambda event: event.number)
    scene = play(saga, n5=[ERR, (30, OK)])
    scene.signal(Poked(number=5))
    assert (scene.end().cause.message, scene.calls) == ("No outcome within 5 s.", "n5 n5 undo_n5")


def test_a_reaction_beside_steps_ends_with_them(play):
    saga = job()
    saga.sleep(10)
    saga.on(Poked, poke)
    scene = play(saga)
    scene.signal(Poked(number=1))
    scene.end()
    scene.signal(Poked(number=2))
    assert scene.calls == "n1"


def test_a_reaction_that_loops_is_stuck_at_the_limit(play):
    def many(event: Go | Did) -> list[Do]:
        return [Do(name="again")] * 4000

    saga = job(until=Approved)
    saga.on(Go | Did, many, read_only=True)
    scene = play(saga)
    assert "10,000 commands, the limit" in scene.status.stuck
    assert len(scene.desk.calls) <= 10_000
    scene.repair("cancel")
    assert scene.end().status == "compensated"
