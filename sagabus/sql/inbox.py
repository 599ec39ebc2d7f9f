"""The inbox on a SQLAlchemy engine."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from sagabus.participant.call import Call
from sagabus.participant.invocation import invoke
from sagabus.plan.signatures import Problem, Wanted
from sagabus.sql.database import Database, Transaction
from sagabus.transactional.inbox import TransactionalInbox

_ASYNC, _PLAIN = {AsyncConnection, AsyncSession}, {Connection, Session}


class SqlInbox(TransactionalInbox[Transaction]):
    """Commits a handler's SQL writes together with its answer: `Participant("bank", inbox=SqlInbox(engine))`.

    On an async engine `async def` handlers ask for an `AsyncConnection` or an `AsyncSession`. On a plain one `def`
    handlers ask for a `Connection` or a `Session`. As many handlers run at once as the engine's pool is large.
    """

    def __init__(self, engine: Engine | AsyncEngine) -> None:
        self._database = Database(engine)

    def provides(self, wanted: Wanted) -> bool:
        """Internal: whether a handler's parameter is to be given the database transaction."""
        ours, others = (_ASYNC, _PLAIN) if self._database.is_async else (_PLAIN, _ASYNC)
        if any(cls in wanted.types for cls in others):
            names = " or ".join(sorted(cls.__name__ for cls in ours))
            raise Problem(f"asks for {wanted}, which its inbox's engine cannot give. Ask for {names}.")
        return any(cls in wanted.types for cls in ours)

    def _width(self) -> int:
        return self._database.width

    def _transaction(self, call: Call, for_handler: bool) -> AbstractAsyncContextManager[Transaction]:
        return self._database.transaction(for_handler)

    async def _invoke(self, call: Call, transaction: Transaction) -> None:
        handler, connection = call.job.handler, transaction.connection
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
            await transaction.run(lambda _: plain.commit())
