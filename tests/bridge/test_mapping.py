import asyncio
from datetime import timedelta

import pytest

from sagabus import App, BadInput, Command, DefinitionError, Event, Failure, Refused, Saga, Settings
from sagabus.bridge import Bridge, Mapped, Record
from sagabus.log.base import TopicSpec
from sagabus.log.memory import MemoryLog
from sagabus.log.reading import read_all
from sagabus.testing import Sandbox
from sagabus.worker.store import MemoryStores


class Booked(Event, type="old.booked"):
    seat: str


class Full(Failure, type="old.full"): ...


class Book(Command[Booked | Full], type="old.book"):
    guest: str


class Unbook(Command, type="old.unbook"):
    guest: str


class Visit(Command, type="visit.start"):
    guest: str


def book(visit: Visit) -> Book:
    return Book(guest=visit.guest)


def unbook(visit: Visit) -> Unbook:
    return Unbook(guest=visit.guest)


def seat(booked: Booked) -> str:
    return booked.seat


visits = Saga("visit", version="1.0.0", start=Visit)
visits.step(book, compensate=unbook)
visits.result(seat)


def bridge(from_start=False):
    made = Bridge("old")

    @made.sink("requests", reference="guest")
    def request(command: Book | Unbook) -> Record:
        if command.guest == "text":
            return Record("not bytes")
        return Record(f"{type(command).__name__} {command.guest}".encode() * (10**6 if command.guest == "big" else 1))

    @made.source("results", from_start=from_start)
    def result(record: Record) -> list[Mapped[Booked | Full | Visit]]:
        def mapped(guest, what, copy_of=None):
            message = {"full": Full(), "arrives": Visit(guest=guest), "undeclared": Unbook(guest="")}.get(what)
            return Mapped(message or Booked(seat=what), guest, copy_of)

        return [mapped(*part.split(" ")) for part in record.value.decode().split(",")]

    return made


@pytest.fixture
def box():
    with Sandbox(partitions=3) as box:
        config = {"max.message.bytes": "1000000", "cleanup.policy": "delete"}
        box.wait(MemoryLog(box.cluster).create([TopicSpec("requests", 1, config), TopicSpec("results", 7, config)]))
        reply(box, "history arrives")
        yield box


@pytest.fixture
def running(box):
    box.deploy(visits, bridge())
    return box


def reply(box, text):
    box.write("results", text.encode(), text.encode(), [])
    box.advance()


def requests(box):
    return [record.value.decode() for record in box.wait(read_all(MemoryLog(box.cluster), [("requests", 0)]))]


def started(box):
    return [run.process_id for run in box.wait(box.client.page("visit")).runs]


def test_a_reply_with_none_of_our_ids_answers_its_command(running):
    runs = {f"g{n}": running.start(Visit(guest=f"g{n}")) for n in range(8)}
    for guest in reversed(runs):
        reply(running, f"{guest} {'full' if guest == 'g3' else guest.upper()}")
    assert [running.result(run).result for run in runs.values()] == ["G0", "G1", "G2", None, "G4", "G5", "G6", "G7"]
    assert running.result(runs["g3"]).cause.failure == Full()


def test_a_command_that_is_sent_again_is_written_once(running):
    run = running.start(Visit(guest="ann"))
    running.crash()
    running.advance(timedelta(hours=1))
    assert len(running.sent(Book)) > 1 and requests(running) == ["Book ann"]
    reply(running, "ann 1A")
    assert running.result(run).result == "1A"


def test_a_repeated_call_gets_the_recorded_answer(running):
    call = lambda: running.client.call(Book(guest="ann"), idempotency_key="k")  # noqa: E731

    async def begin():
        return asyncio.ensure_future(call())

    first = running.wait(begin())
    running.advance()
    reply(running, "ann 1A")
    assert running.wait(first) == running.wait(call()) == Booked(seat="1A")
    assert requests(running) == ["Book ann"]


def test_replies_answer_the_oldest_command_and_a_copy_answers_none(running):
    runs = [running.start(Visit(guest="ann")) for _ in range(2)]
    for text in "ann 1A first", "ann 1A first", "ann 2B second":
        reply(running, text)
    assert [running.result(run).result for run in runs] == ["1A", "2B"]


def test_a_command_without_answers_is_done_once_written(running):
    run = running.start(Visit(guest="ann"))
    reply(running, "ann 1A")
    assert running.wait(running.client.call(Unbook(guest="ann"))) is None
    assert requests(running) == ["Book ann", "Unbook ann"] and running.result(run).status == "completed"


def test_a_command_that_comes_after_its_compensation_is_not_written(running):
    for name, headers in (b"unbook", [("ce_undoes", b"saga:t")]), (b"book", [("ce_transactionid", b"saga:t")]):
        running.write("sagabus.old.commands", b"p", b'{"guest": "ann"}', [("ce_type", b"old." + name), *headers])
    running.advance()
    assert requests(running) == ["Unbook ann"]


def test_a_reply_that_nobody_asked_for_is_an_ordinary_event(running):
    reply(running, "bob 9C")
    assert [each.message for each in running.sent(Booked)] == [Booked(seat="9C")]


def test_history_is_passed_over_but_not_what_comes_while_the_bridge_is_down(running):
    running.deploy()
    reply(running, "later arrives")
    running.deploy(visits, bridge())
    assert started(running) == ["later"]


def test_history_can_be_asked_for(box):
    box.deploy(visits, bridge(from_start=True))
    assert started(box) == ["history"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ann arrives,oops", "result raised TypeError"),
        ("ann arrives, arrives", "not empty"),
        ("a undeclared", "declare"),
    ],
)
def test_a_record_that_cannot_be_mapped_is_dead_lettered_whole(running, text, reason):
    reply(running, text)
    reply(running, "next arrives")
    (letter,) = running.dead_letters()
    assert letter.value == text.encode() and reason in letter.text("sagabus_reason")
    assert started(running) == ["next"]


@pytest.mark.parametrize(("guest", "reason"), [("text", "bytes or None"), ("big", "max.message.bytes")])
def test_a_command_that_cannot_be_written_is_an_error(running, guest, reason):
    with pytest.raises(BadInput, match=reason):
        running.wait(running.client.call(Book(guest=guest)))
    run = running.start(Visit(guest=guest))
    running.advance(timedelta(hours=1))
    assert reason in running.status(run).cause.message and not requests(running)


def test_a_record_without_a_key_is_refused_before_a_compacted_topic_can_fail_its_batch():
    with Sandbox() as box:
        topics = [TopicSpec("requests", 1, {"cleanup.policy": "compact"}), TopicSpec("results", 1, {})]
        box.wait(MemoryLog(box.cluster).create(topics))
        box.deploy(bridge())
        with pytest.raises(BadInput, match="requests is compacted"):
            box.wait(box.client.call(Book(guest="ann")))


def test_a_topic_that_does_not_exist_is_refused():
    with Sandbox() as box, pytest.raises(Refused, match="requests, results does not exist"):
        settings = Settings.model_construct(partitions=1)
        box.wait(App(bridge(), settings=settings, log=MemoryLog(box.cluster), stores=MemoryStores()).run())


def test_a_sandbox_makes_the_topics_of_a_bridge():
    with Sandbox(visits, bridge(), partitions=3) as box:
        box.write("results", None, "ann arrives")
        assert box.read("requests") == [Record(b"Book ann")]
        with pytest.raises(BadInput, match="no topic 'request'"):
            box.read("request")


def test_declarations_that_cannot_work_are_refused(box):
    def unannotated(record): ...

    def of_another(command: Visit): ...

    def request(command: Book): ...

    made = Bridge("old")
    for declare, function, said in [
        (made.source("results"), unannotated, "must declare"),
        (made.sink("requests"), of_another, "Begin that type"),
        (made.sink("requests", reference="nobody"), request, "not a field"),
        (made.sink("a b"), request, "names the topic"),
    ]:
        with pytest.raises(DefinitionError, match=said):
            declare(function)
    made.sink("requests")(request)
    with pytest.raises(DefinitionError, match="no source returns an answer"):
        box.deploy(made)
