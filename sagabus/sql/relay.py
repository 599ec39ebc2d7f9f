"""Moving an outbox's rows to Kafka.

The owner of one partition does it, so the group picks the relay and Kafka fences one that has stalled. The names of
the rows that were sent commit with their records, and a successor deletes those rows before it reads any.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, delete, select

from sagabus.errors import BadInput
from sagabus.sql.database import Database
from sagabus.sql.tables import check_format, outbox
from sagabus.wire import headers as h
from sagabus.wire.builtin import describe
from sagabus.wire.envelope import Envelope
from sagabus.wire.routing import key_hash
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.service import Processor

logger = logging.getLogger("sagabus")

_SENT = "o"
_AT_ONCE = 200
_POLL, _LONGEST_PAUSE = 0.1, 5.0


class Relay(Processor):
    def __init__(self, database: Database, batch: Batch) -> None:
        self._database, self._batch = database, batch
        self._row = row_key(_SENT, batch.service)
        self._sent: dict[str, int] = batch.table.get(self._row) or {}
        is_ours = key_hash(batch.service.encode()) % batch.topics.partitions == batch.partition
        self._tasks = [asyncio.create_task(self._relay())] if is_ours else []

    def receive(self, envelope: Envelope) -> None:
        raise BadInput(f'"{self._batch.service}" is an outbox, and takes no commands. Give it a name of its own.')

    def wake(self, key: bytes, until: int) -> None:
        """Its row has no time."""

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def abandon(self, patience: float) -> None:
        self.stop()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _relay(self) -> None:
        pause = _POLL
        while not self._batch.lost.done():
            try:
                pause = _POLL if await self._move() < _AT_ONCE else 0
            except Exception as error:
                pause = min(2 * pause + _POLL, _LONGEST_PAUSE)
                logger.warning("Outbox %s keeps its rows, and will try again. %r", self._batch.service, describe(error))
            await asyncio.sleep(pause)

    async def _move(self) -> int:
        batch = self._batch
        async with self._database.transaction() as transaction:
            rows = await transaction.run(self._next_rows)
            await transaction.commit()
        self._sent = {}
        if rows:
            topics = [batch.topics.name(row.service, row.channel) for row in rows]
            headers: list[h.Headers] = [list(h.encoded(orjson.loads(row.headers))) for row in rows]
            await batch.topics.require_writable(set(topics))
            for topic, row, made in zip(topics, rows, headers, strict=True):
                batch.send(topic, row.key, row.value, made)
            sent = {row.id: row.number for row in rows}
            batch.table.put(self._row, sent)
            await batch.committed()
            self._sent = sent
        return len(rows)

    def _next_rows(self, connection: Connection) -> Sequence[Any]:
        """There is no cursor, because a row with a low number may commit late."""
        if self._sent:
            # A number may be used again, by SQLite or after a restore, but an id may not.
            numbers, ids = outbox.c.number.in_(self._sent.values()), outbox.c.id.in_(self._sent.keys())
            connection.execute(delete(outbox).where(numbers, ids))
        ours = select(outbox).where(outbox.c.outbox == self._batch.service)
        rows = connection.execute(ours.order_by(outbox.c.number).limit(_AT_ONCE)).all()
        for row in rows:
            check_format(outbox, row.format)
        return rows
