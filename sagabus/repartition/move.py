"""The steps of a move, in order. Each can be repeated until the journal says that the next has begun.

begun    Workers refuse to start from here on.
packed   Rows and unread input are in the scratch topic. Until here no record has been removed.
loaded   The topics have the new count, and the rows and input are back. Workers may start, and the scratch topic goes.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sagabus.errors import NotFound, Refused
from sagabus.log.base import TopicSpec
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.admin import KafkaAdmin, Layout
from sagabus.log.meta import Meta
from sagabus.log.topics import CONFIGS, Topics, channel_of
from sagabus.repartition.load import load
from sagabus.repartition.pack import Packed, Packer, check_pins
from sagabus.repartition.scratch import Scratch
from sagabus.settings import Settings
from sagabus.wire.routing import Channel, address_of
from sagabus.worker.fencing import fence
from sagabus.worker.pins import adopt, pinned
from sagabus.worker.rocks import RocksStores

Report = Callable[[str], None]

# Only its own service reads or writes these, so a move can always make them anew.
_PRIVATE: tuple[Channel, ...] = ("state", "forwarded")
# Marks know their letters by a key that a move keeps, so they stay where they are.
_MOVED = CONFIGS.keys() - {"marks", "limits"}
# Room for the 78 bytes of a transaction's marker, and for no message.
_SEALED = {"max.message.bytes": "80"}


@dataclass(frozen=True)
class Moved:
    """What `repartition` moved."""

    partitions: int
    services: list[str]
    """Empty if there was nothing to do."""
    rows: int = 0
    records: int = 0
    """Records of unread input. An event counts once for each service that had yet to read it."""


async def repartition(
    settings: Settings, partitions: int, *, drop_history: bool = False, report: Report = lambda _: None
) -> Moved:
    """Change a namespace's partition count, as `sagabus repartition` does.

    Raises `Refused` while a worker runs. After any interruption, call it again.
    """
    log, admin = KafkaLog(settings), KafkaAdmin(settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(log.close)
        stack.callback(admin.close)
        scratch = Scratch(log, settings.namespace)
        await scratch.open()
        stack.callback(scratch.close)
        move = _Move(Topics(log, settings.namespace, partitions), admin, scratch, report)
        return await move.run(drop_history, patience=settings.session_timeout + 1)


class _Move:
    def __init__(self, topics: Topics, admin: KafkaAdmin, scratch: Scratch, report: Report) -> None:
        self._topics, self._admin, self._scratch, self._report = topics, admin, scratch, report
        self._log, self._namespace, self._count = topics.log, topics.namespace, topics.partitions

    async def run(self, drop_history: bool, patience: float) -> Moved:
        steps = self._scratch.steps
        if "begun" not in steps and not await self._begin(drop_history, patience):
            return Moved(self._count, [])
        if (count := steps["begun"]["partitions"]) != self._count:
            raise Refused(
                f'Namespace "{self._namespace}" is half moved. Finish with `sagabus repartition {count}` first.'
            )
        self._services: list[str] = steps["begun"]["services"]
        self._before = {name: Layout(**layout) for name, layout in steps["begun"]["layouts"].items()}
        self._shrinking = {name for name, layout in self._before.items() if layout.partitions > count}
        if "packed" not in steps:
            await self._shut_out(patience)
            await self._pack()
        packed = {service: Packed(**each) for service, each in steps["packed"]["services"].items()}
        if "loaded" not in steps:
            await self._load(packed)
        await self._finish()
        rows, records = sum(each.rows for each in packed.values()), sum(each.records for each in packed.values())
        return Moved(count, self._services, rows, records)

    async def _begin(self, drop_history: bool, patience: float) -> bool:
        known = await self._survey()
        services = sorted({address_of(name)[0] for name in known if channel_of(name) in ("meta", "commands")})
        if not services:
            raise NotFound(f'Namespace "{self._namespace}" has no services. Check SAGABUS_NAMESPACE.')
        layouts = await self._admin.layouts([name for name in known if channel_of(name) != "meta"])
        metas = {each: await self._meta(each) for each in services if self._topics.name(each, "meta") in known}
        if all(each.partitions == self._count for each in layouts.values()) and all(map(self._agrees, metas.values())):
            await self._admin.delete([self._scratch.topic])
            return False
        larger = sorted(name for name, layout in layouts.items() if layout.partitions > self._count)
        if larger and not drop_history:
            raise Refused(
                f"Topic {larger[0]} has {layouts[larger[0]].partitions} partitions, and Kafka removes partitions only "
                "with their topic. Services lose nothing by that, but other readers lose all commands and events so "
                "far. Stop every client, and add --drop-history."
            )
        await self._require_stopped(services, patience)
        for service, meta in metas.items():
            check_pins(self._topics, meta, service)
        await self._scratch.create()
        await self._scratch.note("begun", partitions=self._count, services=services, layouts=layouts)
        self._report(f"Moving {', '.join(services)} to {self._count} partitions. If this stops, run it again.")
        return True

    def _agrees(self, meta: Meta) -> bool:
        counts = meta.of_kind("repartition")[-1:] or meta.of_kind("partitions")[:1]
        return bool(counts) and counts[0]["partitions"] == self._count and counts[0].get("done", True)

    async def _shut_out(self, patience: float) -> None:
        await self._create_missing("meta", "dead")
        await self._announce(done=False)
        # Asked after the announcement: a worker that joins later reads that before it touches a partition.
        await self._require_stopped(self._services, patience)
        for service in self._services:
            if state := self._before.get(topic := self._topics.name(service, "state")):
                for number in range(state.partitions):
                    (await fence(self._log, (topic, number), set())).close()
        # A client must get an error, not an acknowledgement for a record that is about to be deleted.
        sealed = [name for name in self._shrinking if channel_of(name) not in (*_PRIVATE, "dead")]
        await self._admin.configure({name: self._before[name].config | _SEALED for name in sealed})
        self._report("Workers are shut out.")

    async def _pack(self) -> None:
        await self._survey()
        start, packed = await self._scratch.cargo_end(), {}
        with tempfile.TemporaryDirectory(prefix="sagabus-") as folder, contextlib.ExitStack() as stack:
            stores = stack.enter_context(contextlib.closing(RocksStores(Path(folder))))
            for service in self._services:
                packer = Packer(self._topics, await self._meta(service), service, self._scratch, self._count)
                if self._topics.name(service, "dead") in self._shrinking:
                    await packer.pack_dead_letters()
                done = packed[service] = await packer.pack(stores)
                self._report(f"Copied {done.rows:,} rows and {done.records:,} unread records of {service}.")
        await self._scratch.note("packed", start=start, services=packed)

    async def _load(self, packed: dict[str, Packed]) -> None:
        refilled = {self._topics.name(service, channel) for service in self._services for channel in _PRIVATE}
        refilled |= {name for name in self._shrinking if channel_of(name) == "dead"}
        await self._reshape(refilled)
        replaced = refilled | self._shrinking
        await load(self._topics, self._scratch, self._scratch.steps["packed"]["start"], packed, replaced)
        self._report("Wrote the rows and the unread records back.")
        for service in self._services:
            meta = await self._meta(service)
            for name in sorted(replaced.intersection(pinned(meta))):
                await adopt(self._topics, meta, name)
        await self._scratch.note("loaded")

    async def _reshape(self, refilled: set[str]) -> None:
        known = await self._survey()
        # A topic that an earlier attempt has made smaller may hold new input by now, and stays.
        old = {name for name in self._shrinking if name in known and known[name] == self._before[name].id}
        unused = await self._created_too_large(known.keys() - old)
        await self._scratch.note("reshaping")  # fails if another command has taken over
        await self._admin.delete(old | unused | refilled.intersection(known))
        self._report("Deleted the topics that must be made anew.")
        anew = {name: layout for name, layout in self._before.items() if name in refilled | self._shrinking | unused}
        await self._admin.create(anew, self._count)
        # A client may have been quicker to create one, with the default settings.
        await self._admin.configure({name: layout.config for name, layout in anew.items()})
        await self._create_missing(*_PRIVATE)
        await self._survey()
        counts = {name: each.partitions for name, each in self._topics.known.items() if channel_of(name) != "meta"}
        await self._admin.grow([name for name, count in counts.items() if count < self._count], self._count)
        if larger := [name for name, count in counts.items() if count > self._count]:
            raise Refused(
                f"A client created {', '.join(larger)} with the old count during the move. Stop it, delete the topic "
                "and run this again; then send again what the client had sent there."
            )
        self._report(f"Every topic has {self._count} partitions.")

    async def _created_too_large(self, names: set[str]) -> set[str]:
        """By a client that found them missing, and has written nothing."""
        counts = {name: count for name in names if (count := self._topics.known[name].partitions) > self._count}
        ends = await self._log.ends([(name, number) for name, count in counts.items() for number in range(count)])
        return counts.keys() - {name for (name, _), end in ends.items() if end}

    async def _finish(self) -> None:
        await self._announce(done=True)
        self._report("Workers may start.")
        await self._admin.delete([self._scratch.topic])

    async def _survey(self) -> dict[str, str]:
        """Look at the namespace's topics afresh, and return their ids."""
        names = [
            name
            for name in await self._log.partition_counts()
            if name.startswith(f"{self._namespace}.") and name.count(".") == 2 and channel_of(name) in _MOVED
        ]
        self._topics.known = await self._log.describe(names) if names else {}
        return {name: topic.id for name, topic in self._topics.known.items()}

    async def _create_missing(self, *channels: Channel) -> None:
        """For a service that has been sent commands, but has never run."""
        known = await self._survey()
        specs = [
            TopicSpec(name, 1 if channel == "meta" else self._count, CONFIGS[channel])
            for service in self._services
            for channel in channels
            if (name := self._topics.name(service, channel)) not in known
        ]
        if specs:
            await self._log.create(specs)

    async def _meta(self, service: str) -> Meta:
        meta = Meta(self._topics, service)
        await meta.read()
        return meta

    async def _announce(self, done: bool) -> None:
        for service in self._services:
            await Meta(self._topics, service).append([{"kind": "repartition", "partitions": self._count, "done": done}])

    async def _require_stopped(self, services: Collection[str], patience: float) -> None:
        """A worker that was killed stays in its group until its session times out."""
        deadline = self._log.now() + 1000 * patience
        while running := [each for each in services if await self._admin.members(f"{self._namespace}.{each}")]:
            if self._log.now() > deadline:
                raise Refused(f"Workers of {', '.join(running)} are running. Stop them all, and run this again.")
            await asyncio.sleep(0.25)
