"""The outbox on Django's transactions."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from sagabus.django.calls import only_connection
from sagabus.django.transaction import Atomic, check_database, pool_size
from sagabus.log.meta import Meta
from sagabus.transactional.outbox import Outbox
from sagabus.transactional.statements import Sql
from sagabus.worker.virtual_time import on_virtual_time

_INSERT = """
    INSERT INTO sagabus_outbox (outbox, id, format, service, channel, key, value, headers)
    VALUES (:outbox, :id, :format, :service, :channel, :key, :value, :headers) RETURNING number
"""


class DjangoOutbox(Outbox[None]):
    """Sends messages only if the `transaction.atomic(using)` around the call commits: `outbox.start(order, "17")`.

    Run the outbox, as you would a participant, to relay them to Kafka. Its name must be unique within a namespace.
    """

    def __init__(self, name: str, using: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__(name)
        check_database(using)
        self._using, self._thread = using, ThreadPoolExecutor(1, f"{name}-relay")

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        """Internal: entered for as long as the relay runs."""
        self._is_inline = on_virtual_time()
        try:
            yield
        finally:
            if not self._is_inline:
                self._thread.submit(connections.close_all)

    def _add(self, row: dict[str, Any]) -> None:
        Atomic(self._using).execute(_INSERT, row)

    async def _transact[T](self, function: Callable[[Sql], T]) -> T:
        async with only_connection() if self._is_inline else contextlib.nullcontext():
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._transact_here, function)

    def _transact_here[T](self, function: Callable[[Sql], T]) -> T:
        """The relay keeps its connection whatever CONN_MAX_AGE says, or it would connect ten times a second."""
        atomic = Atomic(self._using)
        try:
            atomic.begin()
            found = function(atomic)
            atomic.commit()
        finally:
            atomic.roll_back()
            if pool_size(self._using) and not self._is_inline:
                atomic.connection.close()
        return found
