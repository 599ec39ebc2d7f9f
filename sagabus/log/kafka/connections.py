"""One connection to each broker that is spoken to, opened when it is needed, and silent while a quota demands it."""

import asyncio
import errno
import logging
import resource
import socket
import time
from typing import Any

from aiokafka import errors

from sagabus.errors import SagabusError, Unavailable
from sagabus.log.kafka.connect import connect, unsupported
from sagabus.log.kafka.link import Link
from sagabus.settings import Settings

logger = logging.getLogger("sagabus")

Address = tuple[str, int]
Asking = asyncio.Task[Any]

# Shorter pauses are a quota at its ordinary work.
_NOTABLE_PAUSE, _WARN_EVERY = 1.0, 60.0


class OutOfFiles(Unavailable):
    """No connection can be opened, through no fault of a broker."""


class Connections:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self._open: dict[Address, Link] = {}
        self._opening: dict[Address, Asking] = {}
        self._tasks: set[Asking] = set()
        self._muted: dict[Address, float] = {}
        """Until when each broker reads nothing from us (KIP-219)."""
        self._warn_at = 0.0

    async def send(self, address: Address, request: Any) -> Any:
        if self._muted:
            await self._sit_out(address)
        connection = self._open.get(address)
        try:
            if connection is None or not connection.is_usable():
                connection = await self._connect(address)
            response = await connection.send(request)
        except NotImplementedError, errors.IncompatibleBrokerVersion:
            raise unsupported(*address, type(request).__name__.strip("_").removesuffix("Request")) from None
        except (OSError, errors.KafkaError) as error:  # a TimeoutError is an OSError
            if connection is not None:
                connection.close()
            raise Unavailable(f"The connection to {address[0]}:{address[1]} failed: {error!r}.") from None
        if pause_ms := getattr(response, "throttle_time_ms", 0):
            self._mute(address, pause_ms / 1000)
        return response

    def begin(self, address: Address, request: Any) -> Asking:
        """Send it in a task that need not be waited for. Read the task with `outcome`."""
        return self.keep(asyncio.create_task(self.send(address, request)))

    def keep(self, task: Asking) -> Asking:
        """The task ends when the connections are closed, if not before."""
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def has_muted(self) -> bool:
        return bool(self._muted)

    def is_muted(self, address: Address) -> bool:
        return address in self._muted and self._muted[address] > time.monotonic()

    async def wait_for_quota(self) -> None:
        while self._muted:
            await self._sit_out(next(iter(self._muted)))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for connection in self._open.values():
            connection.close()
        self._open.clear()
        self._opening.clear()

    async def _connect(self, address: Address) -> Link:
        """Callers share one attempt, so that they do not queue up behind a broker that never answers."""
        opening = self._opening.get(address)
        if opening is None or opening.done():
            opening = self._opening[address] = self.keep(asyncio.create_task(self._replace(address)))
        await asyncio.wait([opening])
        if opening.cancelled():
            raise ConnectionAbortedError("It was closed while it was being opened")
        link: Link = opening.result()
        return link

    async def _replace(self, address: Address) -> Link:
        if old := self._open.pop(address, None):
            old.close()
        try:
            connection = self._open[address] = await connect(self._settings, *address, self._timeout)
        except OSError as error:
            _check_files(error)
            raise
        return connection

    def _mute(self, address: Address, seconds: float) -> None:
        now = time.monotonic()
        self._muted[address] = now + seconds
        if seconds >= _NOTABLE_PAUSE and now >= self._warn_at:
            self._warn_at = now + _WARN_EVERY
            logger.warning(
                'The broker at %s:%d holds client "%s" back for %.1f s, because it is over its quota. '
                "Work goes on at the quota's pace; raise the quota for more.",
                *(*address, self._settings.client_name, seconds),
            )

    async def _sit_out(self, address: Address) -> None:
        while (left := self._muted.get(address, 0) - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._muted.pop(address, None)

    def _forget(self, task: Asking) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # nobody may be waiting for it any more


def outcome(task: Asking) -> Any:
    """The response of a finished `begin`, or else its error."""
    if task.cancelled():
        return Unavailable("The connection was closed before the broker had answered.")
    try:
        return task.result()
    except SagabusError as error:
        return error


def _check_files(error: OSError) -> None:
    code = error.errno
    try:
        # A name lookup that has no file to work with reports an unknown host, so the error alone does not tell.
        socket.socket().close()
    except OSError as probed:
        code = probed.errno
    if code == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        raise OutOfFiles(
            f"No connection to Kafka can be opened: this process is at its limit of {limit:,} open files. "
            "Raise it with `ulimit -n` or LimitNOFILE, or run fewer services in one process."
        ) from None
    if code == errno.ENFILE:
        raise OutOfFiles(
            "No connection to Kafka can be opened: this machine is at its limit of open files. Raise fs.file-max."
        ) from None
