"""Running a handler in a transaction that also records what came of it.

Kafka can fence a stalled owner's answers but not its writes, so the database's row is what decides.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from sagabus.errors import Refused
from sagabus.participant.call import Call
from sagabus.participant.inbox import Inbox
from sagabus.participant.invocation import invoke
from sagabus.participant.jobs import FORGOTTEN, Recorded
from sagabus.participant.original import Original
from sagabus.plan.signatures import Problem, Wanted
from sagabus.sql.database import Database, Transaction
from sagabus.sql.results import SWEPT_AT_ONCE, Result, Rows, sweep, written
from sagabus.wire.builtin import Payload

_ASYNC, _PLAIN = {AsyncConnection, AsyncSession}, {Connection, Session}
_SWEEP_EVERY = 60_000


class SqlInbox(Inbox):
    """Commits a handler's SQL writes together with its answer: `Participant("bank", inbox=SqlInbox(engine))`.

    On an async engine `async def` handlers ask for an `AsyncConnection` or an `AsyncSession`. On a plain one `def`
    handlers ask for a `Connection` or a `Session`. As many handlers run at once as the engine's pool is large.
    """

    def __init__(self, engine: Engine | AsyncEngine) -> None:
        self._database = Database(engine)
        self._next_sweep = 0

    def provides(self, wanted: Wanted) -> bool:
        """Internal: whether a handler's parameter is to be given the database transaction."""
        ours, others = (_ASYNC, _PLAIN) if self._database.is_async else (_PLAIN, _ASYNC)
        if any(cls in wanted.types for cls in others):
            names = " or ".join(sorted(cls.__name__ for cls in ours))
            raise Problem(f"asks for {wanted}, which its inbox's engine cannot give. Ask for {names}.")
        return any(cls in wanted.types for cls in ours)

    @contextlib.asynccontextmanager
    async def running(self, participant: str, retention: int) -> AsyncIterator[None]:
        """Internal: entered for as long as the participant runs."""
        # It does not connect yet: a database that is down at start-up is waited for, as at any other time.
        self._turns = asyncio.Semaphore(self._database.width)
        yield

    async def run(self, call: Call) -> None:
        """Internal: call the handler in a database transaction, unless its result is already stored."""
        async with self._turns:
            now = call.batch.now()
            if now >= self._next_sweep:
                await self._sweep(now)
            if 0 < call.job.expires <= now:
                raise TimeoutError("It expired while it waited for a connection to the database.")
            async with self._database.transaction(for_handler=True) as transaction:
                await _Attempt(self._database, transaction, call).run()

    async def _sweep(self, now: int) -> None:
        self._next_sweep = now + _SWEEP_EVERY
        async with self._database.transaction() as transaction:
            if await transaction.run(sweep, now) == SWEPT_AT_ONCE:
                self._next_sweep = now
            await transaction.commit()


class _Attempt:
    def __init__(self, database: Database, transaction: Transaction, call: Call) -> None:
        self._database, self._transaction, self._call, self._rows = database, transaction, call, Rows(call)
        self._state: str | None = None
        # Most calls are the first of their transaction, and save a statement by looking only as they record.
        job = call.job
        self._looks_first = bool(job.undoes or job.attempt > 1 or job.envelope.suspect or call.runtime.state)

    async def run(self) -> None:
        call, transaction = self._call, self._transaction
        stored, original = await transaction.run(self._hold) if self._looks_first else (None, None)
        if stored is None:
            if self._may_have_been_swept():
                raise Refused(FORGOTTEN)  # Kafka's record of errors can outlive the row of a commit that seemed to fail
            self._prepare(original)
            await self._handle()
            failure = None if call.verdict == "success" else written(call)
            if failure or not await transaction.run(self._record):
                # The writes are dropped. If another owner has recorded a result by now, that one stands.
                await transaction.begin_again()
                stored, _ = await transaction.run(self._hold, failure)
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

    def _hold(self, connection: Connection, result: str | None = None) -> tuple[str | None, str | None]:
        """Lock the rows, and give the stored results of this transaction and of the one that it undoes."""
        job, rows = self._call.job, self._rows
        if self._call.runtime.state:
            self._state = rows.state(connection)
        original = rows.merge(connection, job.undoes, undone=True).result if job.undoes else None
        row = rows.merge(connection, job.id, result)
        if row.undone:
            raise Refused("It has already been compensated.")
        return row.result, original

    def _record(self, connection: Connection) -> bool:
        call = self._call
        if not self._looks_first:
            return self._rows.add(connection, call.job.id, written(call))
        self._rows.merge(connection, call.job.id, written(call))
        if call.new_state not in (None, self._state):
            self._state = self._rows.state(connection, call.new_state)
        return True

    def _prepare(self, original: str | None) -> None:
        call, job = self._call, self._call.job
        call.stored_state = self._state
        if original and (result := Result.read(original)).verdict == "success":
            call.original = Original(job.undoes, Payload(type=result.type, text=result.text))
            if (Recorded.load(call.batch.table, job.key, job.undoes) or Recorded()).verdict != "success":
                call.outgoing += result.outgoing  # they committed here, and never reached Kafka

    async def _handle(self) -> None:
        call, handler, connection = self._call, self._call.job.handler, self._transaction.connection
        given: Any = self._database.for_handler(connection)
        resources = dict.fromkeys(handler.inbox_params, given) | handler.resources
        names = [name for name, each in handler.inbox_params.items() if {Session, AsyncSession} & set(each.types)]
        if not names:
            return await invoke(call, resources)
        # Joined in this mode, a session's `commit` only flushes.
        kind = AsyncSession if self._database.is_async else Session
        session = kind(given, join_transaction_mode="rollback_only", expire_on_commit=False)
        plain = session.sync_session if isinstance(session, AsyncSession) else session
        await invoke(call, resources | dict.fromkeys(names, session))
        if call.verdict == "success":
            await self._transaction.run(lambda _: plain.commit())
