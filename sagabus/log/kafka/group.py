"""Membership of a consumer group, with partitions handed over only after their holder has released them."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from sagabus.errors import Refused, Unavailable
from sagabus.log.assignment import assign
from sagabus.log.base import TopicPartition
from sagabus.log.kafka import shares
from sagabus.log.kafka.cluster import GROUP, Cluster
from sagabus.log.kafka.codes import check
from sagabus.log.kafka.packed import by_topic
from sagabus.log.member import Member
from sagabus.settings import Settings

logger = logging.getLogger("sagabus")

_PROTOCOL = "sagabus-1"
_OLD_GENERATION, _UNKNOWN_MEMBER, _BAD_TIMEOUT, _REBALANCING, _ID_REQUIRED = 22, 25, 26, 27, 79
# Members hear of a rebalance at their next heartbeat. One rebalance brings others, and a partition that moves is served
# by nobody until all have heard of the last, so for a while after each they ask more often.
_HEARTBEAT, _QUICK_HEARTBEAT, _QUICK_FOR = 0.4, 0.05, 1.5
_REPORT_EVERY = 5


class KafkaMembership(Member):
    def __init__(self, settings: Settings, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> None:
        super().__init__(socket.gethostname())
        self._timeout = settings.session_timeout
        # A coordinator that hangs must be given up in time to reach its successor.
        self._beats = Cluster(settings, max(1, self._timeout / 3))
        # A join is answered only when every member has joined, or has been waited for in vain.
        self._joins = Cluster(settings, self._timeout + 5, self._beats.directory)
        self._group, self._topic, self._partitions = group, topic, partitions
        self._notify = notify
        self._member, self._generation = "", -1
        self._must_join, self._has_news = True, asyncio.Event()
        self._lease = self._quick_until = 0.0
        self._offsets: dict[TopicPartition, int] = {}
        self._reported = 0.0
        self._task = asyncio.create_task(self._stay())

    def alive(self) -> bool:
        return time.monotonic() < self._lease

    def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._offsets = {**self._offsets, **offsets}  # not in place, since another thread calls it

    async def leave(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._lease = 0.0
        self._beats.close()  # drops a request that the task left unanswered
        with contextlib.suppress(Unavailable, Refused):
            if self._member:
                is_reported = await self._commit(self._offsets, self._generation, self._member)
                await self._send(self._beats, LeaveGroupRequest(self._group, self._member))
                if not is_reported:
                    # Kafka refuses offsets in the middle of a rebalance, and retiring begins one. An empty group takes
                    # them from an outsider, and in any other the new owners report their own.
                    await self._commit(self._offsets, -1, "")
        self._joins.close()
        self._beats.close()

    def _rebalance(self) -> None:
        self._must_join = True
        self._has_news.set()

    async def _stay(self) -> None:
        complained, patient_until = False, time.monotonic() + self._timeout
        while True:
            try:
                await (self._join() if self._must_join else self._heartbeat())
                complained = False
            except Unavailable as error:
                self._joins.forget_routes()
                self._beats.forget_routes()
                if not self.alive() and not complained and time.monotonic() > patient_until:
                    logger.warning("Group %s cannot be reached, so its work waits. %s", self._group, error)
                    complained = True
                await asyncio.sleep(0.1)
            except Exception as error:
                self.error = error
                return self._notify()

    async def _heartbeat(self) -> None:
        sent = time.monotonic()
        request = HeartbeatRequest(self._group, self._generation, self._member)
        if self._accepted((await self._send(self._beats, request)).error_code):
            self._renew(sent)
            if sent > self._reported + _REPORT_EVERY:
                await self._report()
            pause = _QUICK_HEARTBEAT if sent < self._quick_until else min(_HEARTBEAT, self._timeout / 4)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._has_news.wait()

    async def _join(self) -> None:
        self._has_news.clear()
        holding = shares.pack_standing(self._topic, self.tell())
        ms = int(1000 * self._timeout)
        request = JoinGroupRequest(self._group, ms, ms, self._member, None, "consumer", [(_PROTOCOL, holding)])
        joined = await self._send(self._joins, request)
        if joined.error_code == _ID_REQUIRED:
            self._member = joined.member_id
        elif self._accepted(joined.error_code):
            self._member, self._generation = joined.member_id, joined.generation_id
            await self._sync(self._share_out(joined.members) if joined.leader_id == self._member else [])

    async def _sync(self, packed: list[tuple[str, bytes]]) -> None:
        sent = time.monotonic()
        synced = await self._send(
            self._joins, SyncGroupRequest(self._group, self._generation, self._member, None, packed)
        )
        if self._accepted(synced.error_code):
            self._accept(shares.read_share(synced.member_assignment))
            self._must_join, self._quick_until = self._has_news.is_set(), time.monotonic() + _QUICK_FOR
            self._renew(sent)
            self._notify()

    def _share_out(self, members: list[Any]) -> list[tuple[str, bytes]]:
        given = assign(self._partitions, {member: shares.read_standing(data) for member, *_, data in members})
        return [(member, shares.pack_share(self._topic, share)) for member, share in given.items()]

    def _accepted(self, code: int) -> bool:
        if code == _BAD_TIMEOUT:
            raise Refused(
                f"The broker refuses a session timeout of {self._timeout:g} s. Set SAGABUS_SESSION_TIMEOUT within its "
                "group.min.session.timeout.ms and group.max.session.timeout.ms."
            )
        if code == _UNKNOWN_MEMBER:
            self._member, self._lease = "", 0.0
            self._lose_all()
            self._offsets.clear()
            self._notify()
        if code in (_UNKNOWN_MEMBER, _OLD_GENERATION, _REBALANCING):
            self._must_join = True
            return False
        check(code, f'group "{self._group}"')
        return True

    def _renew(self, sent: float) -> None:
        # Counted from before the request, so the lease ends no later than the coordinator's own timer.
        was_alive, self._lease = self.alive(), sent + self._timeout
        if not was_alive:
            self._notify()

    async def _report(self) -> None:
        offsets, self._offsets, self._reported = self._offsets, {}, time.monotonic()
        await self._commit(offsets, self._generation, self._member)

    async def _commit(self, offsets: Mapping[TopicPartition, int], generation: int, member: str) -> bool:
        """Returns whether the coordinator took them all."""
        if not offsets:
            return True
        topics = by_topic((topic, (number, offset, "")) for (topic, number), offset in offsets.items())
        response = await self._send(self._beats, OffsetCommitRequest(self._group, generation, member, -1, topics))
        return not any(code for _, partitions in response.topics for _, code in partitions)

    async def _send(self, cluster: Cluster, request: Any) -> Any:
        return await cluster.send(await self._beats.coordinator(GROUP, self._group), request)
