"""The faults that aim at standbys. As the others do, each returns what it hit, or None."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from random import Random
from typing import Literal

from chaos.load import insist
from chaos.messages import Sweep
from chaos.rig import NAMESPACE, PARTITIONS, RECOVERY, Rig, until
from chaos.workers import MODULES, Worker, logging_of
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.admin import KafkaAdmin
from sagabus.log.reading import read
from sagabus.wire.routing import key_hash

# Their rows are deleted all the time, and their tables are small enough to compact every second.
_CHURNING = ("sweep", "rental", "till-lock")
_EAGER = {"segment.ms": "1000", "delete.retention.ms": "500", "min.cleanable.dirty.ratio": "0.001"}
_LEAP_DAY = "0 0 29 2 *"


async def kill_joiner(rig: Rig, chance: Random) -> str | None:
    """It comes back on its unfinished copies, and then replaces an older process."""
    old = chance.choice(rig.workers)
    new = rig.add_worker(old.module)
    warming = await _warming(new)
    new.kill()
    await asyncio.sleep(chance.uniform(0, 2))
    new.start()
    await until(new.is_ready, RECOVERY)
    await rig.remove_worker(old)
    return f"{new.name}, with {len(warming)} standbys warming" if warming else None


async def kill_owner(rig: Rig, chance: Random) -> str | None:
    """The process that joins replaces it."""
    olds = chance.sample(rig.workers_of(chance.choice(MODULES)), 2)
    # Of two processes, each serves the partitions for which the other has the standby.
    served = await olds[1].standbys("warm")
    new = rig.add_worker(olds[0].module)
    warming = await _warming(new, served)
    olds[0].kill()
    await rig.remove_worker(olds[0])
    await until(new.is_ready, RECOVERY)
    return f"{olds[0].name}, while {new.name} warmed {len(warming)} of its partitions" if warming else None


async def overtake(how: Literal["stopped", "paused"], rig: Rig, chance: Random) -> str | None:
    """Schedules are removed while a process is away, and it comes back once Kafka has dropped their tombstones."""
    worker, bus = chance.choice(rig.workers_of("chaos.sagas")), rig.load.bus
    doomed = _one_for_each_partition("doomed")
    await _set_schedules(rig, doomed)
    before = await rig.configure_state(_CHURNING, _EAGER)
    await asyncio.sleep(2)  # for the standbys to read the rows
    has_noticed = logging_of(b"has missed rows or deletions", worker)
    async with _away(how, rig, worker):
        await insist(lambda: asyncio.gather(*(bus.unschedule("sweep", name) for name in doomed)))
        await _await_compaction(rig, b"doomed")
    noticed = await until(has_noticed, 30)
    with contextlib.closing(KafkaAdmin(rig.direct)) as admin:
        await insist(partial(admin.configure, before))
    await until(worker.is_ready, RECOVERY)
    return worker.name if noticed else None


async def depose_leader(rig: Rig, chance: Random) -> str | None:
    """While the broker is still cut off, the owner of a partition that it led is killed or stopped."""
    heir, owner = chance.sample(rig.workers_of(chance.choice(MODULES)), 2)
    if not await until(partial(_has_warm, heir), 30) or not (warm := sorted(await heir.standbys("warm"))):
        return None
    service, number = chance.choice(warm)
    node, kills = await rig.leader_of((f"{NAMESPACE}.{service}.state", number)), chance.random() < 0.5

    async def has_fetched() -> bool:
        return bool(rig.proxy.fetchers[node] & heir.ports())

    with rig.cluster.switchboard.cutting_off(node):
        replaced = await until(partial(rig.has_dropped, node), RECOVERY)
        rig.proxy.fetchers[node].clear()
        misled = await until(has_fetched, 5) and (service, number) in await heir.standbys("warm")
        await asyncio.sleep(chance.uniform(0, 6))
        if kills:
            owner.kill()
        await owner.stop()
        await asyncio.sleep(chance.uniform(8, 14))
    owner.start()
    await until(rig.is_in_sync, RECOVERY)
    await until(owner.is_ready, RECOVERY)
    what = f"broker {node} under {heir.name}, for {service} {number}; {owner.name} {'killed' if kills else 'stopped'}"
    return what if replaced and misled else None


async def _has_warm(worker: Worker) -> bool:
    return bool(await worker.standbys("warm"))


async def _warming(worker: Worker, among: set[tuple[str, int]] | None = None) -> set[tuple[str, int]]:
    """As soon as it has some. None are returned if it gets ready first."""
    found: set[tuple[str, int]] = set()

    async def is_decided() -> bool:
        warming = await worker.standbys("warming")
        found.update(warming if among is None else warming & among)
        return bool(found) or await worker.is_ready()

    await until(is_decided, RECOVERY, every=0.05)
    return found


@contextlib.asynccontextmanager
async def _away(how: Literal["stopped", "paused"], rig: Rig, worker: Worker) -> AsyncIterator[None]:
    if how == "paused":
        with rig.pausing(worker):
            yield
    else:
        await worker.stop()
        yield
        worker.start()


def _one_for_each_partition(prefix: str) -> list[str]:
    names = (f"{prefix}-{number}" for number in range(64))
    return list({key_hash(name.encode()) % PARTITIONS: name for name in names}.values())


async def _set_schedules(rig: Rig, names: list[str]) -> None:
    schedule = partial(rig.load.bus.schedule, message=Sweep(), cron=_LEAP_DAY)
    await insist(lambda: asyncio.gather(*map(schedule, names)))


async def _await_compaction(rig: Rig, text: bytes) -> None:
    """Until no key in the sweep's state topic has that text. Kafka compacts a partition only as it is written to."""
    partitions = [(f"{NAMESPACE}.sweep.state", number) for number in range(PARTITIONS)]
    fillers, log = _one_for_each_partition("filler"), KafkaLog(rig.direct)

    async def is_compacted() -> bool:
        await _set_schedules(rig, fillers)
        await insist(lambda: asyncio.gather(*(rig.load.bus.unschedule("sweep", name) for name in fillers)))
        fetches = read(log, await log.starts(partitions), await log.ends(partitions))
        return not [record async for _, records in fetches for record in records if text in (record.key or b"")]

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(log.close)
        await until(is_compacted, RECOVERY, every=1)
