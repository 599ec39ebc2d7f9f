"""The inbox on Django's transactions."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from sagabus.django.calls import only_connection, own_thread
from sagabus.django.guard import Guard
from sagabus.django.transaction import Atomic, check_database, pool_size
from sagabus.errors import DefinitionError
from sagabus.participant.call import Call
from sagabus.participant.call_thread import CallThread
from sagabus.participant.invocation import invoke
from sagabus.participant.threads import in_thread
from sagabus.plan.signatures import Wanted
from sagabus.transactional.inbox import TransactionalInbox
from sagabus.transactional.statements import TAKE_WRITE_LOCK, Sql
from sagabus.worker.virtual_time import on_virtual_time


class _Transaction:
    """Each step goes to the call's thread, since Django keeps its connections by thread."""

    def __init__(self, using: str, thread: CallThread, for_handler: bool) -> None:
        self._using, self._thread, self._for_handler = using, thread, for_handler
        self._atomic: Atomic | None = None
        self._guard: Guard | None = None

    async def begin(self) -> None:
        await in_thread(self._thread, self._begin)

    async def query[T](self, function: Callable[[Sql], T]) -> T:
        return await self._with_atomic(function)

    async def commit(self) -> None:
        await self._with_atomic(self._commit)

    async def begin_again(self) -> None:
        await in_thread(self._thread, self._begin_again)

    async def close(self) -> None:
        if self._atomic:
            await in_thread(self._thread, self._roll_back)

    def is_doomed(self) -> bool:
        return bool(self._atomic and self._atomic.connection.needs_rollback)

    def explain(self, error: Exception) -> None:
        if self._guard:
            self._guard.explain(error)

    async def _with_atomic[T](self, function: Callable[[Any], T]) -> T:
        found: T = await in_thread(self._thread, lambda: function(self._atomic))
        return found

    def _begin(self) -> None:
        self._atomic = atomic = Atomic(self._using)
        atomic.begin()
        if self._for_handler:
            if atomic.dialect == "sqlite":
                atomic.execute(TAKE_WRITE_LOCK, {})
            self._guard = Guard(atomic.connection)

    def _commit(self, atomic: Atomic) -> None:
        if self._guard:
            self._guard.remove()
        atomic.commit()
        self._atomic = None

    def _begin_again(self) -> None:
        if self._guard:
            self._guard.check_unwritten()
        self._roll_back()
        self._begin()

    def _roll_back(self) -> None:
        if self._guard:
            self._guard.remove()
        if self._atomic:
            self._atomic.roll_back()


class DjangoInbox(TransactionalInbox[_Transaction]):
    """Runs every handler in `transaction.atomic(using)`, and commits its answer with its writes.

    Write `Participant("bank", inbox=DjangoInbox())`. Handlers use the ORM as they would in a view.
    """

    takes_every_call = True

    def __init__(self, using: str = DEFAULT_DB_ALIAS) -> None:
        check_database(using)
        self._using = using

    def provides(self, wanted: Wanted) -> bool:
        """Internal: the ORM finds the transaction by itself, so no parameter is given it."""
        return False

    async def run(self, call: Call) -> None:
        """Internal: call the handler in a database transaction, unless its result is already stored."""
        async with only_connection() if on_virtual_time() else contextlib.nullcontext(), own_thread(call):
            await super().run(call)

    def _width(self) -> int:
        return 1 if connections[self._using].vendor == "sqlite" else pool_size(self._using) or sys.maxsize

    @contextlib.asynccontextmanager
    async def _transaction(self, call: Call, for_handler: bool) -> AsyncIterator[_Transaction]:
        async with own_thread(call) as thread:
            transaction = _Transaction(self._using, thread, for_handler)
            try:
                await transaction.begin()
                yield transaction
            except Exception as error:
                transaction.explain(error)
                raise
            finally:
                await transaction.close()

    async def _invoke(self, call: Call, transaction: _Transaction) -> None:
        await invoke(call, call.job.handler.resources)
        if call.verdict == "success" and transaction.is_doomed():
            raise DefinitionError(
                "The handler succeeded in a transaction that must be rolled back, after `set_rollback` or an error "
                "that it caught. Return a failure, or put what may raise in a nested `atomic`."
            )
