"""Things done to a namespace's topics and group. Each is survived, or refused with a remedy that works."""

import asyncio
import random
import re
import subprocess
import sys

import pytest

from sagabus import Refused
from sagabus.log.base import Fenced
from sagabus.log.kafka import KafkaLog
from sagabus.log.topics import CONFIGS
from tests.kafka.services import Begin, Count, counter, one_step
from tests.kafka.stage import KEYS, PARTITIONS, PATIENCE, keys_on, statuses
from tests.support import kcat, until_async
from tests.support.logs import Bench, rows


async def used_once(stage):
    app = await stage.start(counter)
    assert await stage.count(*KEYS) == [1, 1]
    await app.stop()


async def refusal(stage, match, **options):
    with pytest.raises(Refused, match=match) as refused:
        await stage.launch(counter, **options).ended()
    return str(refused.value)


async def apply_remedy(stage, message):
    """Run the command that the message quotes."""
    command = re.search(r"`(sagabus adopt [^`]+)`", message)[1].split()
    environment = {"SAGABUS_BROKERS": stage.settings.brokers, "SAGABUS_NAMESPACE": stage.namespace}
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-m", *command], env=environment, capture_output=True, text=True, input="y\n"
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def recreate(stage, channel):
    await stage.outside.delete(stage.topic(f"counter.{channel}"))
    await stage.outside.create(stage.topic(f"counter.{channel}"), PARTITIONS, CONFIGS[channel])


async def test_a_deleted_group_repeats_nothing_and_skips_nothing(stage):
    await used_once(stage)
    await stage.bus.send(Count(), KEYS[0])
    await stage.outside.delete_group(stage.topic("counter"))
    await stage.start(counter, disk="new-disk")
    assert await stage.count(*KEYS) == [3, 2]
    assert len(await stage.outside.read(stage.topic("counter.events"))) == 5


async def test_a_recreated_input_is_refused_until_adopted_and_then_read_from_its_beginning(stage):
    await used_once(stage)
    await recreate(stage, "commands")
    for key in KEYS * 3:  # past the stored offsets, so that those would look valid
        await stage.bus.send(Count(), key)
    message = await refusal(stage, "commands was deleted and created again")
    assert len(stage.journal.who("began")) == 2
    await apply_remedy(stage, message)
    app = await stage.start(counter)
    assert await stage.count(*KEYS) == [5, 5]
    await app.stop()
    await recreate(stage, "commands")
    await refusal(stage, "commands was deleted and created again")


@pytest.mark.parametrize("disk", ["disk", "new-disk"])
async def test_a_deleted_state_topic_is_refused_until_adopted_and_then_all_input_is_handled_afresh(stage, disk):
    await used_once(stage)
    await stage.outside.delete(stage.topic("counter.state"))
    message = await refusal(stage, "would handle all retained input a second time", disk=disk)
    assert len(stage.journal.who("began")) == 2
    await apply_remedy(stage, message)
    await stage.start(counter, disk=disk)
    assert await stage.count(*KEYS) == [2, 2]
    assert len(stage.journal.who("began")) == 6


async def test_adopting_a_state_topic_fences_the_frozen_owners_of_the_old_one_and_no_other_service(stage):
    await used_once(stage)
    bench = await stage.enter_async_context(Bench(KafkaLog(stage.settings), stage.namespace))
    frozen, unrelated = await bench.writer("counter.frozen"), await bench.writer("counters.running")
    await recreate(stage, "state")
    await apply_remedy(stage, await refusal(stage, "would handle all retained input a second time"))
    with pytest.raises(Fenced):
        await frozen.write({(stage.topic("counter.state"), 0): rows(b"stale")})
    assert await unrelated.write({await bench.partition(): rows(b"goes on")})


@pytest.mark.parametrize("channel", ["commands", "state"])
async def test_a_topic_recreated_under_a_running_worker_stops_it_with_a_remedy_that_works(stage, channel):
    app = await stage.start(counter)
    await stage.count(*KEYS)
    await recreate(stage, channel)
    for key in KEYS:
        await stage.bus.send(Count(), key)
    with pytest.raises(Refused, match=f"{channel} was deleted and created again") as refused:
        await app.ended()
    await apply_remedy(stage, str(refused.value))
    for total, disk in enumerate(["disk", "new-disk"], 3):  # the old copy must not hide a table that is not whole
        app = await stage.start(counter, disk=disk)
        assert await stage.count(*KEYS) == [total, total]
        await app.stop()


@pytest.mark.parametrize("partitions", [PARTITIONS, None], ids=["count set", "count unset"])
async def test_partitions_added_to_one_topic_are_refused(stage, partitions):
    await used_once(stage)
    await stage.outside.add_partitions([stage.topic("counter.commands")], 3)
    await refusal(stage, "commands has 3 partitions where 2 are expected.*sagabus repartition", partitions=partitions)


async def test_partitions_added_to_every_topic_are_refused_before_a_new_one_is_worked_on(stage):
    app, old = await stage.start(counter), keys_on(0, 40) + keys_on(1, 40)
    # Enough that the old partitions are still being restored when the new, empty ones could begin.
    await asyncio.gather(
        *(stage.bus.call(Count(padding=random.Random(key).randbytes(100_000).hex()), key) for key in old)
    )
    await app.stop()
    topics = [topic for topic in await stage.outside.topics(stage.namespace) if not topic.endswith(".meta")]
    await stage.outside.add_partitions(topics, 12)
    commands = "".join(f"{key}:{{}}\n" for partition in range(2, 12) for key in keys_on(partition, of=12))
    options = "-P", "-K:", "-H", "ce_type=counter.count", "-X", "partitioner=murmur2"
    kcat(stage.settings.brokers, *options, "-t", stage.topic("counter.commands"), stdin=commands)
    await refusal(stage, "2 partitions.*sagabus repartition", partitions=None, disk="new-disk")
    assert stage.journal.who("began") == sorted(old)
    ends = await stage.outside.ends(stage.topic("counter.state"))
    assert sorted(partition.partition for partition, end in ends.items() if end) == [0, 1]


@pytest.mark.parametrize(
    "option, wrong", [("cleanup.policy", "delete"), ("cleanup.policy", "compact,delete"), ("max.message.bytes", "1000")]
)
async def test_a_state_topic_that_would_lose_rows_is_refused_until_it_is_set_right(stage, option, wrong):
    await used_once(stage)
    state = stage.topic("counter.state")
    await stage.outside.configure(state, CONFIGS["state"] | {option: wrong})
    message = await refusal(stage, f"{state} has {option}={wrong}")
    remedy = dict(re.findall(r"--add-config (\S+)=(\S+)", message))
    await stage.outside.configure(state, CONFIGS["state"] | {option: wrong} | remedy)
    await stage.start(counter)
    assert await stage.count(*KEYS) == [2, 2]


async def test_a_foreign_record_in_a_state_topic_is_refused(stage):
    await used_once(stage)
    kcat(stage.settings.brokers, "-P", "-K:", "-t", stage.topic("counter.state"), stdin="key:value\n")
    await refusal(stage, "Nothing else may write to a state topic")


async def test_input_lost_to_retention_is_reported_and_its_commands_are_sent_again(stage, caplog):
    await used_once(stage)
    tracker = await stage.start(saga := one_step(overdue_after=2))
    runs = await stage.bus.start_many(dict.fromkeys(["a", "b", "c"], Begin()))
    commands = stage.topic("counter.commands")

    async def all_sent():
        return len({record.key for record in await stage.outside.read(commands)}) == 5

    await until_async(all_sent)
    await tracker.stop()
    await stage.outside.truncate(commands)
    participant = await stage.start(counter)
    assert participant.metric("sagabus_input_lost_total") >= 3
    assert any(r.levelname == "ERROR" and "INPUT LOST" in r.message and commands in r.message for r in caplog.records)
    await stage.start(saga)
    assert await statuses(runs) == ["completed"] * 3
    assert stage.journal.who("done") == sorted(["a", "b", "c", *KEYS])


async def test_retention_that_deletes_only_what_was_read_is_no_loss(stage):
    participant, tracker = await stage.start(counter), await stage.start(one_step())
    await (await stage.bus.start(Begin())).result(PATIENCE)
    await tracker.stop()
    await stage.count(*KEYS)
    await participant.stop()
    await stage.outside.truncate(stage.topic("counter.commands"))
    assert (await stage.start(counter)).metric("sagabus_input_lost_total") == 0


async def test_a_header_name_that_is_not_utf8_stops_nothing(stage):
    await stage.start(counter)
    options = "-P", "-K:", "-H", "ce_type=counter.count", "-H", "bad\udcff=1", "-t", stage.topic("counter.commands")
    kcat(stage.settings.brokers, *options, "-p", "0", stdin=f"{KEYS[0]}:{{}}\n")
    assert (await stage.bus.call(Count(), KEYS[0], timeout=20)).total == 2
