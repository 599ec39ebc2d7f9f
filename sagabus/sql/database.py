"""Transactions on a plain or an async engine behind one face, so that each statement is written once."""

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate

from sqlalchemy import Connection, Engine, QueuePool, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine
from sqlalchemy.util import greenlet_spawn

from sagabus.errors import DefinitionError, Unavailable
from sagabus.sql.events import listenable
from sagabus.sql.guard import Guard
from sagabus.sql.postgresql import PostgresGuard, limit_idle_time
from sagabus.sql.sqlite import SqliteGuard
from sagabus.sql.tables import metadata
from sagabus.transactional.endings import LOST
from sagabus.transactional.statements import DIALECTS, Sql
from sagabus.worker.virtual_time import on_virtual_time

_CREATION_LOCK = int.from_bytes(b"sagabus")
_WITHOUT_A_POOL = 5
_GUARDS: dict[str, type[Guard]] = {"postgresql": PostgresGuard, "sqlite": SqliteGuard}

_parsed = functools.lru_cache(64)(text)


class Transaction:
    def __init__(self, connection: Connection, elsewhere: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        self.connection, self._elsewhere = connection, elsewhere
        self.dialect = connection.dialect.name
        self._guard: Guard | None = None

    async def begin(self, guard: type[Guard] | None = None) -> None:
        # Not on the loop: an engine's own listener may say BEGIN, or SET LOCAL, here.
        await self._elsewhere(lambda: self._begin(guard))

    async def run[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result: T = await self._elsewhere(lambda: function(self.connection, *args, **kwargs))
        return result

    async def query[T](self, function: Callable[[Sql], T]) -> T:
        return await self.run(lambda _: function(self))

    def execute(self, statement: str, values: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
        return self.connection.execute(_parsed(statement), values).all()

    async def commit(self) -> None:
        if not self._begun.is_active:
            raise DefinitionError(
                "The handler rolled back and then succeeded. Return a failure, or use `begin_nested`."
            )
        if self._guard:
            self._guard.allow_commit()
        await self._elsewhere(self._begun.commit)

    async def begin_again(self) -> None:
        if self.connection.invalidated:
            raise Unavailable(LOST)
        if self._guard:
            self._guard.check_unwritten()
        await self._elsewhere(self.connection.rollback)
        await self.begin()

    def explain(self, error: Exception) -> None:
        if self._guard:
            self._guard.explain(error)

    async def close(self) -> None:
        await self._elsewhere(self._close)

    def _begin(self, guard: type[Guard] | None) -> None:
        if guard:
            self._guard = guard(self.connection)
        self._begun = self.connection.begin()
        if self._guard:
            self._guard.begun()

    def _close(self) -> None:
        with contextlib.closing(self.connection):
            if self._guard:
                self._guard.remove()


class Database:
    def __init__(self, engine: Engine | AsyncEngine) -> None:
        if not isinstance(engine, Engine | AsyncEngine):
            raise DefinitionError("Give an engine, from `create_engine` or `create_async_engine`.")
        if engine.dialect.name not in DIALECTS:
            raise DefinitionError(f"sagabus.sql works on PostgreSQL and SQLite, not on {engine.dialect.name}.")
        self.is_async, self.dialect = isinstance(engine, AsyncEngine), engine.dialect.name
        self.engine = engine
        self._engine = engine.sync_engine if isinstance(engine, AsyncEngine) else engine
        self._listenable = listenable(self._engine)
        self._prepared = False

    @property
    def width(self) -> int:
        if self.dialect == "sqlite":
            return 1
        return (self._engine.pool.size() if isinstance(self._engine.pool, QueuePool) else 0) or _WITHOUT_A_POOL

    @contextlib.asynccontextmanager
    async def transaction(self, for_handler: bool = False) -> AsyncIterator[Transaction]:
        """It is rolled back unless it is committed. The first creates the tables that are missing."""
        with self._place() as elsewhere:
            connection = await elsewhere(self._listenable.connect)
            transaction = Transaction(connection, elsewhere)
            try:
                if self.dialect == "postgresql":
                    limit_idle_time(connection)
                if not self._prepared:
                    await elsewhere(lambda: self._prepare(connection))
                await transaction.begin(_GUARDS[self.dialect] if for_handler else None)
                yield transaction
            except Exception as error:
                transaction.explain(error)
                raise
            finally:
                await transaction.close()

    @contextlib.asynccontextmanager
    async def apart(self) -> AsyncIterator[Database]:
        """With a pool of its own, since an asyncpg connection belongs to the event loop that made it."""
        if self.dialect == "sqlite":  # whose database may be in the memory of a pooled connection
            yield self
            return
        engine = copy.copy(self._engine)
        engine.pool = engine.pool.recreate()
        try:
            yield Database(AsyncEngine(engine))
        finally:
            await greenlet_spawn(engine.pool.dispose)

    def for_handler(self, connection: Connection) -> Connection | AsyncConnection:
        return AsyncConnection(self.engine, connection) if isinstance(self.engine, AsyncEngine) else connection

    @contextlib.contextmanager
    def _place(self) -> Any:
        """A thread for each transaction: in a shared pool, those waiting for a lock could starve its holder."""
        if self.is_async:
            if on_virtual_time():
                raise DefinitionError("An inbox cannot use an async engine in a sandbox. Stub its handlers.")
            yield greenlet_spawn
            return
        thread, loop = ThreadPoolExecutor(1, "sagabus-sql"), asyncio.get_running_loop()
        try:
            yield lambda work: asyncio.shield(loop.run_in_executor(thread, work))
        finally:
            thread.shutdown(wait=False)

    def _prepare(self, connection: Connection) -> None:
        with connection.begin():
            if self.dialect == "postgresql":
                if connection.connection.autocommit:  # each of its drivers has this
                    raise DefinitionError("The engine is in AUTOCOMMIT, so nothing could be rolled back. Give another.")
                connection.execute(select(func.pg_advisory_xact_lock(_CREATION_LOCK)))
            metadata.create_all(connection)
        self._prepared = True
