"""Real transactions on SQLite.

Python's driver begins one only before a statement whose first word is INSERT, UPDATE, DELETE or REPLACE, and never in
autocommit mode. Any other write, a savepoint's included, would commit at once, and outlast a failure. The driver also
commits before a script, and SQLite itself rolls back on some errors, which a handler may catch.
"""

import sqlite3
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

from sagabus.errors import DefinitionError
from sagabus.sql.events import listen
from sagabus.sql.guard import Guard
from sagabus.transactional.endings import ROLLED_BACK, is_denial, objection
from sagabus.transactional.statements import TAKE_WRITE_LOCK


class SqliteGuard(Guard):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._is_open = self._is_locked = False
        self._denied = ""
        listen(connection, "before_cursor_execute", self._executing)
        listen(connection, "commit", lambda _: self._end("COMMIT"))
        listen(connection, "rollback", self._roll_back)
        self._set_authorizer(self._authorize)

    def begun(self) -> None:
        # Now, since the handler may go straight to the driver. A plain BEGIN takes no lock.
        if not self._driver.in_transaction:  # an engine may have its own listener that says BEGIN
            self._execute("BEGIN")
        self._is_open, self._is_locked = True, False

    def explain(self, error: Exception) -> None:
        if self._denied and is_denial(error):
            raise DefinitionError(self._denied) from error

    def remove(self) -> None:
        super().remove()
        if not self._connection.closed and not self._connection.invalidated:
            self._set_authorizer(None)

    def _executing(self, statement: str) -> str:
        if not self._is_open:
            if not self._driver.in_transaction and not _is_begin(statement):
                self._execute("BEGIN IMMEDIATE")
        elif not self._driver.in_transaction:
            raise DefinitionError(ROLLED_BACK)
        elif not self._is_locked:
            # A transaction that has read cannot wait for the write lock, so it is taken first.
            self._is_locked = True
            if _is_begin(statement):
                return TAKE_WRITE_LOCK
            self._execute(TAKE_WRITE_LOCK)
        return statement

    def _authorize(self, action: int, detail: str | None, *_: str | None) -> int:
        """SQLite asks as it compiles a statement, and compiles each again once an authorizer is set."""
        is_control = action == sqlite3.SQLITE_TRANSACTION
        if self._may_commit or self._connection.closed:
            return sqlite3.SQLITE_OK
        was_rolled_back = not self._driver.in_transaction and (self._is_open or not is_control)
        if why := objection(action, detail, was_rolled_back):
            self._denied = why
        return sqlite3.SQLITE_DENY if why else sqlite3.SQLITE_OK

    def _roll_back(self, connection: Connection) -> None:
        self._end("ROLLBACK")

    def _end(self, statement: str) -> None:
        self._is_open = False
        # With `autocommit=False` the driver ends and begins transactions rightly itself, and must be left to.
        if not self._connection.invalidated and self._driver.in_transaction and _autocommit(self._driver) is not False:
            self._execute(statement)

    def _set_authorizer(self, authorizer: Callable[..., int] | None) -> None:
        if self._connection.dialect.is_async:
            self._pooled.dbapi_connection.run_async(lambda driver: driver.set_authorizer(authorizer))
        else:
            self._driver.set_authorizer(authorizer)


def _is_begin(statement: str) -> bool:
    return statement.lstrip()[:5].upper() == "BEGIN"


def _autocommit(driver: Any) -> Any:
    """aiosqlite wraps the connection that has it."""
    return getattr(getattr(driver, "_conn", driver), "autocommit", None)
