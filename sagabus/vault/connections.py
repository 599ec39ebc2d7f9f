"""Blocking calls to the vault's database from any thread, whether its engine is plain or async."""

import asyncio
import os
import selectors
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.util import greenlet_spawn

from sagabus.errors import BadInput, SagabusError, Unreachable
from sagabus.offload import PerProcess

type Work[T] = Callable[[Connection], T]


class Connections:
    """It has a pool of its own, like the engine's.

    Handlers call it while they hold the inbox's connections, so a shared pool could run dry for good. And an async
    driver's connections belong to one loop, which a `def` handler cannot know.
    """

    def __init__(self, database: object) -> None:
        engine = _engine(database)
        self.dialect, self.where = engine.dialect.name, engine.url.set(query={}).render_as_string()
        if self.dialect not in ("postgresql", "sqlite"):
            raise BadInput(f"A vault works on PostgreSQL and SQLite, not on {self.dialect}.")
        if self.dialect == "sqlite" and (engine.url.database or ":memory:") == ":memory:":
            raise BadInput(
                "SQLite in memory is another database in each thread. Name a file, or use `Vault.in_memory()`."
            )
        self._pool = PerProcess(partial(_Pool, engine))

    def run[T](self, work: Work[T]) -> T:
        """Each statement commits by itself. The work may be done twice."""
        try:
            return self._pool.get().run(work)
        except SagabusError:
            raise
        except Exception as error:  # a driver raises its own errors as it connects
            cause = error.orig if isinstance(error, DBAPIError) else error
            # The lines after the first may quote a row.
            said = f"{type(cause).__name__}: {str(cause).partition('\n')[0]}"
        raise Unreachable(f"The vault's database, {self.where}, cannot be used. Check that it is up. {said}")


class _Pool:
    def __init__(self, like: Engine) -> None:
        options = {**like.get_execution_options(), "isolation_level": "AUTOCOMMIT"}
        self._engine = Engine(like.pool.recreate(), like.dialect, like.url, hide_parameters=True)
        self._engine.update_execution_options(**options)
        # A forked child would share an epoll set with its parent, and take the parent's sockets out of it as it exits.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector()) if like.dialect.is_async else None
        if self._loop:
            threading.Thread(target=_serve, args=[self._loop], name="sagabus-vault", daemon=True).start()
        weakref.finalize(self, _close, self._engine, self._loop, os.getpid())

    def run[T](self, work: Work[T]) -> T:
        if self._loop:
            result: T = asyncio.run_coroutine_threadsafe(greenlet_spawn(self._run, work), self._loop).result()
            return result
        return self._run(work)

    def _run[T](self, work: Work[T]) -> T:
        try:
            with self._engine.connect() as connection:
                return work(connection)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        # The database has dropped an idle connection, as at a restart.
        with self._engine.connect() as connection:
            return work(connection)


def _engine(database: Any) -> Engine:
    if isinstance(database, AsyncEngine):
        return database.sync_engine
    if isinstance(database, Engine):
        return database
    try:
        return create_engine(make_url(database))
    except ImportError as error:
        raise BadInput(f"The driver of the vault's URL is missing: {error}. Install it, or name another.") from None
    except ArgumentError, ValueError:  # their texts may repeat a password
        raise BadInput(
            "A vault takes a SQLAlchemy engine, or a URL such as postgresql+psycopg://user:password@host/database."
        ) from None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _close(engine: Engine, loop: asyncio.AbstractEventLoop | None, owner: int) -> None:
    if os.getpid() != owner:
        return
    if loop is None:
        return engine.dispose()
    closing = asyncio.run_coroutine_threadsafe(greenlet_spawn(engine.dispose), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
