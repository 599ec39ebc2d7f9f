"""An `atomic` block that is entered and left by separate calls, all in one thread."""

import contextlib
import logging
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.db import Error, InterfaceError, OperationalError, connections, transaction

from sagabus.errors import DefinitionError
from sagabus.transactional.endings import idle_limit
from sagabus.transactional.statements import DIALECTS

logger = logging.getLogger("sagabus")


def check_database(using: str) -> None:
    if not apps.is_installed("sagabus.django"):
        raise DefinitionError('Add "sagabus.django" to INSTALLED_APPS, and run `manage.py migrate` for its tables.')
    if using not in connections:
        raise DefinitionError(f"There is no database {using!r} in DATABASES. Give one of: {', '.join(connections)}.")
    if (vendor := connections[using].vendor) not in DIALECTS:
        raise DefinitionError(f"sagabus.django works on PostgreSQL and SQLite, and database {using!r} is {vendor}.")
    if not connections.settings[using]["AUTOCOMMIT"]:
        raise DefinitionError(f"Database {using!r} has AUTOCOMMIT off, so `atomic` would not commit. Give another.")


def pool_size(using: str) -> int | None:
    """None without psycopg's pool."""
    pool = getattr(connections[using], "pool", None)
    return int(pool.max_size) if pool else None


class Atomic:
    def __init__(self, using: str) -> None:
        self.connection: Any = connections[using]
        self.dialect: str = self.connection.vendor
        # Only a test has a block open already.
        self._depth = len(self.connection.atomic_blocks)

    def begin(self) -> None:
        connection = self.connection
        may_be_stale = connection.connection is not None and not self._depth
        if self.dialect == "postgresql":
            connection.health_check_done = True  # the first statement is check enough, and saves a round trip
        try:
            self._enter()
        except OperationalError, InterfaceError:
            self.roll_back()
            if not may_be_stale:
                raise
            self._enter()

    def execute(self, statement: str, values: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
        with self.connection.cursor() as cursor:
            cursor.execute(_in_pyformat(statement), values)
            rows: Sequence[Sequence[Any]] = cursor.fetchall()
        return rows

    def commit(self) -> None:
        if len(self.connection.atomic_blocks) != self._depth + 1:
            raise DefinitionError("The handler left an `atomic` block open, or closed one too many. Use `with`.")
        self._has_committed = False
        if self.connection.run_on_commit and not self._depth:
            self.connection.run_on_commit.insert(0, (set(), self._committed, False))
        try:
            self._block.__exit__(None, None, None)
        except Exception:
            if not self._has_committed:
                raise
            logger.exception("An `on_commit` function raised. The handler's writes and its answer stand.")

    def roll_back(self) -> None:
        """Does nothing after a commit. If the connection is lost, Django drops it and the database rolls back."""
        while len(blocks := self.connection.atomic_blocks) > self._depth:
            with contextlib.suppress(Error):
                blocks[-1].__exit__(Exception, None, None)

    def _enter(self) -> None:
        self._block = transaction.atomic(self.connection.alias)
        self._block.__enter__()
        if self.dialect == "postgresql" and not self._depth:
            self.execute(idle_limit(), {})

    def _committed(self) -> None:
        self._has_committed = True


@lru_cache(64)
def _in_pyformat(statement: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", statement)
