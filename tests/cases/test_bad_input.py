"""Bad input stops nothing else, and good values stay exact."""

from datetime import datetime
from decimal import Decimal

import pytest

from sagabus import BadInput, Command, Event, Participant, Saga, TooLarge
from tests.cases.kit import (
    NO,
    THRICE,
    Approved,
    Desk,
    Did,
    Do,
    Go,
    chain,
    job,
    reasons,
)


@pytest.mark.parametrize(("service", "known"), [("job", b"job.go"), ("desk", b"desk.do")])
@pytest.mark.parametrize(
    ("key", "value", "type_name", "reason"),
    [
        (b"k", b'{"name": \xff', ..., "is not JSON"),
        (b"k", b"[" * 5000, ..., "is not JSON"),
        (b"k", None, ..., "value is null or empty"),
        (None, b'{"name": "a"}', ..., "key is null or empty"),
        (b"\xff", b'{"name": "a"}', ..., "key is not UTF-8"),
        (b"k\n", b'{"name": "a"}', ..., "control character"),
        (b"k" * 513, b'{"name": "a"}', ..., "over the limit of 512"),
        (b"k", b'{"name": 1, "number": "x"}', ..., "is not a valid"),
        (b"k", b"{}", b"job.other", "'job.other'"),
        (b"k", b"{}", None, "no ce_type header"),
        (b"k", b" " * 600_000 + b"{}", ..., "600,002 bytes, over the limit of 524,288"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_a_dead_letter_byte_for_byte(sandbox, service, known, key, value, type_name, reason):
    box = sandbox(chain("a"), Desk().participant)
    box.write(f"sagabus.{service}.commands", key, value, [("ce_type", known if type_name is ... else type_name)])
    [letter] = box.dead_letters()
    assert (letter.topic, letter.key, letter.value) == (f"sagabus.{service}.dead", key, value)
    assert reason in reasons(box)[0]
    assert box.result(box.start(Go())).status == "completed"


def test_an_unreadable_answer_is_a_dead_letter_and_the_run_takes_a_good_one(sandbox):
    box = sandbox(chain("a"))
    run = box.start(Go(), "p")
    headers = [("ce_type", b"desk.did"), ("ce_transactionid", box.expect(Do).transaction_id.encode())]
    box.write("sagabus.desk.events", b"p", b'{"name": 1}', headers)
    assert (box.status(run).status, len(box.dead_letters())) == ("stuck", 1)
    box.write("sagabus.desk.events", b"p", b"{}", headers)
    assert box.status(run).status == "completed"


def test_a_sender_is_told_the_size_and_the_limit(sandbox):
    box = sandbox(Desk().participant)
    with pytest.raises(TooLarge, match="600,021 bytes, over the limit of 524,288"):
        box.publish(Do(name="x" * 600_000))
    with pytest.raises(TooLarge, match="over the limit of 16,384"):
        box.publish(Do(name="a"), headers={"big": "x" * 20_000})


def test_a_command_too_large_to_send_makes_its_run_stuck(play):
    def big() -> Do:
        return Do(name="big", note="x" * 600_000)

    saga = job()
    saga.step(big)
    assert "over the limit of 524,288" in play(saga).status.stuck


def test_an_answer_too_large_to_send_is_an_unknown_outcome(play):
    scene = play(chain("a", retry=THRICE), a=Did(name="x" * 600_000))
    assert "over the limit of 524,288" in scene.end().cause.message
    assert scene.standing == ""


def test_large_answers_add_up_to_more_than_a_record_holds(play):
    large = Did(name="é" * 250_000)
    scene = play(chain("abcde"), a=large, b=large, c=large, d=large, e=(5, NO))
    scene.box.crash()
    assert (scene.end().status, scene.standing, len(scene.entries("succeeded"))) == ("compensated", "", 4)


def test_a_function_that_returns_what_it_does_not_declare_makes_its_run_stuck(play):
    def forgetful() -> Do: ...

    saga = job()
    saga.step(forgetful)
    assert "NoneType, but declares Do" in play(saga).status.stuck


@pytest.mark.parametrize("started", [False, True])
def test_held_events_are_capped_and_the_rest_are_dead_letters(sandbox, started):
    saga = job()
    saga.sleep(60)
    saga.wait(Approved)
    box = sandbox(saga)
    if started:
        box.start(Go(), "p")

    async def flood():
        for _ in range(1001):
            await box.client.signal("job", "p", Approved())

    box.wait(flood())
    [reason] = reasons(box)
    assert "already keeps 1,000 events" in reason
    assert box.result(box.start(Go(), "p")).status == "completed"


class Values(Event):
    big: int
    price: Decimal
    at: datetime
    text: str
    ratio: float = 0


class Echoed(Values, type="mirror.echoed"): ...


class Echo(Command[Echoed], type="mirror.echo"):
    values: Values


class Exact(Command, type="exact.go"):
    values: Values


def test_values_stay_exact_through_wire_and_state(sandbox):
    mirror, saga = Participant("mirror"), Saga("exact", version="1.0.0", start=Exact)

    @mirror.handle
    async def reflect(command: Echo) -> Echoed:
        return Echoed(**dict(command.values))

    def echo(start: Exact) -> Echo:
        return Echo(values=start.values)

    def result(echoed: Echoed) -> Echoed:
        return echoed

    saga.sleep(1)
    saga.step(echo)
    saga.sleep(1)
    saga.result(result)
    box = sandbox(saga, mirror)
    body = r'{"values": {"big": 3544790567247868102, "price": 19.90, "at": "2030-01-02T03:04:05.000006+05:45", '
    body += r'"text": "𝄞\u0000\u2028 é"}}'
    box.write("sagabus.exact.commands", "ключ".encode(), body.encode(), [("ce_type", b"exact.go")])
    for _ in range(2):
        box.crash()
        box.advance(1)
    echoed = box.result(box.client.run("exact", "ключ")).result
    assert (echoed.big, str(echoed.price), echoed.text) == (3544790567247868102, "19.90", "𝄞\0\u2028 é")
    assert echoed.at.isoformat() == "2030-01-02T03:04:05.000006+05:45"


def test_nan_is_refused_even_where_validation_was_skipped(sandbox):
    event = Echoed(big=1, price=1, at=0, text="").model_copy(update={"ratio": float("nan")})
    with pytest.raises(BadInput, match="nan, which JSON cannot carry"):
        sandbox(chain("a")).publish(event)
