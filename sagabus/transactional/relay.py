"""Moving an outbox's rows to Kafka.

The owner of one partition does it, so the group picks the relay and Kafka fences one that has stalled. The names of
the rows that were sent commit with their records, and a successor deletes those rows before it reads any.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from sagabus.errors import BadInput, SagabusError, TooLarge
from sagabus.log.topics import Topics
from sagabus.tally import Series
from sagabus.transactional.holds import Holds
from sagabus.transactional.rows import Address, Row, read_rows
from sagabus.transactional.statements import Sql, listed
from sagabus.wire.builtin import describe
from sagabus.wire.envelope import Envelope, record_size
from sagabus.wire.routing import key_hash
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.service import Processor
from sagabus.worker.state_store import FAR
from sagabus.worker.virtual_time import until_next_poll

logger = logging.getLogger("sagabus")


_SENT = "o"
_AT_ONCE, _MOST_LISTED = 200, 10_000
_POLL, _LONGEST_PAUSE = 0.1, 5.0
# Held rows are tried again after this long, and later when there are so many that trying would crowd out the others.
_HOLD_MS, _HOLD_MS_PER_ROW = 5000, 1


class Relay(Processor):
    def __init__(self, transact: Callable[[Callable[[Sql], Any]], Awaitable[Any]], batch: Batch) -> None:
        self._transact, self._batch = transact, batch
        self._row = row_key(_SENT, batch.service)
        self._sent: dict[str, int] = batch.table.get(self._row) or {}
        self._holds, self._held_rows = Holds(batch.service), 0
        self._rows_sent = 0
        self._topics = self._unchecked_topics()
        self._read_at, self._release_at = batch.now(), FAR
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

    def gauges(self) -> Iterator[tuple[Series, float]]:
        if self._tasks:
            yield ("outbox_held_rows", self._batch.service), self._held_rows
            yield ("outbox_unread_seconds", self._batch.service), (self._batch.now() - self._read_at) / 1000

    async def _relay(self) -> None:
        pause = _POLL
        while not self._batch.lost.done():
            before = self._rows_sent
            try:
                pause = await self._look()
            except Exception as error:
                pause = min(2 * pause + _POLL, _LONGEST_PAUSE)
                logger.warning("Outbox %s keeps its rows, and will try again. %r", self._batch.service, describe(error))
            await until_next_poll(pause, has_news=self._rows_sent > before)

    async def _look(self) -> float:
        """Send or hold the oldest rows that are not held yet. Returns how long to pause."""
        holds, now = self._holds, self._batch.now
        if now() >= self._release_at:
            holds.release()
            self._topics, self._release_at = self._unchecked_topics(), FAR
        # Listing passes over every held row, so the more of them there are, the more others it must bring.
        began, wanted = now(), max(_AT_ONCE, min(self._held_rows, _MOST_LISTED))
        numbers = await self._query(lambda sql: self._list(sql, wanted))
        listing_ms, has_more, sent = now() - began, len(numbers) >= wanted, 0
        for first in range(0, len(numbers), _AT_ONCE):
            sent += await self._move(numbers[first : first + _AT_ONCE])
        # Only once the held rows have been passed: else a great many would be tried for ever, and no others.
        if holds and self._release_at == FAR and (sent or not has_more):
            self._release_at = now() + _HOLD_MS + _HOLD_MS_PER_ROW * len(holds.rows)
        held = len(holds.rows) + (await self._query(self._count_for_held_topics) if holds.topics else 0)
        # Until the end of the table is reached, rows that were released may yet be held again.
        self._held_rows = max(held, self._held_rows) if has_more and holds else held
        return 0 if has_more else min(_POLL + (listing_ms / 1000 if holds else 0), _LONGEST_PAUSE)

    async def _move(self, numbers: Sequence[int]) -> int:
        batch, holds = self._batch, self._holds
        rows = await self._query(lambda sql: read_rows(sql, numbers))
        await self._check_topics({address for row in rows if (address := row.address())} - holds.topics)
        sent = {}
        for row in rows:
            try:
                if not holds.holds(row):
                    self._send(row)
                    sent[row.id] = row.number
            except BadInput as fault:
                holds.hold_row(row, str(fault))
        if sent:
            batch.table.put(self._row, sent)
            await batch.committed()
            self._sent = sent
            self._rows_sent += len(sent)
        return len(sent)

    def _send(self, row: Row) -> None:
        address, key, headers = row.read(self._topics.namespace)
        topic = self._topics.name(*address)
        if (size := record_size(key, row.value, headers)) > (most := self._topics.known[topic].max_bytes):
            raise TooLarge(
                f"Its {size:,} bytes are over the max.message.bytes of {topic}, {most:,}. Shorten or delete it."
            )
        self._batch.send(topic, key, row.value, headers)

    async def _check_topics(self, addresses: set[Address]) -> None:
        """Beforehand, because a write that Kafka refuses fails the transaction for every row."""
        topics = {self._topics.name(*address): address for address in sorted(addresses)}
        forbidden = await self._topics.log.forbidden(topics) if topics else set()
        for topic, address in topics.items():
            if topic in forbidden:
                why = f"This user may not write to topic {topic}. Grant it the ACLs that docs/security.md lists."
                self._holds.hold_topic(address, why)
                continue
            try:
                await self._topics.require_writable([topic])
            except SagabusError as error:
                self._holds.hold_topic(address, str(error))

    def _unchecked_topics(self) -> Topics:
        """Not the process's own, which remember a topic that has since been changed, and has failed a commit."""
        shared = self._batch.topics
        return Topics(shared.log, shared.namespace, shared.partitions)

    async def _query[T](self, read: Callable[[Sql], T]) -> T:
        def delete_and_read(sql: Sql) -> T:
            if self._sent:
                self._delete_sent(sql)
            return read(sql)

        found: T = await self._transact(delete_and_read)
        self._sent, self._read_at = {}, self._batch.now()
        return found

    def _delete_sent(self, sql: Sql) -> None:
        # A number may be used again, by SQLite or after a restore, but an id may not.
        (numbers, of_numbers), (ids, of_ids) = listed("number", self._sent.values()), listed("id", self._sent)
        statement = f"DELETE FROM sagabus_outbox WHERE number IN ({numbers}) AND id IN ({ids}) RETURNING number"
        sql.execute(statement, of_numbers | of_ids)

    def _list(self, sql: Sql, wanted: int) -> list[int]:
        """In one statement and from the start, with no cursor, because a row with a low number may commit late."""
        held, (is_held, values) = self._holds.rows, self._for_held_topics()
        query = f"SELECT number, id FROM sagabus_outbox WHERE outbox = :outbox AND NOT {is_held} ORDER BY number"
        found = sql.execute(f"{query} LIMIT :most", values | {"most": len(held) + wanted})
        return [number for number, id in found if (number, id) not in held]

    def _count_for_held_topics(self, sql: Sql) -> int:
        is_held, values = self._for_held_topics()
        return int(
            sql.execute(f"SELECT count(*) FROM sagabus_outbox WHERE outbox = :outbox AND {is_held}", values)[0][0]
        )

    def _for_held_topics(self) -> tuple[str, dict[str, Any]]:
        """A condition, and its values with the outbox's name."""
        names, values = listed("topic", map(".".join, sorted(self._holds.topics)))
        condition = f"(service || '.' || channel IN ({names}))" if values else "FALSE"
        return condition, values | {"outbox": self._batch.service}
