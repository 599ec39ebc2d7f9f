"""To Django's connections a call is what a request is: it has one thread, and they are looked after around it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from weakref import WeakValueDictionary

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import close_old_connections, connections, reset_queries
from django.db.utils import DatabaseErrorWrapper

from sagabus.errors import Unavailable
from sagabus.participant.call import Call
from sagabus.participant.call_thread import CallThread
from sagabus.participant.context import Context
from sagabus.participant.declarations import Middleware
from sagabus.transactional.endings import LOST
from sagabus.wire.builtin import Fail
from sagabus.wire.messages import Failure
from sagabus.worker.virtual_time import on_virtual_time

_locks: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


def only_connection() -> asyncio.Lock:
    """On virtual time all calls share the test's connection, where one's rollback would drop another's writes."""
    return _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


class DjangoThread(CallThread):
    def __init__(self, call: Call) -> None:
        self.losses: list[BaseException] = []
        """The errors with which its connections were lost, or could not be made."""
        super().__init__(call.runtime, call.job.handler.needs_thread, _Upkeep(self.losses))


@contextlib.asynccontextmanager
async def own_thread(call: Call) -> AsyncIterator[DjangoThread]:
    """The async ORM uses it too. Left to itself, that would share one thread and connection among all calls."""
    if isinstance(call.thread, DjangoThread):
        yield call.thread
        return
    call.thread = thread = DjangoThread(call)
    executors: Any = SyncToAsync.context_to_thread_executor
    executors[context := ThreadSensitiveContext()] = thread  # type: ignore[no-untyped-call, unused-ignore]
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield thread
    finally:
        del executors[context]
        SyncToAsync.thread_sensitive_context.reset(token)
        if on_virtual_time():
            _forget_loop()
        await thread.release()


def middleware() -> Middleware:
    """For every handler and local step of the process. Call it before they run, and so before a pool is made."""
    for database in connections.settings.values():
        # Or after a restart of the database, each thread's old connection would cost some call a retry.
        database["CONN_HEALTH_CHECKS"] = True
    return _around_handler


async def _around_handler(message: Any, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """A handler that catches a lost connection does not know what happened, so it may not fail."""
    call = ctx._call
    if on_virtual_time() and call.thread is None:
        async with only_connection():
            pass
    async with own_thread(call) as thread:
        thread.losses.clear()
        try:
            returned = await call_next()
        except Fail:
            if not thread.losses:
                raise
        else:
            if not (thread.losses and isinstance(returned, Failure) and call.job.handler.takes_commands):
                return returned
        raise Unavailable(f"{LOST} {thread.losses[0]}") from thread.losses[0]


class _Upkeep:
    def __init__(self, losses: list[BaseException]) -> None:
        self._losses = losses

    def __enter__(self) -> None:
        with contextlib.suppress(Exception):  # a backend that cannot be loaded is for its user to meet
            for connection in connections.all():
                connection.wrap_database_errors = _Watch(connection, self._losses)
        reset_queries()
        _close_old()

    def __exit__(self, *_: object) -> None:
        _forget_loop()
        _close_old()


class _Watch(DatabaseErrorWrapper):
    """Every error of a driver passes here. Afterwards it is too late to look: `atomic` connects anew as it ends."""

    def __init__(self, connection: Any, losses: list[BaseException]) -> None:
        super().__init__(connection)
        self._connection, self._losses = connection, losses

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        driver = self._connection.connection
        if error and (driver is None or getattr(driver, "closed", False)):
            self._losses.append(error)
        super().__exit__(kind, error, traceback)


def _close_old() -> None:
    with contextlib.suppress(Exception):  # a connection that fails to close is dropped all the same
        close_old_connections()


def _forget_loop() -> None:
    """`sync_to_async` leaves its loop in the thread, and a later `async_to_sync` would wait for that one to run."""
    vars(SyncToAsync.threadlocal).clear()
