"""A sink whose topic is slow or out of reach, on virtual time."""

import asyncio
from datetime import timedelta

import pytest

from sagabus.errors import HandlerError, Unavailable
from sagabus.log.base import TopicSpec, Unfit
from sagabus.log.memory import MemoryLog
from sagabus.log.memory.log import MemoryWriter
from sagabus.log.reading import read_all
from sagabus.testing import Sandbox
from sagabus.testing.records import committed
from tests.bridge.mailing import Mail, post

LETTERS = "sagabus-letters"


class Road:
    """To the sink's topic. It is "open", "blocked", "broken", or "one way", which loses the acknowledgement."""

    state = "open"

    async def carry(self, write):
        while self.state == "blocked":
            await asyncio.sleep(1)
        if self.state == "broken":
            raise Unavailable("No leader.")
        offsets = await write()
        while self.state == "one way":
            await asyncio.sleep(1)
        return offsets


@pytest.fixture
def road(monkeypatch):
    road, write = Road(), MemoryWriter.write

    async def by_road(self, records):
        is_sinks = any(topic == LETTERS for topic, _ in records)
        if any(value == b"invalid" for _, value, _ in records.get((LETTERS, 0), ())):
            raise Unfit("A record is invalid.", [(LETTERS, 0)])
        return await (road.carry(lambda: write(self, records)) if is_sinks else write(self, records))

    monkeypatch.setattr(MemoryWriter, "write", by_road)
    return road


@pytest.fixture
def box(road):
    with Sandbox() as box:
        box.wait(MemoryLog(box.cluster).create([TopicSpec(LETTERS, 1, {})]))
        box.deploy(post("sagabus"))
        yield box


def command(box, text, id, *headers):
    value = Mail(to="ann", text=text).model_dump_json().encode()
    box.write("sagabus.post.commands", b"p", value, [("ce_type", b"post.mail"), ("ce_transactionid", id), *headers])
    box.advance(2)


def letters(box):
    return [record.value.decode() for record in box.wait(read_all(MemoryLog(box.cluster), [(LETTERS, 0)]))]


def answers(box):
    return [(each.type, each.number("ce_attempt")) for each in committed(box.cluster, "events")]


def test_done_is_said_only_after_the_write_and_to_the_latest_attempt(box, road):
    road.state = "blocked"
    command(box, "hello", b"saga:t")
    command(box, "hello", b"saga:t", ("ce_attempt", b"2"))
    box.crash()
    command(box, "hello", b"saga:t", ("ce_attempt", b"3"))
    assert answers(box) == []
    road.state = "open"
    box.advance(2)
    assert letters(box) == ["hello"] and answers(box) == [("sagabus.done", 3)]


def test_a_compensation_follows_the_command_that_still_waits(box, road):
    road.state = "blocked"
    command(box, "first", b"saga:s")
    command(box, "do", b"saga:t")
    command(box, "undo", b"saga:u", ("ce_undoes", b"saga:t"))
    box.crash()
    road.state = "open"
    box.advance(2)
    assert letters(box) == ["first", "do", "undo"]


def test_a_command_that_expires_while_it_waits_is_not_written(box, road):
    road.state = "blocked"
    command(box, "first", b"saga:s")
    command(box, "late", b"saga:t", ("ce_expires", b"%d" % (box.cluster.now() + 10_000)))
    box.advance(20)
    road.state = "open"
    box.advance(2)
    assert letters(box) == ["first"] and answers(box) == [("sagabus.done", 1), ("sagabus.error", 1)]


@pytest.mark.parametrize(("state", "written"), [("blocked", []), ("one way", ["hello"])])
def test_a_delivery_that_kafka_may_have_forgotten_is_an_unknown_outcome(box, road, state, written):
    road.state = state
    command(box, "hello", b"saga:t")
    box.deploy()
    box.advance(timedelta(hours=13))
    road.state = "open"
    box.deploy(post("sagabus"))
    command(box, "hello", b"saga:t", ("ce_attempt", b"2"))
    command(box, "next", b"saga:u")
    assert letters(box) == [*written, "next"]
    assert answers(box) == [("sagabus.error", 1), ("sagabus.error", 2), ("sagabus.done", 1)]
    (letter,) = box.dead_letters()
    assert f"may or may not be in partition 0 of {LETTERS}" in letter.reason


def test_a_caller_hears_that_the_outcome_is_unknown(box, road):
    def call():
        return box.client.call(Mail(to="ann", text="hello"), "p", idempotency_key="k")

    road.state = "blocked"
    with pytest.raises(TimeoutError):
        box.wait(call(), within=1)
    box.deploy()
    box.advance(timedelta(hours=13))
    box.deploy(post("sagabus"))
    with pytest.raises(HandlerError, match="may or may not"):
        box.wait(call())


def test_a_sink_that_cannot_write_says_so_and_loses_nothing(box, road, caplog):
    road.state = "broken"
    command(box, "hello", b"saga:t")
    assert f"is interrupted. A sink cannot write to {LETTERS}" in caplog.text
    road.state = "open"
    box.advance(5)
    assert letters(box) == ["hello"]


def test_a_record_that_is_refused_for_no_known_reason_is_found_among_its_batch(box, road):
    road.state = "blocked"
    texts = [*"abcdefg", "invalid", *"hijk"]
    for text in texts:
        command(box, text, b"saga:" + text.encode())
    road.state = "open"
    box.advance(2)
    assert letters(box) == [*"abcdefghijk"]
    assert [type for type, _ in answers(box)] == [f"sagabus.{'error' if t == 'invalid' else 'done'}" for t in texts]
    assert [letter.text("ce_transactionid") for letter in box.dead_letters()] == ["saga:invalid"]


def test_a_backlog_stays_in_kafka(box, road):
    road.state = "blocked"
    for wave in range(40):
        box.wait(box.client.send(Mail(to="ann", text=str(wave), padding=900_000)))
        box.advance()
    rows = {each.key for each in committed(box.cluster, "state") if each.key.startswith(b"p")}
    assert len(rows) == 19
    road.state = "open"
    box.advance(2)
    assert letters(box) == list(map(str, range(40)))
