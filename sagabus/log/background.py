"""A log whose heartbeats and commits run on a thread of their own, so that they go on while a handler blocks the loop.

Otherwise a blocking call would cost the process its place in the group, or its open transaction, and be made again.
Fetches stay on the caller's loop: one that is late loses nothing.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import uvloop

from sagabus.log.assignment import Share, StandbyState
from sagabus.log.base import Log, Membership, Outgoing, Reader, Stamp, TopicInfo, TopicPartition, TopicSpec, Writer


class BackgroundLoop:
    """Its thread starts with its first use."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def soon(self, function: Callable[..., object], *arguments: Any) -> None:
        """Calls are made in the order that they are asked for."""
        if self._loop:
            self._loop.call_soon_threadsafe(function, *arguments)

    def begin[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._started())

    async def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Cancelling the caller cancels the coroutine. `wrap_future` does the same, at several times the cost."""
        there = self._started()
        errand = _Errand(coroutine)
        there.call_soon_threadsafe(errand.start, there)
        try:
            return await errand.outcome
        except asyncio.CancelledError:
            self.soon(errand.cancel)
            raise

    def close(self) -> None:
        if self._loop:
            self.soon(self._closing.set)
        self._loop = None

    def _started(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop, self._closing = uvloop.new_event_loop(), asyncio.Event()
            threading.Thread(target=_serve, args=(self._loop, self._closing), name="sagabus-log", daemon=True).start()
        return self._loop


class _Errand[T]:
    """It is made on the caller's loop, and started and cancelled on the other."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._coroutine = coroutine

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._task = loop.create_task(self._coroutine)
        self._task.add_done_callback(self._report)

    def cancel(self) -> None:
        self._task.cancel()

    def _report(self, task: asyncio.Task[T]) -> None:
        error = None if task.cancelled() else task.exception()
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self.outcome.get_loop().call_soon_threadsafe(self._settle, task, error)

    def _settle(self, task: asyncio.Task[T], error: BaseException | None) -> None:
        if task.cancelled() or self.outcome.cancelled():
            self.outcome.cancel()
        elif error is not None:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(task.result())


def _serve(loop: asyncio.AbstractEventLoop, closing: asyncio.Event) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(closing.wait())


class BackgroundLog:
    def __init__(self, logs: Callable[[], Log]) -> None:
        self._front, self._back, self._loop = logs(), logs(), BackgroundLoop()
        self.now = self._front.now

    def unique(self) -> str:
        return self._front.unique()

    async def partition_counts(self) -> dict[str, int]:
        return await self._loop.run(self._back.partition_counts())

    async def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        return await self._loop.run(self._back.describe(list(topics)))

    async def forbidden(self, topics: Collection[str]) -> set[str]:
        return await self._loop.run(self._back.forbidden(list(topics)))

    async def create(self, topics: Collection[TopicSpec]) -> None:
        await self._loop.run(self._back.create(topics))

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._loop.run(self._back.starts(list(partitions)))

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._loop.run(self._back.ends(list(partitions)))

    async def stable_end(self, partition: TopicPartition) -> int:
        return await self._loop.run(self._back.stable_end(partition))

    async def writer(self, transactional_id: str | None = None) -> Writer:
        return _Writer(self._loop, await self._loop.run(self._back.writer(transactional_id)))

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = "", pace: float = 0
    ) -> Reader:
        return self._front.reader(positions, notify, shared, pace)

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> Membership:
        loop = asyncio.get_running_loop()

        def notify_from_there() -> None:
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(notify)

        async def join() -> Membership:
            return self._back.join(group, topic, partitions, notify_from_there)

        return _Membership(self._loop, self._loop.begin(join()).result())

    async def close(self) -> None:
        try:
            await self._front.close()
            await self._loop.run(self._back.close())
        finally:
            self._loop.close()


class _Writer:
    def __init__(self, loop: BackgroundLoop, writer: Writer) -> None:
        self._loop, self._writer = loop, writer

    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        return await self._loop.run(self._writer.write(records))

    def is_held_back(self) -> bool:
        return self._writer.is_held_back()

    async def wait_for_quota(self) -> None:
        if self.is_held_back():
            await self._loop.run(self._writer.wait_for_quota())

    # These are called only between writes, when the other thread leaves the writer alone.

    def expect(self, partition: TopicPartition, offset: int) -> None:
        self._writer.expect(partition, offset)

    def stamp(self, partition: TopicPartition) -> Stamp:
        return self._writer.stamp(partition)

    def resume(self, partition: TopicPartition, stamp: Stamp) -> None:
        self._writer.resume(partition, stamp)

    def close(self) -> None:
        self._loop.soon(self._writer.close)


class _Membership:
    def __init__(self, loop: BackgroundLoop, membership: Membership) -> None:
        self._loop, self._membership = loop, membership

    def alive(self) -> bool:
        return self._membership.alive()

    @property
    def share(self) -> Share:
        return self._membership.share

    @property
    def term(self) -> int:
        return self._membership.term

    @property
    def error(self) -> Exception | None:
        return self._membership.error

    def release(self, partition: int) -> None:
        self._loop.soon(self._membership.release, partition)

    def stand_by(self, standbys: Mapping[int, StandbyState]) -> None:
        self._loop.soon(self._membership.stand_by, standbys)

    def retire(self) -> None:
        self._loop.soon(self._membership.retire)

    def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._membership.report(offsets)

    async def leave(self) -> None:
        await self._loop.run(self._membership.leave())
