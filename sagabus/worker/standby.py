"""Keeping a partition's state store close behind its state topic, while another process serves the partition.

    State    Means                                               Next
    warming  It is catching up                                   warm, failing
    warm     It could take the partition over without a pause    warming, failing
    failing  It cannot fetch, or has had two errors in a row     warm

A standby writes nothing to Kafka, and nothing depends on its being right: a takeover fences, reads the rest from the
true leader, and checks the store against the last checkpoint, as it would any store that it found on disk.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping

from sagabus.errors import SagabusError
from sagabus.log.assignment import Share, StandbyState
from sagabus.log.base import Reader
from sagabus.worker.replay import Replay
from sagabus.worker.restore import DRIFTED, unread
from sagabus.worker.site import Site

logger = logging.getLogger("sagabus")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
# Seconds between fetches. With one for each commit, standbys would cost nearly as much as the work that they follow.
_PACE = 0.25
_SAVED_POLL = 0.02
_FETCHER = "standbys"
# It is warm once it has read, within this many seconds, all that had been committed.
_CAUGHT_UP = 1.0
# And it is no longer, with this many offsets to go: several of the largest commits.
_FALLEN_BEHIND = 50_000


class Standby:
    def __init__(self, site: Site, partition: int, changed: Callable[[], None]) -> None:
        self._site, self._log, self._partition, self._changed = site, site.topics.log, partition, changed
        self._state: StandbyState = "warming"
        self._failures, self._cause = 0, ""
        self._reader: Reader | None = None
        self._arrived = asyncio.Event()
        self.task = asyncio.create_task(self._follow_again_and_again())
        """It ends only when cancelled, and leaves the store open."""
        self.task.add_done_callback(lambda _: changed())

    def state(self) -> StandbyState:
        return "failing" if self.trouble() else self._state

    def trouble(self) -> str:
        return (self._reader and self._reader.trouble()) or (self._cause if self._state == "failing" else "")

    def lag(self) -> int:
        return self._reader.lag() if self._reader else 0

    async def _follow_again_and_again(self) -> None:
        while True:
            try:
                await self._follow()
            except Exception as error:  # the partitions that this process serves have no part in it
                self._site.stores.close(self._partition, error)
                self._note_failure(error)
            await asyncio.sleep(min(_FIRST_PAUSE * 2 ** min(self._failures, 10), _LONGEST_PAUSE))

    def _note_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, SagabusError)
        if (cause := str(error) if is_expected else repr(error)) != self._cause:
            words = "The standby of partition %d of %s starts again. %s"
            logger.warning(words, self._partition, self._site.service.name, cause, exc_info=not is_expected)
        self._failures, self._cause = self._failures + 1, cause
        self._become("failing" if self._failures > 1 else "warming")

    async def _follow(self) -> None:
        site = self._site
        state = site.topics.name(site.service.name, "state"), self._partition
        replay = Replay(state, site.stores.get(self._partition))
        start, end = await unread(self._log, replay)
        if end - start >= _FALLEN_BEHIND and self._state == "warming":
            words = "The standby of partition %d of %s is warming up, with %s offsets to read."
            logger.info(words, self._partition, site.service.name, f"{end - start:,}")
        reader = self._reader = self._log.reader({state: start}, self._arrived.set, _FETCHER, _PACE)
        try:
            while True:
                await self._catch_up(reader, replay)
                if replay.has_drifted():
                    raise replay.stale(DRIFTED)
                # Writes wait in memory, so a full disk would otherwise show only once the partition had moved here.
                await site.writers.spare_time.run(replay.store.begin_saving)
                while not replay.store.is_saved():
                    await asyncio.sleep(_SAVED_POLL)
                self._failures, self._cause = 0, ""
                self._become("warm")
                await self._take(reader, replay)
                while not replay.has_drifted() and reader.lag() < _FALLEN_BEHIND:
                    await self._take(reader, replay)
                self._become("warming")
        finally:
            self._reader = None
            reader.close()

    async def _catch_up(self, reader: Reader, replay: Replay) -> None:
        """The end is asked for, since the one that comes with a fetch may be that of a deposed leader."""
        now = asyncio.get_running_loop().time
        while True:
            end = await self._log.stable_end(replay.state)
            if not replay.store.is_new():
                # An owner's store has its last commit before Kafka shows that to readers.
                end = max(end, replay.store.offset + 1)
            began = now()
            while reader.positions[replay.state] < end:
                await self._take(reader, replay)
            if now() < began + _CAUGHT_UP:
                return

    async def _take(self, reader: Reader, replay: Replay) -> None:
        def read() -> None:
            self._arrived.clear()
            for _, records in reader.take():
                replay.add(records)

        def step() -> None:
            replay.step()
            if self._state != "warm" and replay.has_steps():
                replay.store.flush()  # or the rows of a large commit would all be written in one turn after all

        await self._arrived.wait()
        await self._site.writers.spare_time.run(read)
        while replay.has_steps():
            await self._site.writers.spare_time.run(step)

    def _become(self, state: StandbyState) -> None:
        self._state = state
        self._changed()


def awaited_by_a_newcomer(share: Share, standbys: Mapping[int, Standby]) -> dict[int, str]:
    """By partition. Once there is nothing, any one process of the service can stop without a restore."""
    waits = dict.fromkeys(share.exposed, "It waits for the standby in another process to get warm.")
    for partition in share.standbys:
        standby = standbys.get(partition)
        if standby and (trouble := standby.trouble()):
            waits[partition] = f"Its standby is failing. {trouble}"
        elif not standby or standby.state() != "warm":
            left = f", with {standby.lag():,} offsets to go" if standby and standby.lag() else ""
            waits[partition] = f"Its standby is warming up{left}."
        elif partition in share.awaited:
            waits[partition] = "Its standby is warm, and it waits for the owner to hand the partition over."
    return waits
