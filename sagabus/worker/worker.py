"""Ownership: for each partition that the group gives this process, a standby, or one session after another."""

import asyncio
import logging
from collections.abc import Iterator
from typing import Literal

from sagabus.errors import Refused, SagabusError, Unavailable
from sagabus.log.assignment import NO_SHARE, Share, StandbyState
from sagabus.log.starting import set_up_patiently
from sagabus.tally import Series
from sagabus.worker.files import is_out_of_files, out_of_files
from sagabus.worker.intake import Poison
from sagabus.worker.service import Service
from sagabus.worker.session import Session, Stall
from sagabus.worker.site import Site
from sagabus.worker.standby import Standby, awaited_by_a_newcomer
from sagabus.worker.store import StoreFailed, Stores
from sagabus.worker.writers import Writers

logger = logging.getLogger("sagabus")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A partition that keeps failing counts as served again only once it has lasted this long.
_PROBATION_MS = 5000


class Worker:
    def __init__(self, service: Service, writers: Writers, stores: Stores) -> None:
        self.name = service.name
        self._site = Site(service, writers, stores)
        metrics = writers.metrics
        self._owners: dict[int, asyncio.Task[None]] = {}
        self._sessions: dict[int, Session] = {}
        self._standbys: dict[int, Standby] = {}
        self._failures: dict[int, tuple[int, str]] = {}
        """How often in a row each partition was interrupted, and the last cause."""
        self._lost_stores: set[int] = set()
        """Partitions whose store has failed under a session, until another session has lasted."""
        self._logged: tuple[frozenset[int], ...] = ()
        self._changed = asyncio.Event()
        self._phase: Literal["checking topics", "starting", "warming up", "settled"] = "checking topics"
        """Once it has settled it stays so: a standby that it is given later is no reason to take it out of service."""
        self._stopping = False
        self._error: BaseException | None = None
        metrics.gauges.append(self._gauges)
        for series in (
            *service.counters(),
            *((name, self.name) for name in ("dead_letters", "input_lost", "partition_restarts")),
        ):
            metrics.counts[series] += 0

    def troubles(self) -> list[str]:
        """Why it is not ready."""
        if self._stopping:
            return [f"{self.name} is stopping."]
        if self._phase == "starting":
            return [f"{self.name} is starting. If this lasts, one of its lifespans has not yielded."]
        if self._phase == "checking topics" or not self._site.membership.alive():
            return [f"{self.name} is not in its group: it is starting, or cut off from Kafka."]
        stalls = ((partition, self._stall(partition)) for partition in sorted(self._site.membership.share.assigned))
        stalled = [f"{self.name}, partition {partition}: {stall.detail}" for partition, stall in stalls if stall]
        return stalled + self._warm_up() + self._site.service.troubles()

    def stop(self) -> None:
        """Finish what is under way, commit, and leave the group; then `run` returns."""
        self._stopping = True
        self._changed.set()

    async def run(self) -> None:
        site = self._site
        if not await set_up_patiently(site.topics.log, self.name, site.meta.topic, site.set_up, lambda: self._stopping):
            return
        self._phase = "starting"
        async with site.service.running(site.meta):
            group, topics = f"{site.topics.namespace}.{self.name}", site.topics
            site.membership = topics.log.join(
                group, topics.name(self.name, "commands"), topics.partitions, self._changed.set
            )
            self._phase = "warming up"
            self._changed.set()
            try:
                while self._owners or not self._stopping:
                    await self._changed.wait()
                    self._changed.clear()
                    self._follow_share()
            finally:
                self._stopping = True
                tasks = [*self._owners.values(), *(standby.task for standby in self._standbys.values())]
                for task in tasks:
                    task.cancel()
                try:
                    await asyncio.gather(*tasks, return_exceptions=True)
                    await site.membership.leave()
                finally:
                    site.stores.close_all()  # last, since it takes a while and the successors need not wait
        if self._error:
            raise self._error

    async def recheck(self) -> None:
        """Notice topics that were changed under a running worker, and a clock that was set."""
        site = self._site
        if not self._has_joined():
            return
        self._changed.set()  # a standby that cannot fetch tells nobody
        before = [site.inputs(partition) for partition in range(site.topics.partitions)]
        try:
            await site.check_topics()
        except Unavailable:
            return
        except Exception as error:
            return self._fail(error)
        for partition, session in self._sessions.items():
            is_outdated = site.inputs(partition) != before[partition] or session.is_needlessly_apart()
            session.stop() if is_outdated else session.notify()

    def _has_joined(self) -> bool:
        return self._phase in ("warming up", "settled")

    def _warm_up(self) -> list[str]:
        if self._phase != "warming up":
            return []
        waits = awaited_by_a_newcomer(self._site.membership.share, self._standbys)
        return [f"{self.name}, partition {partition}: {what}" for partition, what in sorted(waits.items())]

    def _stall(self, partition: int) -> Stall | None:
        session, (failures, cause) = self._sessions.get(partition), self._failures.get(partition, (0, ""))
        if failures > 1 and not self._has_lasted(session):
            return Stall("restarting", f"It was interrupted {failures} times in a row. {cause}")
        return session.stall() if session else Stall("starting", cause or "It is about to be taken over.")

    def _has_lasted(self, session: Session | None) -> bool:
        return session is not None and self._site.topics.log.now() > session.serving_since + _PROBATION_MS

    def _wants(self, partition: int) -> bool:
        return not self._stopping and partition in self._site.membership.share.assigned

    def _follow_share(self) -> None:
        membership = self._site.membership
        if membership.error and not self._error:
            self._fail(membership.error)
        if self._stopping:
            membership.retire()
        partitions = range(self._site.topics.partitions)
        for partition in partitions:
            self._follow(partition)
        self._lost_stores = set(filter(self._is_recovering, self._lost_stores))
        # Before a release, so that the rebalance which it begins knows of the standby that is left here.
        membership.stand_by(self._standby_states())
        for partition in partitions:
            if partition not in self._owners and not self._wants(partition):
                membership.release(partition)
        if membership.share is not NO_SHARE and not self._warm_up():
            self._phase = "settled"
        self._log_share(membership.share)

    def _log_share(self, share: Share) -> None:
        """A process that is alone has nothing to tell."""
        roles = share.assigned, share.standbys
        if share is not NO_SHARE and roles != self._logged and (share.standbys or self._logged):
            self._logged = roles
            served, copied = (", ".join(map(str, sorted(each))) or "none" for each in roles)
            logger.info("Partitions of %s to serve: %s. To stand by for: %s.", self.name, served, copied)

    def _follow(self, partition: int) -> None:
        """A partition's session and its standby use one store, so neither begins until the other has ended."""
        if partition in self._owners and self._owners[partition].done():
            del self._owners[partition]
        if partition in self._standbys and self._standbys[partition].task.done():
            del self._standbys[partition]
        stands_by = not self._stopping and partition in self._site.membership.share.standbys
        if session := self._sessions.get(partition):
            session.notify() if self._wants(partition) else session.stop()
        elif standby := self._standbys.get(partition):
            if not stands_by:
                standby.task.cancel()
        elif partition in self._owners or self._stopping:
            pass
        elif self._wants(partition):
            self._owners[partition] = asyncio.create_task(self._own(partition))
            self._owners[partition].add_done_callback(lambda _: self._changed.set())
        elif stands_by:
            self._standbys[partition] = Standby(self._site, partition, self._changed.set)
        else:
            self._site.stores.set_aside(partition)

    def _standby_states(self) -> dict[int, StandbyState]:
        if self._site.membership.share is NO_SHARE and not self._stopping:
            # So that it is given what it has least to read for.
            return dict.fromkeys(self._site.stores.kept(), "warming")
        states = {partition: standby.state() for partition, standby in self._standbys.items()}
        return states | dict.fromkeys(self._lost_stores, "failing")

    def _is_recovering(self, partition: int) -> bool:
        return partition in self._owners and not self._has_lasted(self._sessions.get(partition))

    async def _own(self, partition: int) -> None:
        abandoning: set[asyncio.Task[None]] = set()
        try:
            await self._serve_again_and_again(partition, abandoning)
            await asyncio.gather(*abandoning)
        finally:
            for task in abandoning:
                task.cancel()

    async def _serve_again_and_again(self, partition: int, abandoning: set[asyncio.Task[None]]) -> None:
        site, loop = self._site, asyncio.get_running_loop()
        poison = Poison()
        self._failures.pop(partition, None)
        pause = _FIRST_PAUSE
        while self._wants(partition):
            began = loop.time()
            try:
                # Fencing is only for a member that the group still counts on: anyone else would fence the owner.
                if site.membership.alive():
                    await self._serve(partition, poison, abandoning)
                    continue
            except Unavailable as error:
                site.stores.close(partition, error)
                if isinstance(error, StoreFailed):  # a warm standby elsewhere would be quicker than a restore
                    self._lost_stores.add(partition)
                    self._changed.set()
                site.metrics.counts["partition_restarts", self.name] += 1
                logger.warning("Partition %d of %s is interrupted. %s", partition, self.name, error)
            except SagabusError as error:
                return self._fail(error)
            except Exception as error:
                logger.exception("Partition %d of %s cannot be served.", partition, self.name)
                return self._fail(_unreadable(site.topics.name(self.name, "state"), partition, error))
            pause = _FIRST_PAUSE if loop.time() > began + _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _serve(self, partition: int, poison: Poison, abandoning: set[asyncio.Task[None]]) -> None:
        session = self._sessions[partition] = Session(self._site, partition, poison)
        try:
            await session.run()
        except Unavailable as error:
            before = 0 if self._has_lasted(session) else self._failures.get(partition, (0, ""))[0]
            self._failures[partition] = before + 1, str(error)
            raise
        finally:
            del self._sessions[partition]
            if session.abandoning:
                abandoning.add(session.abandoning)
                session.abandoning.add_done_callback(abandoning.discard)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stop()

    def _gauges(self) -> Iterator[tuple[Series, float]]:
        yield ("ready", self.name), not self.troubles()
        yield ("partitions_owned", self.name), 0
        yield ("standby_lag", self.name), 0
        for session in self._sessions.values():
            yield from session.gauges()
        for partition, standby in self._standbys.items():
            yield ("standby", self.name, str(partition), standby.state()), 1
            yield ("standby_lag", self.name), standby.lag()
        for partition in {*self._owners, *(self._site.membership.share.assigned if self._has_joined() else ())}:
            if stall := self._stall(partition):
                yield ("partition_stalled", self.name, str(partition), stall.reason), 1


def _unreadable(topic: str, partition: int, error: Exception) -> Refused:
    if is_out_of_files(error):
        return out_of_files(f"Partition {partition} of {topic.removesuffix('.state')}")
    return Refused(
        f"Partition {partition} of {topic} cannot be served ({error!r}). If anything but sagabus has written to that "
        "topic, restore it from a backup. Otherwise this is a fault in sagabus: report it, with the traceback above."
    )
