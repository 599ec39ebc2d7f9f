"""Bounding how long a frozen process keeps its locks on PostgreSQL."""

from typing import Any

from sqlalchemy import Connection, event

# A limit that the server, the role or the engine already sets is the operator's own choice.
_LIMIT = """
    SELECT set_config('idle_in_transaction_session_timeout', '{}', true)
    WHERE current_setting('idle_in_transaction_session_timeout') = '0'
"""
IDLE_LIMIT = "60s"


def limit_idle_time(connection: Connection) -> None:
    """For each transaction of this `Connection`, from its first statement: until then it holds no lock."""
    pooled, is_limited = connection.connection, False

    def begun(_: Connection) -> None:
        nonlocal is_limited
        is_limited = False

    def limit(_: Connection, __: Any, statement: str, *___: Any) -> None:
        nonlocal is_limited
        # `SET TRANSACTION` must come before any query.
        if not is_limited and statement.lstrip()[:3].upper() != "SET":
            is_limited = True
            cursor = pooled.cursor()
            cursor.execute(_LIMIT.format(IDLE_LIMIT))
            cursor.close()

    event.listen(connection, "begin", begun)
    event.listen(connection, "before_cursor_execute", limit)
