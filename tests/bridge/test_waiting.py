"""Mappings that wait, fail for a while, or hang, on virtual time."""

import asyncio
import functools
from contextvars import ContextVar

import pytest

from sagabus import Command, Event, RetryLater
from sagabus.bridge import Bridge, Mapped, Record
from sagabus.log.memory import MemoryLog
from sagabus.testing import Sandbox
from sagabus.testing.records import committed

tenant = ContextVar("tenant", default="")


class Heard(Event, type="relay.heard"):
    text: str


class Say(Command, type="relay.say"):
    text: str


class Lookup:
    """What both mappings call. For the text `at` it is "up", "down" or "hung"."""

    def __init__(self):
        self.state, self.at, self.calls, self.error = "up", "c", [], ConnectionError("no route")

    async def __call__(self, text):
        self.calls.append(text)
        while self.state == "hung" and text == self.at:
            await asyncio.sleep(1)
        if self.state == "down" and text == self.at:
            raise self.error
        return text if text != "bad" else int(text)


def relay(lookup, dress=lambda function: function):
    async def hear(record: Record) -> Mapped[Heard]:
        return Mapped(Heard(text=await lookup(record.value.decode().strip())), "p")

    async def say(command: Say) -> Record:
        return Record((await lookup(command.text)).encode())

    bridge = Bridge("relay")
    bridge.source("in")(dress(hear))
    bridge.sink("out")(dress(say))
    return bridge


class Source:
    name = "hear"

    def give(self, box, texts):
        for text in texts:
            box.write("in", None, text)

    def got(self, box):
        return [each.message.text for each in box.sent(Heard)]


class Sink:
    name = "say"

    def give(self, box, texts):
        for text in texts:
            box.wait(box.client.send(Say(text=text), "p"))

    def got(self, box):
        return [record.value.decode() for record in box.read("out")]


@pytest.fixture(params=[Source(), Sink()], ids=["source", "sink"])
def side(request):
    return request.param


@pytest.fixture
def lookup():
    return Lookup()


@pytest.fixture
def box(lookup):
    with Sandbox(relay(lookup)) as box:
        yield box


def stalls(box):
    """What the probe says, and the reasons in the metric that has the alert."""
    app, _ = box._serving
    samples = [sample for family in app.metrics.collect() for sample in family.samples]
    return app.troubles(), [each.labels["reason"] for each in samples if each.name == "sagabus_partition_stalled"]


def plainly_decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def run_by_its_decorator(function):
    @functools.wraps(function)
    def wrapper(*args):
        return asyncio.run(function(*args))

    return wrapper


def callable_object(function):
    class Mapping:
        async def __call__(self, given):
            return await function(given)

    Mapping.__call__.__annotations__ = dict(zip(["given", "return"], function.__annotations__.values(), strict=True))
    return Mapping()


def partial_of_an_object(function):
    return functools.partial(callable_object(function))


@pytest.mark.parametrize(
    "dress", [plainly_decorated, run_by_its_decorator, functools.partial, callable_object, partial_of_an_object]
)
def test_an_async_mapping_in_any_dress_is_awaited(side, lookup, dress):
    with Sandbox(relay(lookup, dress)) as box:
        side.give(box, ["a", "bad", "b"])
        assert side.got(box) == ["a", "b"] and lookup.calls == ["a", "bad", "b"]
        assert ["raised ValueError" in each.reason for each in box.dead_letters()] == [True]


def test_a_call_sees_what_its_decorator_set_and_nothing_of_the_call_before(side):
    async def lookup(text):
        seen = tenant.get()
        tenant.set("leaked")
        return seen

    def dress(function):
        @functools.wraps(function)
        def wrapper(given):
            tenant.set(f"{tenant.get()}set")
            return function(given)

        return wrapper

    with Sandbox(relay(lookup, dress)) as box:
        side.give(box, "ab")
        assert side.got(box) == ["set", "set"]


@pytest.mark.parametrize("state", ["down", "hung"])
@pytest.mark.parametrize("meanwhile", ["nothing", "crash", "deploy"])
def test_later_records_wait_and_each_arrives_once_in_order(box, side, lookup, state, meanwhile):
    lookup.state = state
    side.give(box, "abcde")
    box.advance(5)
    if meanwhile != "nothing":
        box.crash() if meanwhile == "crash" else box.deploy(relay(lookup))
    box.advance(3600)
    assert side.got(box) == [*"ab"] and "d" not in lookup.calls
    lookup.state = "up"
    box.advance(60)
    assert side.got(box) == [*"abcde"] and not box.dead_letters()


@pytest.mark.parametrize(("state", "after", "said"), [("down", 10, "no route"), ("hung", 30, "has not returned")])
def test_a_mapping_that_holds_up_its_partition_says_so(box, side, lookup, caplog, state, after, said):
    lookup.state = state
    side.give(box, "abc")
    box.advance(after - 1)
    assert stalls(box) == ([], [])
    box.advance(2)
    (trouble,), reasons = stalls(box)
    assert reasons == ["mapping"] and f"{side.name}, on offset" in trouble and said in trouble and said in caplog.text
    lookup.state = "up"
    box.advance(10)
    assert stalls(box) == ([], [])


@pytest.mark.parametrize(("error", "calls"), [(OSError(), range(70, 80)), (RetryLater(1000), [4])])
def test_tries_are_spaced_out(box, side, lookup, error, calls):
    lookup.state, lookup.error = "down", error
    side.give(box, "c")
    box.advance(3600)
    assert len(lookup.calls) in calls


@pytest.mark.parametrize(("count", "size"), [(20_000, 1), (400, 100_000)])
def test_the_backlog_of_a_source_stays_in_kafka(box, lookup, count, size, monkeypatch):
    made = []
    monkeypatch.setattr(Record, "__post_init__", lambda record: made.append(None))
    lookup.state = "down"
    Source().give(box, "c")
    writer = box.wait(MemoryLog(box.cluster).writer())
    for _ in range(20):
        box.wait(writer.write({("in", 0): [(None, b" " * size, [])] * (count // 20)}))
    box.advance(100)
    assert 1 < len(made) < count / 3
    app, _ = box._serving
    (lag,) = (family.samples[0].value for family in app.metrics.collect() if family.name == "sagabus_input_lag")
    assert lag == count + 1
    lookup.state = "up"
    box.advance(60)
    assert len(committed(box.cluster, "events")) == count + 1


def test_the_backlog_of_a_sink_stays_in_kafka(box, lookup):
    lookup.state = "down"
    Sink().give(box, ["c", *["x" * 500_000] * 50])
    assert len({each.key for each in committed(box.cluster, "state") if each.key.startswith(b"p")}) == 35
    lookup.state = "up"
    box.advance(60)
    assert len(box.read("out")) == 51


def command(box, text, *headers):
    headers = [("ce_type", "relay.say"), ("ce_transactionid", f"saga:{text}"), *headers]
    box.write("sagabus.relay.commands", "p", Say(text=text).model_dump_json(), headers)


def answers(box):
    return [each.type.removeprefix("sagabus.") for each in committed(box.cluster, "events")]


def test_a_command_that_expires_in_an_outage_lets_the_next_go_on(box, lookup):
    lookup.state = "down"
    command(box, "c", ("ce_expires", str(box.cluster.now() + 10_000)))
    command(box, "d")
    box.advance(20)
    assert Sink().got(box) == ["d"] and answers(box) == ["error", "done"] and not box.dead_letters()


def test_a_command_that_is_sent_again_while_it_is_mapped_is_mapped_once(box, lookup):
    lookup.state = "hung"
    command(box, "c")
    command(box, "c")
    lookup.state = "up"
    box.advance(2)
    command(box, "c")
    assert lookup.calls == Sink().got(box) == ["c"]


def test_a_bad_command_is_an_error_at_each_attempt_and_one_dead_letter(box):
    for attempt in "12":
        command(box, "bad", ("ce_attempt", attempt))
    assert answers(box) == ["error", "error"] and len(box.dead_letters()) == 1


def test_a_command_whose_sink_a_deploy_has_removed_is_a_dead_letter(box, lookup):
    lookup.state = "down"
    command(box, "c")
    box.deploy(Bridge("relay"))
    assert answers(box) == ["error"] and "no longer has a sink" in box.dead_letters()[0].reason


def test_a_replayed_dead_letter_of_a_source_is_mapped_again(box):
    Source().give(box, ["bad"])
    (letter,) = box.dead_letters()
    box.write("sagabus.relay.forwarded", None, "mended", {"sagabus_origin": letter.text("sagabus_origin")})
    assert Source().got(box) == ["mended"]
