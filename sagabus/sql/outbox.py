"""The outbox on a SQLAlchemy engine."""

import asyncio
from collections.abc import Callable
from typing import Any

from sqlalchemy import Engine, Insert, insert
from sqlalchemy.ext.asyncio import AsyncEngine

from sagabus.sql.database import Database
from sagabus.sql.tables import outbox
from sagabus.transactional.outbox import Outbox
from sagabus.transactional.statements import Sql
from sagabus.worker.virtual_time import on_virtual_time


class SqlOutbox(Outbox[Insert]):
    """Sends messages only if your own database transaction commits: `db.execute(outbox.start(order, "order-17"))`.

    Each method returns an `INSERT`, for you to execute. Run the outbox, as you would a participant, to relay the
    messages to Kafka. Its name must be unique within a namespace.
    """

    def __init__(self, name: str, engine: Engine | AsyncEngine) -> None:
        super().__init__(name)
        self._database = Database(engine)

    def _add(self, row: dict[str, Any]) -> Insert:
        return insert(outbox).values(row)

    async def _transact[T](self, function: Callable[[Sql], T]) -> T:
        if self._database.is_async and on_virtual_time():
            # A sandbox's loop has no sockets or threads for an async driver, so it stands still for a real one.
            return await asyncio.to_thread(lambda: asyncio.run(self._transact_apart(function)))
        return await _transact(self._database, function)

    async def _transact_apart[T](self, function: Callable[[Sql], T]) -> T:
        async with self._database.apart() as database:
            return await _transact(database, function)


async def _transact[T](database: Database, function: Callable[[Sql], T]) -> T:
    async with database.transaction() as transaction:
        found = await transaction.query(function)
        await transaction.commit()
    return found
