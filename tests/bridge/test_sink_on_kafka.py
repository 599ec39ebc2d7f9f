"""What a consumer of a sink's topic gets, at both isolation levels, when the bridge is killed, frozen or refused."""

import asyncio
import random
import signal
from collections import defaultdict

import pytest

from sagabus import BadInput
from sagabus.repartition.move import repartition
from tests.bridge.mailing import Mail, post
from tests.kafka.services import FOLDER
from tests.kafka.stage import Stage
from tests.support import until_async
from tests.support.outside import header
from tests.support.processes import PATIENCE

BRIDGE, FAILING = "tests.bridge.mailing", "tests.bridge.failing_in_a_delivery"


class Office(Stage):
    """Remembers what was mailed to whom, in order."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.letters, self.mailed = f"{self.namespace}-letters", defaultdict(list)

    async def mail(self, count, people=7):
        sends = []
        for number in range(count):
            texts = self.mailed[to := f"person-{number % people}"]
            texts.append(f"{to} {len(texts)}")
            sends.append(self.bus.send(Mail(to=to, text=texts[-1]), to))
        await asyncio.gather(*sends)

    async def done(self):
        records = await self.outside.read(self.topic("post.events"))
        return sum(header(record, "ce_type") == "sagabus.done" for record in records)

    async def audit(self):
        total = sum(map(len, self.mailed.values()))

        async def all_done():
            return await self.done() >= total

        await until_async(all_done, PATIENCE)
        for isolation in "read_uncommitted", "read_committed":
            got = defaultdict(list)
            for record in await self.outside.read(self.letters, isolation):
                got[record.key.decode()].append(record.value.decode())
            assert got == self.mailed, isolation
        assert await self.done() == total
        assert not await self.outside.read(self.topic("post.dead"))


@pytest.fixture
async def office(broker, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    async with Office(broker.address, namespace, tmp_path) as office:
        await office.outside.create(office.letters, 3)
        yield office


async def struck(office, moment, name):
    """A process that has met that signal in the middle of its work."""
    process = await office.spawn(BRIDGE, FAILING, TEST_MOMENT=moment, TEST_SIGNAL=name)
    await office.mail(10)
    await office.audit()
    office.journal.open("armed")
    await office.mail(60, people=20)
    await until_async(lambda: office.journal.is_open("struck"), PATIENCE)
    return process


@pytest.mark.parametrize(
    "moment", ["in the commit before", "before the write", "after the write", "in the commit after"]
)
async def test_a_killed_bridge_leaves_one_copy(office, moment):
    process = await struck(office, moment, "SIGKILL")
    assert await asyncio.to_thread(process.wait) == -signal.SIGKILL
    await office.mail(20)
    await office.start(post(office.namespace))
    await office.audit()


async def test_the_late_write_of_a_frozen_bridge_is_dropped(office):
    frozen = await struck(office, "before the write", "SIGSTOP")
    writes = len(office.journal.who("wrote"))
    await office.start(post(office.namespace))
    await office.mail(20)
    await office.audit()
    frozen.signal(signal.SIGCONT)
    await until_async(lambda: len(office.journal.who("wrote")) > writes, PATIENCE)
    await office.audit()


@pytest.mark.parametrize("moment", ["before the write", "after the write"])
async def test_an_interrupted_delivery_survives_a_repartition(office, moment):
    await struck(office, moment, "SIGKILL")
    await office.mail(40, people=20)
    await office.bus.close()
    await repartition(office.settings, 5)
    await office.start(post(office.namespace), partitions=5)
    await office.audit()
    forwarded = await office.outside.read(office.topic("post.forwarded"))
    assert any(b'"written"' in record.value for record in forwarded), "no delivery was parted from its parcels"


async def test_a_repeat_that_kafka_refuses_is_an_unknown_outcome_and_no_copy(office):
    office.journal.open("armed")
    await office.spawn(BRIDGE, FAILING, TEST_MOMENT="after the write", TEST_SIGNAL="SIGKILL")
    await office.bus.send(Mail(to="ann", text="once", padding=5000))
    await until_async(lambda: office.journal.is_open("struck"), PATIENCE)
    await office.outside.configure(office.letters, {"max.message.bytes": "2000"})
    await office.start(post(office.namespace))
    await office.bus.call(Mail(to="ann", text="next"), timeout=PATIENCE)
    assert [each.value for each in await office.outside.read(office.letters, "read_uncommitted")] == [b"once", b"next"]
    (letter,) = await office.outside.read(office.topic("post.dead"))
    assert "may or may not" in header(letter, "sagabus_reason")


async def test_random_kills_under_load_leave_one_copy_of_each_in_order(office):
    chance, process = random.Random(1), await office.spawn(BRIDGE)
    for _ in range(3):
        await until_async(process.ready, PATIENCE)
        for _ in range(chance.randint(2, 5)):
            await office.mail(chance.randint(100, 600), people=50)
        process.restart()
    await office.audit()


async def test_a_clean_stop_leaves_nothing_to_repeat(office):
    running = await office.start(post(office.namespace))
    await office.mail(2000, people=50)
    await running.stop()
    rows = {record.key: record.value for record in await office.outside.read(office.topic("post.state"))}
    assert {value for key, value in rows.items() if key[:1] in b"pv"} == {None}


@pytest.mark.parametrize(
    ("config", "culprit", "said"),
    [
        ({"max.message.bytes": "2000"}, Mail(to="ann", text="large", padding=5000), "MessageSizeTooLarge|max.message"),
        ({"cleanup.policy": "compact"}, Mail(to="ann", text="keyless"), "code 87|compacted"),
    ],
)
async def test_a_record_that_kafka_refuses_holds_up_no_other(office, config, culprit, said):
    await office.start(post(office.namespace))
    await office.outside.configure(office.letters, config)  # the bridge has not seen this
    others = [Mail(to=to, text=f"{to} {number}") for number in range(20) for to in ("ann", "bob", "cy")]
    mails = [*others[:30], culprit, *others[30:]]
    calls = (office.bus.call(mail, mail.to, timeout=PATIENCE) for mail in mails)
    answers = await asyncio.gather(*calls, return_exceptions=True)
    with pytest.raises(BadInput, match=said):
        raise answers.pop(30)
    assert answers == [None] * 60
    # Calls that are made together reach Kafka in any order.
    sent = [Mail.model_validate_json(each.value) for each in await office.outside.read(office.topic("post.commands"))]
    written = await office.outside.read(office.letters, "read_uncommitted")
    for to in "ann", "bob", "cy":
        texts = [record.value.decode() for record in written if record.key == to.encode()]
        assert texts == list(dict.fromkeys(mail.text for mail in sent if mail.to == to and mail != culprit))
    (letter,) = await office.outside.read(office.topic("post.dead"))
    assert Mail.model_validate_json(letter.value) == culprit
