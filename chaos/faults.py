"""The faults. Each does its harm, mends it, and returns what it hit, or None if it found nothing to hit."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random
from typing import Literal, NamedTuple

from chaos import standbys
from chaos.proxy import Trap
from chaos.rig import NAMESPACE, PARTITIONS, RECOVERY, SERVICES, SESSION_TIMEOUT, Rig, until
from chaos.workers import MODULES, logging_of
from sagabus.broker import Broker
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.cluster import GROUP, TRANSACTION, Cluster
from sagabus.worker.fencing import transactional_id, writer_named
from tests.support.quotas import quota

# A message that kills its process costs several restarts to be found, and one for each attempt. Each attempt also waits
# behind the whole backlog. A segfault after this long counts as a worker that gave up.
_QUARANTINE = 1800
# A process goes by the first of its services in the alphabet.
_CLIENTS = ("bank", "parcel")


async def kill_worker(rig: Rig, chance: Random) -> str:
    worker = chance.choice(rig.workers)
    worker.kill()
    await asyncio.sleep(chance.uniform(0, 2))
    worker.start()
    await until(worker.is_ready, RECOVERY)
    return worker.name


async def pause_worker(rig: Rig, chance: Random) -> str:
    """Often for longer than its session, so that it wakes as a zombie."""
    worker, seconds = chance.choice(rig.workers), chance.uniform(0.5, 2) * SESSION_TIMEOUT
    with rig.pausing(worker):
        await asyncio.sleep(seconds)
    return f"{worker.name} for {seconds:.1f} s"


async def roll_workers(rig: Rig, chance: Random) -> str:
    module = chance.choice(MODULES)
    for worker in rig.workers_of(module):
        await worker.stop()
        worker.start()
        await until(worker.is_ready, RECOVERY)
    return module


async def scale(rig: Rig, chance: Random) -> str:
    """Out to three processes, and in again by one of the older two."""
    module = chance.choice(MODULES)
    old = chance.choice(rig.workers_of(module))
    new = rig.add_worker(module)
    await until(new.is_ready, RECOVERY)
    await asyncio.sleep(chance.uniform(1, 3))
    await rig.remove_worker(old)
    return f"{new.name} out, {old.name} in"


async def skew_clock(rig: Rig, chance: Random) -> str:
    worker, seconds = chance.choice(rig.workers), chance.choice((-1, 1)) * chance.uniform(5, 45)
    worker.set_host(skew=seconds)
    await asyncio.sleep(chance.uniform(3, 6))
    worker.set_host()
    return f"{worker.name} by {seconds:+.0f} s"


async def fill_folder(rig: Rig, chance: Random) -> str | None:
    worker = chance.choice(rig.workers)
    has_noticed = logging_of(b"File too large", worker)
    worker.set_host(file_limit=1024)
    await asyncio.sleep(0.5)
    # A copy is written to disk only now and then, but always when its partition restarts.
    rig.proxy.cut()
    noticed = await until(has_noticed, 30)
    await asyncio.sleep(chance.uniform(0, 2))
    worker.set_host()
    return worker.name if noticed else None


async def corrupt_folder(rig: Rig, chance: Random) -> str | None:
    worker = chance.choice(rig.workers)
    await worker.stop()
    files = sorted(path for pattern in ("*.sst", "MANIFEST-*") for path in worker.state_dir.rglob(pattern))
    victims = chance.sample(files, min(3, len(files)))
    for path in victims:
        with path.open("r+b") as file:
            file.seek(chance.randint(0, path.stat().st_size))
            file.write(chance.randbytes(64)) if chance.random() < 0.7 else file.truncate()
    worker.start()
    await until(worker.is_ready, RECOVERY)
    return f"{len(victims)} files of {worker.name}" if victims else None


async def block_loop(rig: Rig, chance: Random) -> str | None:
    """An `async` handler sleeps without awaiting, for longer than the session timeout."""
    return "a handler of the depot" if await rig.load.run_one("blocking", RECOVERY) else None


async def send_killing_message(rig: Rig, chance: Random) -> str | None:
    """Its handler has its effect and then segfaults, at every call, until the saga gives up and compensates."""
    crashes = rig.planned_crashes = []
    await rig.load.run_one("fatal", _QUARANTINE)
    rig.planned_crashes = None
    for worker in rig.workers:
        await until(worker.is_ready, RECOVERY)
    return f"{len(crashes)} crashes of {' and '.join(sorted(set(crashes)))}" if crashes else None


async def cut_connections(rig: Rig, chance: Random) -> str | None:
    cut = 0
    for _ in range(chance.randint(1, 3)):
        cut += rig.proxy.cut()
        await asyncio.sleep(chance.uniform(0.1, 1))
    return f"{cut} connections" if cut else None


async def spoil_commits(trap: Trap, rig: Rig, chance: Random) -> str | None:
    spoiled = 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(20):
            for _ in range(chance.randint(1, 5 if trap == "lose-reply" else 2)):
                await rig.proxy.spoil_a_commit(trap)
                spoiled += 1
    return f"{spoiled} commits" if spoiled else None


async def kill_broker(role: str, rig: Rig, chance: Random) -> str:
    broker, what = await _holder(role, rig, chance)
    broker.kill()
    await asyncio.sleep(chance.uniform(0, 5))
    await rig.restart(broker)
    return what


async def pause_broker(role: str, rig: Rig, chance: Random) -> str:
    (broker, what), seconds = await _holder(role, rig, chance), chance.uniform(3, 13)
    os.kill(broker.pid, signal.SIGSTOP)
    await asyncio.sleep(seconds)
    os.kill(broker.pid, signal.SIGCONT)
    await until(rig.is_in_sync, RECOVERY)
    return f"{what} for {seconds:.1f} s"


async def depose_broker(role: str, rig: Rig, chance: Random) -> str | None:
    """It goes on answering clients from what it last knew."""
    broker, what = await _holder(role, rig, chance)
    (node,) = (node for node, each in rig.cluster.brokers.items() if each is broker)
    with rig.cluster.switchboard.cutting_off(node):
        replaced = await until(partial(rig.has_dropped, node), RECOVERY)
        await asyncio.sleep(chance.uniform(5, 20))
    await until(rig.is_in_sync, RECOVERY)
    return what if replaced else None


async def limit_rate(rig: Rig, chance: Random) -> str | None:
    service, limit = chance.choice(_CLIENTS), chance.choice(("producer_byte_rate", "consumer_byte_rate"))
    rate = chance.randint(1000, 5000)
    async with quota(rig.cluster.address, f"{NAMESPACE}.{service}", **{limit: rate}):
        noticed = await until(logging_of(b"over its quota", *rig.workers), 30)
        await asyncio.sleep(chance.uniform(2, 10))
    return f"{service} to a {limit} of {rate}" if noticed else None


async def roll_brokers(rig: Rig, chance: Random) -> str:
    for broker in chance.sample(list(rig.cluster.brokers.values()), 3):
        await asyncio.to_thread(broker.stop)
        await rig.restart(broker)
    return "all three"


async def compact(rig: Rig, chance: Random) -> str:
    """It stays so: from now on restores read compacted topics, and state stores miss tombstones."""
    milliseconds = str(chance.randint(3000, 10_000))
    eager = {"segment.ms": milliseconds, "delete.retention.ms": milliseconds, "min.cleanable.dirty.ratio": "0.1"}
    await rig.configure_state(SERVICES, eager)
    return f"segments and tombstones last {milliseconds} ms"


async def inflict(kind: str, rig: Rig, chance: Random) -> str | None:
    """Kafka's replicas diverge if one is away while a tombstone comes and goes, so compaction waits for brokers."""
    fault = FAULTS[kind]
    if not fault.unsettles_brokers:
        return await fault.inflict(rig, chance)
    await rig.configure_state(SERVICES, {"min.compaction.lag.ms": "3600000"})
    hit = await fault.inflict(rig, chance)
    await rig.configure_state(SERVICES, {"min.compaction.lag.ms": "0"})
    return hit


async def _holder(role: str, rig: Rig, chance: Random) -> tuple[Broker, str]:
    group, number = f"{NAMESPACE}.{chance.choice(SERVICES)}", chance.randrange(PARTITIONS)
    name = group if role == "group" else f"{group}.state"
    if role == "transaction":
        name = transactional_id(name, await _writer_of(rig, (name, number)) or number)
    if role == "leader":
        node = await rig.leader_of((name, number))
    else:
        with contextlib.closing(Cluster(rig.direct, RECOVERY)) as cluster:
            node = await cluster.retry(partial(cluster.coordinator, GROUP if role == "group" else TRANSACTION, name))
    return rig.cluster.brokers[node], f"broker {node}, of {name}"


async def _writer_of(rig: Rig, state: tuple[str, int]) -> str:
    log = KafkaLog(rig.direct)
    try:
        return await writer_named(log, state, await log.stable_end(state))
    finally:
        await log.close()


type Lane = Literal["workers", "brokers"]
LANES: tuple[Lane, ...] = ("workers", "brokers")


class Fault(NamedTuple):
    inflict: Callable[[Rig, Random], Awaitable[str | None]]
    weight: int = 1
    """How often it is in each deck after the first."""
    lanes: tuple[Lane, ...] = ("workers",)
    """The faults of a lane come one at a time, so that a quorum of brokers and a process of each service remain."""
    unsettles_brokers: bool = False


_on_brokers = partial(Fault, lanes=("brokers",), unsettles_brokers=True)


FAULTS = {
    "kill-worker": Fault(kill_worker, 5),
    "pause-worker": Fault(pause_worker, 4),
    "roll-workers": Fault(roll_workers),
    "scale": Fault(scale, 2),
    "skew-clock": Fault(skew_clock, 3),
    "fill-folder": Fault(fill_folder),
    "corrupt-folder": Fault(corrupt_folder),
    "block-loop": Fault(block_loop, 2),
    # It keeps the participants down for minutes.
    "killing-message": Fault(send_killing_message, 0),
    "cut-connections": Fault(cut_connections, 5),
    "lose-commit-reply": Fault(partial(spoil_commits, "lose-reply"), 6),
    "delay-commit": Fault(partial(spoil_commits, "deliver-late"), 3),
    "kill-joiner": Fault(standbys.kill_joiner),
    "kill-owner-in-warm-up": Fault(standbys.kill_owner),
    "overtake-stopped-standby": Fault(partial(standbys.overtake, "stopped"), 0, lanes=LANES),
    "overtake-paused-standby": Fault(partial(standbys.overtake, "paused"), 0, lanes=LANES),
    "depose-under-standby": Fault(standbys.depose_leader, lanes=LANES, unsettles_brokers=True),
    "kill-leader": _on_brokers(partial(kill_broker, "leader")),
    "kill-group-coordinator": _on_brokers(partial(kill_broker, "group")),
    "kill-transaction-coordinator": _on_brokers(partial(kill_broker, "transaction")),
    "pause-leader": _on_brokers(partial(pause_broker, "leader")),
    "pause-group-coordinator": _on_brokers(partial(pause_broker, "group")),
    "pause-transaction-coordinator": _on_brokers(partial(pause_broker, "transaction")),
    "depose-leader": _on_brokers(partial(depose_broker, "leader"), 2),
    "depose-group-coordinator": _on_brokers(partial(depose_broker, "group")),
    "depose-transaction-coordinator": _on_brokers(partial(depose_broker, "transaction")),
    "quota": _on_brokers(limit_rate),
    "roll-brokers": _on_brokers(roll_brokers),
    "compact": _on_brokers(compact),
}


def schedule(seed: int, count: int, kinds: list[str]) -> list[str]:
    """Every kind once, and then shuffled decks in which each has its weight."""
    chance = Random(f"{seed} faults")
    drawn, deck = chance.sample(kinds, len(kinds)), [kind for kind in kinds for _ in range(FAULTS[kind].weight)]
    while len(drawn) < count:
        drawn += chance.sample(deck or kinds, len(deck or kinds))
    return drawn[:count]
