"""The official CloudEvents SDK and sagabus read each other's records, on real Kafka."""

import json
import re
import unicodedata
from collections import defaultdict
from decimal import Decimal

import pytest
from aiokafka import AIOKafkaProducer
from cloudevents.core.bindings.kafka import KafkaMessage, from_binary_event, to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from sagabus import App, BadInput, Client, Command, Context, Event, Failure, Participant, Saga, Settings
from sagabus.wire.routing import check_key
from tests.support import until_async
from tests.support.outside import Outside, header

AWKWARD = "line\nbreak \x7f \x85 \ufdd0 \U0001ffff ☃ 😀"


class Lend(Command, type="loan.lend"):
    note: str
    amount: Decimal = Decimal(1)


class Held(Event, type="vault.held"):
    note: str


class Hold(Command[Held], type="vault.hold"):
    note: str


class Free(Command, type="vault.free"): ...


class Sweep(Command, type="vault.sweep"): ...


class Approved(Event, type="judge.approved"): ...


class Denied(Failure, type="judge.denied"): ...


class Judge(Command[Approved | Denied], type="judge.judge"):
    amount: Decimal


def hold(lend: Lend) -> Hold:
    return Hold(note=lend.note)


def free(lend: Lend) -> Free:
    return Free()


def judge(lend: Lend) -> Judge:
    return Judge(amount=lend.amount)


loan = Saga("loan", version="1.0.0", start=Lend)
loan.step(hold, compensate=free)
loan.step(judge, pivot=True)

vault = Participant("vault")
freed = {}


@vault.handle
async def on_hold(command: Hold) -> Held:
    return Held(note=command.note)


@vault.handle
async def on_free(command: Free, held: Held | None, ctx: Context) -> None:
    freed[ctx.process_id] = held.note
    ctx.send(Sweep())


@vault.handle
async def on_sweep(command: Sweep) -> None: ...


def read(record):
    return from_binary_event(KafkaMessage(dict(record.headers), record.key, record.value))


class Sdk:
    """Starts runs and plays the judge, with records that the SDK builds."""

    def __init__(self, settings, producer):
        self.outside, self._namespace, self._producer = Outside(settings.brokers), settings.namespace, producer

    async def write(self, topic, type, key, data, mode=to_binary_event, **extensions):
        attributes = {"type": type, "source": "/sdk", "id": f"{type} {key}", "datacontenttype": "application/json"}
        record = mode(CloudEvent({**attributes, "partitionkey": key, **extensions}, data))
        topic, headers = f"{self._namespace}.{topic}", list(record.headers.items())
        await self._producer.send_and_wait(topic, record.value, record.key.encode(), headers=headers)

    async def records(self, topic):
        return await self.outside.read(f"{self._namespace}.{topic}")

    async def answer(self, process_id, type):
        async def asked():
            return [read(each) for each in await self.records("judge.commands") if each.key == process_id.encode()]

        command, *_ = await until_async(asked, 60)
        await self.write("judge.events", type, process_id, {}, transactionid=command.get_extension("transactionid"))
        return command


@pytest.fixture
async def world(broker, namespace, tmp_path):
    settings = Settings(brokers=broker.address, namespace=namespace, partitions=1, state_dir=tmp_path)
    async with (
        App(loan, vault, settings=settings),
        Client(settings) as bus,
        AIOKafkaProducer(bootstrap_servers=broker.address) as producer,
    ):
        yield bus, Sdk(settings, producer)


async def test_we_read_the_sdks_starts_and_answers(world):
    bus, sdk = world
    await sdk.write("loan.commands", "loan.lend", "yes", {"note": "", "amount": 0.1})
    assert (await sdk.answer("yes", "judge.approved")).get_data() == {"amount": "0.1"}
    assert (await bus.result("loan", "yes", 60)).status == "completed"

    await sdk.write("loan.commands", "loan.lend", "structured", {"note": ""}, to_structured_event)
    (letter,) = await until_async(lambda: sdk.records("loan.dead"), 60)
    assert "ce_type" in header(letter, "sagabus_reason")


async def test_the_sdk_reads_every_record_and_each_keeps_to_the_specification(world):
    bus, sdk = world
    runs = await bus.start_many({"yes ☃": Lend(note=""), "no": Lend(note=AWKWARD)})
    await sdk.answer("yes ☃", "judge.approved")
    await sdk.answer("no", "judge.denied")
    assert [(await run.result(60)).status for run in runs] == ["completed", "compensated"]

    async def swept():
        return [header(each, "ce_type") for each in await sdk.records("vault.events")].count("sagabus.done") == 2

    await until_async(swept, 60)
    topics = ["loan.commands", "loan.events", "loan.replies", "vault.commands", "vault.events", "judge.commands"]
    events, identities = defaultdict(list), defaultdict(set)
    for record in [record for topic in topics for record in await sdk.records(topic)]:
        check_attributes(record)
        event = read(record)
        assert event.get_data() == json.loads(record.value)
        events[event.get_type()].append(event)
        identities[event.get_source(), event.get_id()].add((event.get_type(), record.key, record.value))

    assert [each for each in identities.values() if len(each) > 1] == []
    assert events.keys() >= {"loan.lend", "vault.hold", "vault.held", "vault.free", "vault.sweep", "sagabus.outcome"}
    assert [len(events[f"sagabus.{name}"]) for name in ("started", "completed", "compensated")] == [2, 1, 1]
    assert events["sagabus.completed"][0].get_extension("processid") == "yes ☃"
    assert json.loads(events["vault.free"][0].get_extension("original")) == {"note": AWKWARD}


def check_attributes(record):
    """What the specification demands, and the SDK would let pass or fill in."""
    names = [name for name, _ in record.headers]
    assert len(names) == len(set(names))
    assert header(record, "ce_specversion") == "1.0" and header(record, "content-type") == "application/json"
    assert header(record, "ce_id") and re.fullmatch(r"(/[A-Za-z0-9_-]+)+", header(record, "ce_source"))
    for name in (name for name in names if name.startswith("ce_")):
        assert re.fullmatch("ce_[a-z0-9]{1,20}", name)
        assert not [c for c in header(record, name) if unicodedata.category(c) in ("Cc", "Cs", "Cn")], name


@pytest.mark.parametrize("character", ["\n", "\x85", "\ufdd0", "\uffff", "\U0001fffe"], ids=ascii)
def test_a_process_id_that_cloudevents_forbids_is_refused(character):
    with pytest.raises(BadInput):
        check_key(f"a{character}")


@pytest.mark.parametrize("note", ["ж" * 250_000, "\x7f" * 500_000], ids=["allowed", "forbidden"])
async def test_the_largest_answer_reaches_its_compensation(world, namespace, note):
    bus, sdk = world
    run = await bus.start(Lend(note=note), namespace)
    await sdk.answer(namespace, "judge.denied")
    assert (await run.result(30)).status == "compensated"
    assert freed.pop(namespace) == note
