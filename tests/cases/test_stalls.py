"""One key, command, answer or waiter that is in trouble holds up no other, and whoever needs to know is told."""

import asyncio
import contextlib
import signal
import sys

import pytest
from pydantic import BaseModel, field_validator

from sagabus import Command, Context, Event, HandlerError, Participant, Retry, Saga
from sagabus.client import dead
from sagabus.engine import ending
from sagabus.participant import backlog
from sagabus.participant.backlog import Backlog
from sagabus.wire import headers as h
from sagabus.wire.marks import Signature
from tests.cases.kit import DAY, HOUR, NO, OK, Denied, Desk, Did, Do, Go, chain, job, reasons, records, step


class Tick(Command, type="clock.tick", key="account"):
    account: str
    number: int = 0
    padding: str = ""


class Seen(BaseModel):
    last: int = -1


def clock(seconds, calls):
    """Its state shows whether every tick of a key came once, and in order."""
    participant = Participant("clock", state=Seen, retry=Retry.none())

    @participant.handle(atomic=True)
    async def tick(command: Tick, ctx: Context) -> None:
        calls.append((command.account, command.number))
        await asyncio.sleep(seconds.get(command.account, 0))
        assert command.number == ctx.state.last + 1
        ctx.state.last = command.number

    return participant


def burst(box, account, numbers, **fields):
    async def send():
        await asyncio.gather(*(box.client.send(Tick(account=account, number=n, **fields)) for n in numbers))

    box.wait(send())


@pytest.fixture
def in_memory(monkeypatch):
    """The most jobs that any partition has held in memory. It may hold 50."""
    most, append = [0], Backlog._append

    def counting(self, job):
        most[0] = max(most[0], self._jobs + 1)
        return append(self, job)

    monkeypatch.setattr(backlog, "MOST_JOBS", 50)
    monkeypatch.setattr(Backlog, "_append", counting)
    return most


@pytest.mark.uncompiled
@pytest.mark.parametrize("trouble", ["none", "crash", "deploy"])
def test_a_slow_hot_key_delays_no_other_and_keeps_its_order_in_bounded_memory(sandbox, in_memory, trouble):
    participant = clock({"big": 10}, calls := [])
    box = sandbox(participant)
    for first in range(0, 600, 60):
        burst(box, "big", range(first, first + 60))
        box.advance(1)
    box.wait(box.client.call(Tick(account="small")), within=1)
    for _ in range(3):
        box.advance(1005)
        {"none": box.advance, "crash": box.crash, "deploy": lambda: box.deploy(participant)}[trouble]()
    burst(box, "big", range(600, 610))
    box.advance(DAY)
    assert (box.wait(box.client.state("clock", "big", Seen)).last, reasons(box)) == (609, [])
    assert len(calls) == 611 + 3 * (trouble == "crash")
    assert in_memory[0] <= 50 + 60
    assert {key[:1] for key, value in dict(each[:2] for each in records(box, "clock.state")).items() if value} == {
        *(b"!", b"a", b"s")
    }


def test_large_messages_of_a_hung_key_delay_no_other(sandbox):
    box = sandbox(clock({"big": 1e9}, []))
    for first in range(0, 100, 10):
        burst(box, "big", range(first, first + 10), padding="x" * 400_000)
    assert box.wait(box.client.call(Tick(account="small")), within=5) is None


@pytest.mark.uncompiled
def test_a_backlog_that_waits_for_busy_handlers_stays_in_kafka(sandbox, in_memory):
    participant = clock(dict.fromkeys("abc", 1000), [])
    participant.concurrency = 2
    box = sandbox(participant)
    for first in range(0, 200, 20):
        for account in "abc":
            burst(box, account, range(first, first + 20))
    box.advance(60)
    assert len({key for key, _, _ in records(box, "clock.state") if key.startswith(b"q")}) <= 50 + 20


def test_a_command_that_is_sent_again_while_it_waits_is_queued_once(play):
    scene = play(chain("a"), a=(DAY, OK))
    assert scene.end().status == "completed"
    assert len(scene.box.sent(Do)) > 20
    assert len({key for key, _, _ in records(scene.box, "desk.state") if key.startswith(b"q")}) == 1
    assert (scene.calls, len(scene.box.sent(Did))) == ("a", 1)


def test_a_handler_that_runs_long_is_named_once_with_its_run_and_counted_while_it_lasts(play, caplog):
    scene = play(chain("a"), a=(100, OK))

    def slow():
        families = scene.box._serving[0].metrics.collect()
        return [(each.labels, each.value) for f in families for each in f.samples if f.name == "sagabus_handlers_slow"]

    scene.after(29)
    assert slow() == []
    scene.after(2)
    assert slow() == [({"participant": "desk", "handler": "do"}, 1)]
    scene.end()
    assert slow() == []
    assert caplog.messages == ["desk.do, for 'p', has been at work for 30 s. Its key waits."]


class Other(Command, type="desk.other"): ...


def test_a_command_with_no_handler_makes_its_run_stuck_until_one_is_deployed(sandbox):
    saga, old, desk = chain("a", retry=Retry.constant(1, on=[Denied])), Participant("desk"), Desk(a=[NO, OK])

    @old.handle
    async def other(command: Other) -> None: ...

    box = sandbox(saga, old)
    run = box.start(Go())
    box.advance(HOUR)
    status = box.status(run)
    assert status.stuck == """Step "a": "desk" has no handler for the type 'desk.do'. Its commands: desk.other."""
    assert ([entry.kind for entry in status.timeline], len(reasons(box))) == (["started", "began", "stuck"], 1)
    box.deploy(saga, desk.participant)
    box.advance(60)
    # Its one retry was not spent meanwhile, and nothing had run that needed undoing.
    assert (box.status(run).status, desk.calls) == ("completed", ["a", "a"])


def test_an_answer_that_cannot_be_read_makes_its_run_stuck_until_a_deploy_can(sandbox):
    class Narrow(Event, type="desk.did"):
        name: int

    class Ask(Command[Narrow], type="desk.do", key="name"):
        name: str

    def a() -> Ask:
        return Ask(name="a")

    before, after, desk = job(), job("1.0.1"), Desk()
    before.step(a)
    step(after, "a", compensate=None)
    box = sandbox(before, desk.participant)
    run = box.start(Go())
    box.advance(DAY)
    assert box.status(run).stuck.startswith('Step "a": Its answer cannot be read. The payload is not a valid Narrow')
    assert len(reasons(box)) == 1
    box.deploy(after, desk.participant)
    assert (box.wait(run.retry()) and box.result(run).status, desk.calls) == ("completed", ["a"])


@pytest.mark.parametrize("error", [SystemExit(2), GeneratorExit(), asyncio.CancelledError(), StopIteration()])
def test_whatever_a_step_function_raises_makes_only_its_run_stuck(sandbox, error):
    def a(go: Go) -> Do:
        if go.number:
            raise error
        return Do(name="a")

    saga = job()
    saga.step(a)
    box = sandbox(saga, Desk().participant)
    assert box.status(box.start(Go(number=1))).stuck.startswith(f'Step "a": a raised {type(error).__name__}')
    assert box.result(box.start(Go())).status == "completed"


def test_a_validator_that_exits_costs_only_its_message(sandbox):
    class Strict(Command, type="job.go"):
        number: int

        @field_validator("number")
        @classmethod
        def known(cls, number):
            return number or sys.exit("no number")

    saga = Saga("job", version="1.0.0", start=Strict)
    saga.sleep(1)
    box = sandbox(saga)
    box.write("sagabus.job.commands", b"p", b'{"number": 0}', [(h.TYPE, b"job.go")])
    assert box.result(box.start(Strict(number=1))).status == "completed"
    assert reasons(box) == ["The payload is not a valid Strict: SystemExit: no number"]


def test_a_huge_partition_in_a_reply_address_is_a_dead_letter(sandbox):
    box = sandbox(chain("a"), Desk().participant)
    box.write("sagabus.job.commands", b"p", b"{}", [(h.TYPE, b"job.go"), (h.REPLY_TO, b"job " + b"9" * 20 + b" k")])
    assert box.result(box.start(Go())).status == "completed"
    assert [reason[:26] for reason in reasons(box)] == ["Header ce_replyto must be "]


@pytest.mark.uncompiled
def test_a_record_that_fails_only_when_its_run_is_written_is_found_among_others(sandbox, monkeypatch):
    await_end = ending.await_end

    def unwritable(turn, to):
        await_end(turn, to._replace(partition=2**70) if turn.run.process_id == "run-13" else to)

    monkeypatch.setattr(ending, "await_end", unwritable)
    box = sandbox(chain("a"), Desk().participant)
    runs = box.wait(box.client.start_many({f"run-{number}": Go() for number in range(40)}))
    box.advance(10)
    assert [box.result(run).status for run in runs if run.process_id != "run-13"] == ["completed"] * 39
    assert [(letter.key, letter.reason[:30]) for letter in box.dead_letters()] == [
        (b"run-13", "sagabus crashed on this record")
    ]


@pytest.mark.parametrize("way", ["at once", "forwarded", "delayed"])
def test_a_dead_letter_and_its_replay_keep_repeated_headers_in_order(sandbox, way):
    participant = Participant("clock", retry=Retry.none())

    @participant.handle
    async def tick(command: Tick) -> None:
        raise OSError

    box = sandbox(participant, partitions=2)
    own = [("hop", b"1"), ("other", None), ("hop", b"2"), ("hop", b"1")]
    delay = [(h.NOT_BEFORE, b"%d" % (box.EPOCH * 1000 + 5000))] * (way == "delayed")
    key = b"a" if way != "forwarded" else b"d"
    box.write("sagabus.clock.commands", key, b'{"account": "a"}', [(h.TYPE, b"clock.tick"), *own, *delay])
    box.advance(10)
    box.wait((index := dead.Index(box.client, "clock")).refresh())
    box.wait(dead.replay(index, list(index.shelf), Signature()))
    letters = [each for partition in box.cluster.partitions.items() for each in dead_records(*partition)]
    assert [[header for header in each.headers if header[0] in ("hop", "other")] for each in letters] == [own] * 2
    assert (h.PROCESS_ID in dict(letters[0].headers)) == (way == "forwarded")


def dead_records(name, partition):
    return partition.committed(0, partition.stable_end()) if name[0].endswith(".dead") else []


@pytest.mark.parametrize("crowd", ["polls", "starts"])
def test_a_waiter_hears_of_the_end_at_once_however_many_others_ask(sandbox, crowd):
    saga = job()
    saga.sleep(3 * HOUR)
    box = sandbox(saga)
    run = box.start(Go(), "p")

    async def ask():
        while True:
            with contextlib.suppress(TimeoutError):
                return await (await box.client.start(Go(), "p") if crowd == "starts" else run_p).result(timeout=5)

    async def wait():
        asking = asyncio.ensure_future(ask())
        ended = await asyncio.gather(run.result(), run_p.result(), asking)
        return [outcome.status for outcome in ended]

    run_p = box.client.run("job", "p")
    assert (box.wait(wait()), round(box.now)) == (["completed"] * 3, 3 * HOUR)


def test_where_ctrl_c_is_handled_a_keyboard_interrupt_is_an_error_like_any_other(sandbox):
    def interrupted() -> Do:
        raise KeyboardInterrupt

    desk = Participant("desk", retry=Retry.constant(0, 1))

    @desk.handle
    async def do(command: Do) -> Did:
        raise KeyboardInterrupt

    saga = Saga("job", version="1.0.0", start=Go)
    saga.step(interrupted)
    box, before = sandbox(saga, desk), signal.signal(signal.SIGINT, lambda *_: None)
    try:
        assert "interrupted raised KeyboardInterrupt" in box.status(box.start(Go())).stuck
        with pytest.raises(HandlerError, match="KeyboardInterrupt"):
            box.wait(box.client.call(Do(name="a")))
    finally:
        signal.signal(signal.SIGINT, before)
