"""A service's process and its connection to the log, where it can crash, stall, lag, duplicate and delay."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Protocol

from sagabus.errors import Unavailable
from sagabus.log.assignment import Share, StandbyState
from sagabus.log.base import Outgoing, Record, TopicPartition
from sagabus.log.memory import MemoryLog
from sagabus.log.memory.cluster import MemoryCluster, Partition
from sagabus.log.memory.log import MemoryMembership, MemoryReader, MemoryWriter
from sagabus.log.topics import Topics, channel_of
from sagabus.telemetry.metrics import Metrics
from sagabus.testing.simulation import tears
from sagabus.testing.simulation.limiting import Caller
from sagabus.testing.simulation.world import LONG, NAMESPACE, World
from sagabus.tracker.runs import HEAD
from sagabus.tracker.stored import read_head
from sagabus.wire import headers as h
from sagabus.wire.claims import REPLIES, REQUESTS
from sagabus.worker import fencing
from sagabus.worker.service import Service
from sagabus.worker.store import MemoryStores
from sagabus.worker.timed_writer import COMMIT_TIMEOUT
from sagabus.worker.worker import Worker
from sagabus.worker.writers import Writers

current: ContextVar[Process] = ContextVar("process")

_COMMITS = (
    "",
    "crashes before its commit",
    "crashes after its commit, and loses its disk",
    "loses the reply to its commit",
    "stalls in its commit until another process has taken over",
    "is restarted",
    "stalls before its commit until another process has taken over",
)
_TORN = "is torn"
_DELIVERIES = ("", "arrives twice", "arrives again much later", "arrives much later")
_MOST_COMMITS_AT_ONCE = 5000
_MESSAGES = ("commands", "events")
_INPUTS = (*_MESSAGES, "forwarded")


class Observer(Protocol):
    """It sees all processes, and so can make the trouble that takes two."""

    def began(self, process: Process) -> None: ...

    def committing(self, process: Process) -> None: ...

    def claimed(self, process: Process, state: TopicPartition) -> None: ...

    def fetched(self, process: Process, state: TopicPartition, records: Sequence[Record]) -> int: ...


class Process(MemoryLog):
    def __init__(self, world: World, service: Service, observer: Observer, disk: MemoryStores | None = None) -> None:
        super().__init__(world.cluster)
        self.world, self.service, self.observer = world, service, observer
        self.dead = self.is_replaced = False
        self.caller = Caller()
        self.membership: _Membership | None = None
        self.disk = disk or MemoryStores()
        self.deposed: dict[TopicPartition, Partition] = {}
        """What a deposed leader has of a partition, for as long as this process takes it for the leader."""
        self.held: set[TopicPartition] = set()
        """Its standbys of these fetch nothing for now."""
        writers = Writers(Topics(self, NAMESPACE, world.partitions), Metrics())
        self._worker = Worker(world.cast.for_one_process(service), writers, self.disk)
        self._task = world.loop.create_task(self._run())
        observer.began(self)

    def troubles(self) -> list[str]:
        return self._worker.troubles()

    def standbys(self) -> dict[int, StandbyState]:
        return {partition: standby.state() for partition, standby in self._worker._standbys.items()}

    def table(self, partition: int) -> dict[bytes, bytes]:
        """Of a partition that it serves or stands by for."""
        return dict(self._worker._site.stores.get(partition).scan(b""))

    def state_partition(self, partition: int) -> Partition:
        return self.cluster.partition((f"{NAMESPACE}.{self.service.name}.state", partition))

    def has_crashed(self) -> bool:
        return self.caller.killed_at < math.inf

    def hold_standby(self, state: TopicPartition, seconds: float) -> None:
        self.held.add(state)
        self._recover(state, seconds, partial(self.held.discard, state))

    def depose_leader(self, state: TopicPartition, seconds: float) -> None:
        end = self.cluster.partition(state).stable_end()
        self.deposed[state] = Partition(self.cluster.partition(state).committed(0, end), end=end)
        self._recover(state, seconds, partial(self.deposed.pop, state, None))

    def crash(self, downtime: float = 1, keep_disk: bool = True) -> None:
        if not self.dead:
            self.dead, self.caller.killed_at = True, self.world.loop.time()
            self.world.downtimes[self.service.name] += math.ceil(downtime)
            self._task.cancel()
            self.world.later(downtime, partial(self._replace, keep_disk))

    def restart(self) -> None:
        async def when_stopped() -> None:
            await asyncio.wait([self._task])
            if not self.dead:
                self.dead = True
                self._replace(keep_disk=True)

        self._worker.stop()
        self.world.later(0, when_stopped)

    async def stall(self) -> None:
        if self.membership and self.membership.alive():
            self.membership.expel()
            Process(self.world, self.service, self.observer)
            self.world.later(LONG, lambda: self.dead or self._task.done() or self.membership.rejoin())  # type: ignore[union-attr]
            await asyncio.sleep(COMMIT_TIMEOUT - 1)  # any longer, and it would give up by itself, unfenced or not

    async def halt_if_dead(self) -> None:
        """A crashed process's tasks get no further than their next contact with the world."""
        if self.dead:
            await asyncio.Future()

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        await self.halt_if_dead()
        return {partition: self._as_seen(partition).end for partition in partitions}

    async def stable_end(self, partition: TopicPartition) -> int:
        await self.halt_if_dead()
        return self._as_seen(partition).stable_end()

    async def writer(self, transactional_id: str | None = None) -> MemoryWriter:
        await self.halt_if_dead()
        writer = _Writer(self, transactional_id)
        if transactional_id:
            self.cluster.fence(transactional_id, writer)
        return writer

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = "", pace: float = 0
    ) -> MemoryReader:
        return (_StandbyReader if pace else _Reader)(self, positions, notify)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> MemoryMembership:
        self.membership = _Membership(self.cluster, group, partitions, notify)
        return self.membership

    def _as_seen(self, partition: TopicPartition) -> Partition:
        return self.deposed.get(partition) or self.cluster.partition(partition)

    def _recover(self, state: TopicPartition, seconds: float, end_trouble: Callable[[], object]) -> None:
        def recover() -> None:
            end_trouble()
            self.cluster.partition(state).announce()

        self.world.later(seconds, recover)

    def _replace(self, keep_disk: bool) -> None:
        self.is_replaced = True
        for partition in range(self.world.partitions):
            self.state_partition(partition).compact()
        Process(self.world, self.service, self.observer, self.disk if keep_disk else None)

    async def _run(self) -> None:
        current.set(self)
        try:
            await self._worker.run()
        except Exception as error:
            self.world.violations.append(f'"{self.service.name}" stopped: {error!r}')


class _Membership(MemoryMembership):
    def __init__(self, cluster: MemoryCluster, group: str, partitions: int, notify: Callable[[], None]) -> None:
        self.given_warm: frozenset[int] = frozenset()
        """Its standbys of these were warm when they were assigned to it."""
        super().__init__(cluster, group, partitions, notify)

    def receive(self, share: Share) -> None:
        self.given_warm = (self.given_warm | self._told.warm) & share.assigned
        super().receive(share)

    def expel(self) -> None:
        """What the group does to a member whose session has timed out."""
        self._exit()

    def rejoin(self) -> None:
        self._enter()


class _Writer(MemoryWriter):
    def __init__(self, process: Process, transactional_id: str | None) -> None:
        super().__init__(process.cluster, transactional_id)
        self._process, self._world = process, process.world
        self._trouble, self._downtime = "", LONG
        self._after_commit: list[tuple[TopicPartition, Callable[[], None]]] = []
        """Each is called only if that partition commits."""

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        name, self._after_commit = self._process.service.name, []
        self._world.commits_at[now := self._world.loop.time()] += 1
        if self._world.commits_at[now] > _MOST_COMMITS_AT_ONCE:
            self._world.violations.append(f'"{name}" commits without end, and no time passes.')
            self._process.crash()
        channels = _INPUTS if self._world.cast.contends else _MESSAGES
        sends = any(channel_of(topic) in channels for topic, _ in records) or self._begins_local_step(records)
        self._trouble = self._world.choices.choose(_COMMITS, 0.4) if sends else ""
        if sends:
            self._process.observer.committing(self._process)
        if self._trouble:
            self._downtime = self._world.how_long() if self._trouble == _COMMITS[1] else LONG
            self._world.trouble(f'"{name}" {self._trouble}{past_a_retention(self._downtime)}', self._downtime)
        kept: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        for partition, each in records.items():
            if channel_of(partition[0]) == "state":
                self._process.deposed.pop(partition, None)  # only the true leader takes a write
                if self.id == fencing.transactional_id(*partition):
                    claim = partial(self._process.observer.claimed, self._process, partition)
                    self._after_commit.append((partition, claim))
                changes = [(key, value) for key, value, _ in each if key]
                self._after_commit.append((partition, partial(self._world.committed_rows, name, changes)))
            for record in each:
                place = self._place(partition, record)
                if channel_of(partition[0]) not in _MESSAGES or self._goes_now(place, record, records):
                    kept[place].append(record)
        if self._world.may_tear and self.id and not self._trouble and not self._process.dead:
            self._check_fence()
            if tear := tears.draw(self._world.choices, name, kept):
                return await self._tear(tear, kept)
        return await self._transact(kept)

    def _begins_local_step(self, records: tears.Records) -> bool:
        rows = (record for (topic, _), each in records.items() if channel_of(topic) == "state" for record in each)
        heads = (value for key, value, _ in rows if key and value and key.startswith(HEAD.encode()))
        return any(read_head("", value).awaits_function for value in heads)

    async def _tear(self, tear: tears.Tear, records: tears.Records) -> dict[TopicPartition, int]:
        """It takes a worker that dies in its commit: one that lives repeats the commit until Kafka agrees."""
        self._world.tears.append(tear)
        self._world.trouble(str(tear), LONG)
        for listener in self._world.service_torn:
            listener(tear.service)
        self._trouble = _TORN
        self._after_commit = [each for each in self._after_commit if each[0] not in tear.aborted]
        # Readers pass over aborted records, so they need not be written.
        return await self._transact({name: each for name, each in records.items() if name not in tear.aborted})

    async def _transact(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        self._begin()
        await self._reach("produce")
        offsets = self._produce(records)
        if self.id:
            await self._reach("commit")
            self._commit(self.id)
        await self._reach("acknowledge")
        self._spent = False
        return offsets

    async def _reach(self, moment: str) -> None:
        process, trouble = self._process, self._trouble
        if moment == "acknowledge":
            for _, callback in self._after_commit:
                callback()
        if (moment, trouble) == ("commit", _COMMITS[1]):
            process.crash(self._downtime)
            if self._downtime > LONG:
                self._world.later(LONG, self._time_out)
        elif (moment, trouble) == ("acknowledge", _COMMITS[2]):
            process.crash(keep_disk=False)
        elif (moment, trouble) == ("acknowledge", _TORN):
            # Long enough for answers and repairs to gather, which its successor may then read in any order.
            process.crash(self._world.choices.pick((1, LONG)))
        elif (moment, trouble) == ("acknowledge", _COMMITS[3]):
            raise Unavailable("The connection broke.")
        elif (moment, trouble) in (("commit", _COMMITS[4]), ("produce", _COMMITS[6])):
            await process.stall()
        elif (moment, trouble) == ("acknowledge", _COMMITS[5]):
            process.restart()
        await process.halt_if_dead()

    def _time_out(self) -> None:
        """Kafka does not wait for days: it aborts a dead writer's transaction, and the group drops its process."""
        if transaction := self._world.cluster.transactions.pop(self.id or "", None):
            transaction.end(commit=False)
        if self._process.membership:
            self._process.membership.expel()

    def _place(self, partition: TopicPartition, record: Outgoing) -> TopicPartition:
        topic, number = partition
        is_answer = self._world.misplaces and channel_of(topic) == "events" and h.OUTCOME in dict(record[2])
        return (topic, self._world.place(number)) if is_answer else partition

    def _goes_now(self, partition: TopicPartition, record: Outgoing, records: tears.Records) -> bool:
        headers = dict(record[2])
        is_about_a_key = (type_name := (headers.get(h.TYPE) or b"").decode()) in REQUESTS or type_name in REPLIES
        if not is_about_a_key and h.ATTEMPT not in headers and h.OUTCOME not in headers:
            return True  # a lifecycle event, which the judge counts
        effect = self._world.effects.get((headers[h.TRANSACTION_ID] or b"").decode())
        if effect and headers.get(h.OUTCOME) == h.SUCCESS:
            self._after_commit.append(
                (_recorded_in(records, effect.id) or partition, partial(setattr, effect, "answered", True))
            )
        # The judge reads from the log in which order a key was granted.
        if delivery := self._world.choices.choose(_DELIVERIES[:3] if type_name in REPLIES else _DELIVERIES, 0.4):
            self._after_commit.append((partition, partial(self._deliver_later, partition, record, delivery)))
        return delivery != _DELIVERIES[3]

    def _deliver_later(self, partition: TopicPartition, record: Outgoing, delivery: str) -> None:
        async def deliver() -> None:
            await (await MemoryLog(self._world.cluster).writer()).write({partition: [record]})

        type_name = (dict(record[2])[h.TYPE] or b"").decode()
        delay = (
            0
            if delivery == _DELIVERIES[1]
            else LONG
            if type_name in self._world.cast.triggers
            else self._world.how_long()
        )
        self._world.trouble(f"{type_name} {delivery}{past_a_retention(delay)}", delay)
        self._world.later(delay, deliver)


class _Reader(MemoryReader):
    def __init__(self, process: Process, positions: Mapping[TopicPartition, int], notify: Callable[[], None]) -> None:
        super().__init__(process.cluster, positions, notify)
        self._process = process
        self._behind: dict[TopicPartition, float] = {}

    def _fetch(self, name: TopicPartition) -> Sequence[Record]:
        if deposed := self._process.deposed.get(name):
            position = self.positions[name]
            self.positions[name] = max(position, deposed.end)
            return deposed.committed(position, deposed.end)
        return () if self._is_behind(name) else super()._fetch(name)

    def lag(self) -> int:
        return 0 if self._process.deposed.keys() & self._partitions else super().lag()

    def _is_behind(self, name: TopicPartition) -> bool:
        world, partition = self._process.world, self._partitions[name]
        if name in self._behind:
            if world.loop.time() < self._behind[name]:
                return True
            del self._behind[name]
        elif channel_of(name[0]) in _INPUTS and partition.committed(self.positions[name], partition.stable_end()):
            if world.choices.choose((False, True), 0.8 if world.cast.contends else 0.3):
                world.trouble(f'"{self._process.service.name}" falls behind on {name[0].partition(".")[2]}', LONG)
                self._behind[name] = world.loop.time() + LONG - 0.001
                world.later(LONG, self._notify)
                return True
        return False


class _StandbyReader(_Reader):
    def _fetch(self, name: TopicPartition) -> Sequence[Record]:
        process = self._process
        if name in process.held or process.dead:
            return ()
        if not (records := super()._fetch(name)) or name in process.deposed:
            return records
        if (count := process.observer.fetched(process, name, records)) < len(records):
            self.positions[name] = records[count].offset
            self._notify()
        return records[:count]


def _recorded_in(records: tears.Records, transaction_id: str) -> TopicPartition | None:
    """The state partition that takes the record of an answer. An atomic effect commits with that, and only then."""
    states = (name for name in records if channel_of(name[0]) == "state")
    suffix = transaction_id.encode()
    return next((name for name in states for key, _, _ in records[name] if key and key.endswith(suffix)), None)


def past_a_retention(seconds: float) -> str:
    return f" ({seconds:,.0f} s, past a retention)" if seconds > LONG else ""
