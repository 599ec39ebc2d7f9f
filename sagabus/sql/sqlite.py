"""Real transactions on SQLite.

Python's driver begins one only before a statement whose first word is INSERT, UPDATE, DELETE or REPLACE, and never in
autocommit mode. Any other write, a savepoint's included, would commit at once, and outlast a failure.
"""

from typing import Any

from sqlalchemy import Connection, event


def make_transactional(connection: Connection) -> None:
    """For as long as this `Connection` lives. The engine, which the application shares, is left as it is."""
    pooled = connection.connection
    driver: Any = pooled.driver_connection

    def begin(_: Connection, cursor: Any, statement: str, *__: Any) -> None:
        # An engine may have its own listener that says BEGIN.
        if not driver.in_transaction and not statement.lstrip().upper().startswith("BEGIN"):
            # A transaction that has read cannot wait for the write lock, so it is taken first.
            cursor.execute("BEGIN IMMEDIATE")

    def ending(statement: str) -> Any:
        def end(_: Connection) -> None:
            # With `autocommit=False` the driver ends and begins transactions rightly itself, and must be left to.
            if not connection.invalidated and driver.in_transaction and _autocommit(driver) is not False:
                cursor = pooled.cursor()
                cursor.execute(statement)
                cursor.close()

        return end

    event.listen(connection, "before_cursor_execute", begin)
    event.listen(connection, "commit", ending("COMMIT"))
    event.listen(connection, "rollback", ending("ROLLBACK"))


def _autocommit(driver: Any) -> Any:
    """The setting of Python 3.12 and later. aiosqlite wraps the connection that has it."""
    return getattr(getattr(driver, "_conn", driver), "autocommit", None)
