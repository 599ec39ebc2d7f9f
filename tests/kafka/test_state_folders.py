"""A state folder is only a copy: whatever is done to it, the table is what Kafka says."""

import asyncio
import random
import resource
import shutil

import pytest

from tests.kafka.services import Count, Total, counter
from tests.kafka.stage import COUNTER, KEYS, PATIENCE, Stage, keys_on
from tests.support import until_async

MANY = keys_on(0, 100) + keys_on(1, 100)


async def count_and_stop(stage, keys=MANY, **options):
    app = await stage.start(counter, **options)
    totals = await stage.count(*keys)
    await app.stop()
    return set(totals)


def scramble(path, begin=0.0, end=1.0):
    data = bytearray(path.read_bytes())
    span = slice(int(begin * len(data)), int(end * len(data)))
    data[span] = random.Random(0).randbytes(len(data[span]))
    path.write_bytes(data)


DAMAGE = {
    "data block": ("*.sst", lambda path: scramble(path, 0.3, 0.4)),
    "table cut short": ("*.sst", lambda path: path.write_bytes(path.read_bytes()[:100])),
    "table deleted": ("*.sst", lambda path: path.unlink()),
    "manifest": ("MANIFEST-*", scramble),
    "pointer deleted": ("CURRENT", lambda path: path.unlink()),
    "options": ("OPTIONS-*", scramble),
    "binding's own file": ("*.json", scramble),
}


async def test_a_damaged_folder_is_rebuilt(stage):
    await count_and_stop(stage)
    for total, (name, (pattern, damage)) in enumerate(DAMAGE.items(), 2):
        paths = list((stage.folder / "disk").rglob(pattern))
        assert paths, name
        for path in paths:
            damage(path)
        assert await count_and_stop(stage) == {total}, name


async def test_a_folder_that_has_fallen_behind_catches_up_without_a_rebuild(stage):
    await count_and_stop(stage)
    await count_and_stop(stage, disk="other")
    app = await stage.start(counter)
    assert set(await stage.count(*MANY)) == {3}
    assert app.metric("sagabus_partition_restarts_total") == 0


async def test_a_folder_deleted_under_a_running_process_loses_nothing(stage):
    app = await stage.start(counter)
    await stage.count(*MANY)
    shutil.rmtree(stage.folder / "disk")
    assert set(await stage.count(*MANY)) == {2}
    await app.stop()
    assert await count_and_stop(stage) == {3}


@pytest.mark.parametrize("here, there", [(0, 1), (1, 4), (4, 1)], ids=["new here", "ahead", "behind"])
async def test_a_folder_from_another_cluster_is_not_believed(stage, own_broker, here, there):
    async with Stage(own_broker.address, stage.namespace, stage.folder) as elsewhere:
        for _ in range(there):
            await count_and_stop(elsewhere, KEYS)
    for _ in range(here):
        await count_and_stop(stage, KEYS, disk="other")
    assert await count_and_stop(stage, KEYS) == {here + 1}


async def test_two_processes_share_one_folder(stage):
    processes = [await stage.spawn(COUNTER, SAGABUS_STATE_DIR=stage.folder / "shared") for _ in range(2)]
    await until_async(lambda: [each.metric("sagabus_partitions_owned") for each in processes] == [1, 1], PATIENCE)
    assert set(await stage.count(*MANY)) == {1}
    processes[0].restart()
    assert set(await stage.count(*MANY)) == {2}
    assert await asyncio.to_thread(processes[1].stop) == 0
    assert set(await stage.count(*MANY)) == {3}
    assert not any("state store" in process.output for process in processes)


async def test_a_folder_that_cannot_be_made_is_refused_with_the_remedy(stage):
    (stage.folder / "file").touch()
    process = stage.processes.start(COUNTER, SAGABUS_STATE_DIR=stage.folder / "file")
    assert await asyncio.to_thread(process.wait) != 0
    assert "Set SAGABUS_STATE_DIR" in process.output and "Traceback" not in process.output


async def test_a_full_disk_is_reported_and_work_goes_on_once_there_is_room(stage):
    """A limit on the size of files stands in for the disk, which only root could make small."""
    process, (*keys, last), chance = await stage.spawn(COUNTER), keys_on(0, 201), random.Random(0)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**20, most))
    for key in keys:
        await stage.bus.send(Count(padding=chance.randbytes(100_000).hex()), key)

    async def is_reported():
        """RocksDB fails in the background, and says so at a later write."""
        await stage.bus.send(Count(padding=chance.randbytes(100_000).hex()), last)
        return "Check that its disk has room" in process.output

    await until_async(is_reported, PATIENCE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert set(await stage.count(*keys)) == {2}
    assert await stage.bus.state("counter", keys[0], Total) == Total(total=2)
