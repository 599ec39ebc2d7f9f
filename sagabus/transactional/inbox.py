"""Running a handler in a transaction that also records what came of it.

Kafka can fence a stalled owner's answers but not its writes, so the database's row is what decides.
"""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from sagabus.errors import Refused
from sagabus.participant.call import Call
from sagabus.participant.inbox import Inbox
from sagabus.participant.jobs import FORGOTTEN, Recorded
from sagabus.participant.original import Original
from sagabus.transactional.results import SWEPT_AT_ONCE, Result, Rows, sweep, written
from sagabus.transactional.statements import Sql
from sagabus.wire.builtin import Payload

_SWEEP_EVERY = 60_000


class Transaction(Protocol):
    async def query[T](self, function: Callable[[Sql], T]) -> T: ...

    async def commit(self) -> None: ...

    async def begin_again(self) -> None:
        """Drop the handler's writes. Raises unless it is certain that none of them stays."""


class TransactionalInbox[T: Transaction](Inbox):
    _next_sweep = 0

    @abstractmethod
    def _width(self) -> int:
        """How many transactions can be open without one waiting for a pool, or for SQLite's only lock."""

    @abstractmethod
    def _transaction(self, call: Call, for_handler: bool) -> contextlib.AbstractAsyncContextManager[T]:
        """It is rolled back unless it is committed."""

    @abstractmethod
    async def _invoke(self, call: Call, transaction: T) -> None: ...

    @contextlib.asynccontextmanager
    async def running(self, participant: str, retention: int) -> AsyncIterator[None]:
        """Internal: entered for as long as the participant runs."""
        # It does not connect yet: a database that is down at start-up is waited for, as at any other time.
        self._turns = asyncio.Semaphore(self._width())
        yield

    async def run(self, call: Call) -> None:
        """Internal: call the handler in a database transaction, unless its result is already stored."""
        async with self._turns:
            now = call.batch.now()
            if now >= self._next_sweep:
                await self._sweep(call, now)
            if 0 < call.job.expires <= now:
                raise TimeoutError("It expired while it waited for a connection to the database.")
            async with self._transaction(call, for_handler=True) as transaction:
                await _Attempt(transaction, call).run(lambda: self._invoke(call, transaction))

    async def _sweep(self, call: Call, now: int) -> None:
        self._next_sweep = now + _SWEEP_EVERY
        async with self._transaction(call, for_handler=False) as transaction:
            if await transaction.query(lambda sql: sweep(sql, now)) == SWEPT_AT_ONCE:
                self._next_sweep = now
            await transaction.commit()


class _Attempt:
    def __init__(self, transaction: Transaction, call: Call) -> None:
        self._transaction, self._call, self._rows = transaction, call, Rows(call)
        self._state: str | None = None
        # Most calls are the first of their transaction, and save a statement by looking only as they record.
        job = call.job
        self._looks_first = bool(job.undoes or job.attempt > 1 or job.envelope.suspect or call.runtime.state)

    async def run(self, handle: Callable[[], Awaitable[None]]) -> None:
        call, transaction = self._call, self._transaction
        stored, original = await transaction.query(self._hold) if self._looks_first else (None, None)
        if stored is None:
            if self._may_have_been_swept():
                raise Refused(FORGOTTEN)  # Kafka's record of errors can outlive the row of a commit that seemed to fail
            self._prepare(original)
            await handle()
            failure = None if call.verdict == "success" else written(call)
            if failure or not await transaction.query(self._record):
                # The writes are dropped. If another owner has recorded a result by now, that one stands.
                await transaction.begin_again()
                stored, _ = await transaction.query(lambda sql: self._hold(sql, failure))
                if stored is None:
                    raise Refused("Another owner has handled it, and the record of that has just expired.")
        await transaction.commit()
        if stored:
            call.verdict, call.answer_type, call.answer_text, call.outgoing = Result.read(stored)
        # Kafka's copy of the state follows the database's, which may be ahead of it.
        call.new_state = self._state

    def _may_have_been_swept(self) -> bool:
        """An event is handled however old it is, unless it may have been begun so long ago that its row has gone."""
        job, runtime, now = self._call.job, self._call.runtime, self._call.batch.now()
        begun = job.sent if job.envelope.suspect else job.since if job.attempt > 1 else now
        return runtime.may_have_forgotten(job, now) or (not job.tracked and 0 < begun < now - runtime.retention)

    def _hold(self, sql: Sql, result: str | None = None) -> tuple[str | None, str | None]:
        """Lock the rows, and give the stored results of this transaction and of the one that it undoes."""
        job, rows = self._call.job, self._rows
        if self._call.runtime.state:
            self._state = rows.state(sql)
        original = rows.merge(sql, job.undoes, undone=True).result if job.undoes else None
        row = rows.merge(sql, job.id, result)
        if row.undone:
            raise Refused("It has already been compensated.")
        return row.result, original

    def _record(self, sql: Sql) -> bool:
        call = self._call
        if not self._looks_first:
            return self._rows.add(sql, call.job.id, written(call))
        self._rows.merge(sql, call.job.id, written(call))
        if call.new_state not in (None, self._state):
            self._state = self._rows.state(sql, call.new_state)
        return True

    def _prepare(self, original: str | None) -> None:
        call, job = self._call, self._call.job
        call.stored_state = self._state
        if original and (result := Result.read(original)).verdict == "success":
            call.original = Original(job.undoes, Payload(type=result.type, text=result.text))
            if (Recorded.load(call.batch.table, job.key, job.undoes) or Recorded()).verdict != "success":
                call.outgoing += result.outgoing  # they committed here, and never reached Kafka
