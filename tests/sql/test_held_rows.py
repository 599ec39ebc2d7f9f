"""An outbox row that cannot be sent holds up only its topic or its key, is counted, and goes once it is mended."""

import json

import pytest
from sqlalchemy import event, insert, text, update

from sagabus import Command, Context, Event, Participant, Retry
from sagabus.broker import Broker
from sagabus.errors import HandlerError
from sagabus.log.topics import CONFIGS
from sagabus.sql import SqlOutbox, metadata
from sagabus.sql.tables import outbox as table
from sagabus.transactional import relay
from tests.kafka.services import FOLDER
from tests.kafka.stage import PATIENCE, Stage
from tests.sql.bank import Noted, scalar
from tests.support import until_async

HELD = "sagabus_outbox_held_rows"


class Viewed(Event, type="stats.viewed"):
    number: int


class Look(Command, type="viewer.look"): ...


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    monkeypatch.setattr(relay, "_HOLD_MS", 200)


@pytest.fixture
async def stage(broker, namespace, tmp_path):
    async with Stage(broker.address, namespace, tmp_path, partitions=1) as stage:
        yield stage


@pytest.fixture
def outbox(engine):
    metadata.create_all(engine)
    return SqlOutbox("shop", engine)


def publish(engine, outbox, cls, numbers, key="key", **damage):
    rows = [outbox.publish(cls(number=number), key).compile().params | damage for number in numbers]
    with engine.begin() as db:
        db.execute(insert(table), rows)


async def settled(engine, app, held):
    def is_so():
        return scalar(engine, "SELECT count(*) FROM sagabus_outbox") == held == app.metric(HELD)

    await until_async(is_so, PATIENCE)


async def numbers(stage, service):
    return [json.loads(record.value)["number"] for record in await stage.outside.read(stage.topic(f"{service}.events"))]


async def test_a_misconfigured_topic_holds_only_its_own_rows_until_it_is_mended(stage, engine, outbox, caplog):
    await stage.outside.create(stage.topic("stats.events"), 1)
    publish(engine, outbox, Viewed, range(500))
    publish(engine, outbox, Noted, [1, 2])
    app = await stage.start(outbox)
    await settled(engine, app, 500)
    assert await numbers(stage, "till") == [1, 2]
    await stage.outside.configure(stage.topic("stats.events"), CONFIGS["events"])
    await settled(engine, app, 0)
    assert await numbers(stage, "stats") == list(range(500))
    assert caplog.text.count("Outbox shop holds its rows for stats.events") == 1


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
async def test_a_topic_that_is_changed_under_the_relay_holds_only_its_own_rows(stage, engine, outbox):
    app = await stage.start(outbox)
    publish(engine, outbox, Viewed, [1])
    await settled(engine, app, 0)
    await stage.outside.configure(stage.topic("stats.events"), {"max.message.bytes": "100"})
    publish(engine, outbox, Viewed, [2])
    publish(engine, outbox, Noted, [3])
    await settled(engine, app, 1)
    assert await numbers(stage, "till") == [3]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
async def test_a_forbidden_topic_holds_only_its_own_rows_until_it_is_allowed(java, namespace, tmp_path, engine, outbox):
    guarded = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    }
    with Broker(tmp_path / "kafka", properties=guarded) as broker:
        async with Stage(broker.address, namespace, tmp_path, partitions=1) as stage:
            app, topic = await stage.start(outbox), stage.topic("stats.events")
            publish(engine, outbox, Viewed, [1])
            await settled(engine, app, 0)
            await stage.outside.deny_writes(topic)
            await until_async(lambda: stage.bus.connection.log.forbidden([topic]))
            publish(engine, outbox, Viewed, [2, 3])
            publish(engine, outbox, Noted, [4])
            await settled(engine, app, 2)
            await stage.outside.allow_writes(topic)
            await settled(engine, app, 0)
            assert await numbers(stage, "stats") == [1, 2, 3] and await numbers(stage, "till") == [4]
        broker.kill()


DAMAGE = {
    "format": {"format": 2},
    "not-json": {"headers": "{"},
    "not-an-object": {"headers": "[1]"},
    "not-text": {"headers": '{"ce_id": 1}'},
    "service": {"service": "no such"},
    "channel": {"channel": "state"},
    "empty": {"value": b""},
    "large": {"value": b" " * 3_000_000},
}


async def test_a_bad_row_holds_only_its_key_until_it_is_corrected(stage, engine, outbox, caplog):
    for key, damage in DAMAGE.items():
        publish(engine, outbox, Noted, [0], key)
        publish(engine, outbox, Noted, [1], key, **damage)
        publish(engine, outbox, Noted, range(2, 40), key)
    publish(engine, outbox, Noted, range(40), "sound")
    publish(engine, outbox, Viewed, [7], "large")
    app = await stage.start(outbox)
    await settled(engine, app, 39 * len(DAMAGE))
    assert await numbers(stage, "till") == [0] * len(DAMAGE) + list(range(40))
    assert await numbers(stage, "stats") == [7]
    assert caplog.text.count("Outbox shop holds row") == len(DAMAGE)
    sound = outbox.publish(Noted(number=1), "key").compile().params
    with engine.begin() as db:
        for key, damage in DAMAGE.items():
            ((column, value),) = damage.items()
            db.execute(
                update(table).where(table.c.key == key.encode(), table.c[column] == value), {column: sound[column]}
            )
    await settled(engine, app, 0)
    records = await stage.outside.read(stage.topic("till.events"))
    for key in DAMAGE:
        assert [json.loads(each.value)["number"] for each in records if each.key == key.encode()] == list(range(40))


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
async def test_a_row_that_the_driver_cannot_decode_holds_no_other(stage, engine, outbox):
    for number in range(3):
        publish(engine, outbox, Noted, [number], f"key-{number}")
    with engine.begin() as db:
        db.execute(text("UPDATE sagabus_outbox SET headers = CAST(x'ff' AS TEXT) WHERE number = 1"))
        db.execute(text("""UPDATE sagabus_outbox SET value = '{"number": 9}' WHERE number = 2"""))
    await settled(engine, await stage.start(outbox), 1)
    assert await numbers(stage, "till") == [9, 2]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
async def test_a_relay_that_cannot_reach_its_database_says_so(stage, engine, outbox):
    def unreachable(*_):
        raise ConnectionResetError

    app = await stage.start(outbox)
    event.listen(engine, "before_cursor_execute", unreachable)
    await until_async(lambda: app.metric("sagabus_outbox_unread_seconds") > 0.5)
    event.remove(engine, "before_cursor_execute", unreachable)
    await until_async(lambda: app.metric("sagabus_outbox_unread_seconds") < 0.5)


@pytest.mark.parametrize("remedy", ["configure", "delete"])
async def test_a_participant_sends_to_a_topic_once_it_is_mended(stage, remedy):
    viewer, topic = Participant("viewer", retry=Retry.none()), stage.topic("stats.events")

    @viewer.handle
    async def look(command: Look, ctx: Context) -> None:
        ctx.emit(Viewed(number=1))

    await stage.outside.create(topic, 1)
    await stage.start(viewer)
    with pytest.raises(HandlerError, match=r"max\.message\.bytes"):
        await stage.bus.call(Look(), timeout=PATIENCE)
    await (stage.outside.delete(topic) if remedy == "delete" else stage.outside.configure(topic, CONFIGS["events"]))
    await stage.bus.call(Look(), timeout=PATIENCE)
    assert await numbers(stage, "stats") == [1]
