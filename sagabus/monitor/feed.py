"""Filling the table from the sagas' state topics.

Faust's own consumer reads only its changelog, which has no transactions. On a state topic it would show aborted work,
or stop for good at an empty control batch, so sagabus's reader feeds the agent through a channel.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from sagabus.errors import Unavailable
from sagabus.log.base import OutOfRange, Record, TopicPartition
from sagabus.log.meta import Fact, Meta
from sagabus.log.topics import Topics
from sagabus.monitor.graphs import Graphs
from sagabus.monitor.progress import Progress
from sagabus.monitor.table import Table
from sagabus.tracker.deploys import deployed
from sagabus.wire.requests import RunSummary

logger = logging.getLogger("sagabus")

# Rises when the table's rows change shape. A table of another format is rebuilt.
_FORMAT = 3
# Kafka removes a tombstone after a day. A table that has not read for half of that may have missed one.
_TRUSTED_MS = 12 * 3_600_000
_SAMPLE_SECONDS = 1
_SAVE_SECONDS = 5
# While catching up most rows are soon replaced, so saving is put off, but not for ever.
_SAVE_WHEN_BEHIND_EVERY = 12

LIVE_MS = 10_000
"""What was last confirmed longer ago than this is not current."""


class Fetched(NamedTuple):
    feed: Feed
    records: list[tuple[TopicPartition, Sequence[Record]]]
    positions: dict[TopicPartition, int]


class Feed:
    """Lasts until the table is recovered again, or the topics to read change."""

    def __init__(self, table: Table, topics: Topics, sagas: Sequence[str], keep: int) -> None:
        self.progress: dict[str, Progress] = {}
        self.metas = {saga: Meta(topics, saga) for saga in sagas}
        self.graphs = {saga: Graphs(meta) for saga, meta in self.metas.items()}
        self.current_at = 0
        """The table holds all that was committed before this time."""
        self._table, self._log, self._keep = table, topics.log, keep
        self._topics = topics
        self._sagas = {topics.name(saga, "state"): saga for saga in sagas}
        self._ids: dict[str, str] = {}
        self._positions: dict[TopicPartition, int] = {}
        self._applied = asyncio.Event()

    @property
    def live(self) -> bool:
        return self._log.now() - self.current_at < LIVE_MS

    def plans_in_use(self, saga: str) -> list[Fact]:
        """Of the newest version, and of any older one that still has runs."""
        lines = {graph["line"] for graph in self.graphs[saga].newest_first()[:1]}
        lines |= {line for line, _, _ in +self.progress[saga].at_step}
        return [fact for line, fact in deployed(self.metas[saga]).items() if line in lines]

    async def resume(self) -> None:
        """Keep what can be trusted of the table, and find where to read on."""
        self._ids = await self._deployed()
        for topic in self._ids:
            self._topics.known.pop(topic, None)  # so that a changed partition count is noticed
        await self._topics.require(self._ids)
        numbers = range(self._topics.partitions)
        self._positions = await self._log.starts([(topic, number) for topic in self._ids for number in numbers])
        for topic in self._ids:
            await self.metas[self._sagas[topic]].read()
        trusted = {self._sagas[topic] for topic in self._ids if self._take_position(topic)}
        for key in [key for key in self._table if key.split("/")[1] not in trusted]:
            del self._table[key]
        self.progress = {saga: Progress(self._table, saga, self._keep) for saga in self.metas}
        self._forget()

    async def run(self, channel: Any) -> None:
        """Returns when another saga is deployed. Raises `OutOfRange` if a state topic is replaced."""
        tasks = [asyncio.create_task(job) for job in (self._read(channel), self._sample(), self._save())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except OutOfRange:
            for saga in self.metas:
                self._table.pop(f"position/{saga}", None)
            raise
        finally:
            for task in tasks:
                task.cancel()

    def apply(self, fetched: Fetched) -> list[RunSummary]:
        changed = []
        for (topic, partition), records in fetched.records:
            changed += self.progress[self._sagas[topic]].apply(partition, records, topic)
        self._positions = fetched.positions
        self._applied.set()
        return changed

    async def _deployed(self) -> dict[str, str]:
        """The ids of the state topics that exist. Creating one would fix a new namespace's partition count."""
        found = await self._log.describe([*self._sagas, *(meta.topic for meta in self.metas.values())])
        return {
            topic: found[topic].id for topic, saga in self._sagas.items() if {topic, self.metas[saga].topic} <= {*found}
        }

    def _take_position(self, topic: str) -> bool:
        format, id, at, offsets = self._table.get(f"position/{self._sagas[topic]}") or (0, "", 0, [])
        if trusted := bool((format, id) == (_FORMAT, self._ids[topic]) and self._log.now() - at < _TRUSTED_MS):
            self._positions |= {(topic, number): offset for number, offset in enumerate(offsets)}
        logger.info("The monitor %s %s.", "resumes" if trusted else "reads all of", topic)
        return trusted

    def _forget(self) -> None:
        for progress in self.progress.values():
            progress.throughput.forget(self._log.now())

    async def _read(self, channel: Any) -> None:
        arrived = asyncio.Event()
        reader = self._log.reader(self._positions, arrived.set)
        try:
            while True:
                await arrived.wait()
                arrived.clear()
                await channel.put(Fetched(self, reader.take(), dict(reader.positions)))
        finally:
            reader.close()

    async def _sample(self) -> None:
        while True:
            try:
                if len(self._ids) < len(self._sagas) and await self._deployed() != self._ids:
                    return
                await self._catch_up()
            except Unavailable as error:
                logger.warning("The monitor is falling behind. %s", error)
            await asyncio.sleep(_SAMPLE_SECONDS)

    async def _catch_up(self) -> None:
        """Note where the topics end, and return when the table has got there. Pick up new versions on the way."""
        now, metas = self._log.now(), [self.metas[self._sagas[topic]] for topic in self._ids]
        ends = await self._log.ends([*self._positions, *((meta.topic, 0) for meta in metas)])
        for meta in metas:
            if len(meta.facts) != ends[meta.topic, 0]:
                await meta.read()
        while any(position < ends[partition] for partition, position in self._positions.items()):
            self._applied.clear()
            await self._applied.wait()
        self.current_at = now

    async def _save(self) -> None:
        while True:
            for _ in range(_SAVE_WHEN_BEHIND_EVERY):
                await asyncio.sleep(_SAVE_SECONDS)
                if self.live:
                    break
            self._forget()
            try:
                await self._save_once()
            except Unavailable as error:
                logger.warning("The monitor could not save its table, and will try again. %s", error)

    async def _save_once(self) -> None:
        positions, at = sorted(self._positions.items()), self._log.now()
        # Rows first: a position must never be in the changelog before all that was read up to it.
        await self._table.save()
        for topic, id in self._ids.items():
            offsets = [offset for (name, _), offset in positions if name == topic]
            self._table[f"position/{self._sagas[topic]}"] = [_FORMAT, id, at, offsets]
        await self._table.save()
