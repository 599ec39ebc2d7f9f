"""On PostgreSQL: how long a frozen process keeps its locks, and who may end a handler's transaction."""

import re
from typing import Any

from sqlalchemy import Connection, event

from sagabus.errors import DefinitionError
from sagabus.sql.guard import COMMITS, Guard

# A limit that the server, the role or the engine already sets is the operator's own choice.
_LIMIT = """
    SELECT set_config('idle_in_transaction_session_timeout', '{}', true)
    WHERE current_setting('idle_in_transaction_session_timeout') = '0'
"""
IDLE_LIMIT = "60s"

# Comments and quoted text, in which a semicolon ends no statement.
_INERT = re.compile(r"""--[^\n]*|/\*.*?\*/|\bE'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1""", re.I | re.S)
_MAY_END = re.compile(r"commit|end|rollback|abort", re.I)
# END also closes the body of a function, so it counts only as the first statement.
_COMMIT = re.compile(r"(?:^|;)\s*COMMIT\b|^\s*END\b", re.I)
_ROLLBACK = re.compile(r"(?:^|;)\s*(?:ROLLBACK|ABORT)\b(?!(?:\s+\w+)?\s+TO\b)", re.I)
_IDLE = 0
_ENDED = (
    "The handler ended the inbox's transaction through the driver, so its writes may or may not be there. Check them, "
    "and leave commit and rollback to the inbox."
)


class PostgresGuard(Guard):
    """An error that a handler catches needs no guard: the server refuses all that follows, the inbox's record too."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._is_open = self._was_rolled_back = False
        event.listen(connection, "before_cursor_execute", self._executing)
        event.listen(connection, "after_cursor_execute", self._executed)
        event.listen(connection, "rollback", self._roll_back)

    def check_unwritten(self) -> None:
        super().check_unwritten()
        if not self._was_rolled_back:
            self._check_open()

    def _executing(self, _: Connection, __: Any, statement: str, *___: Any) -> None:
        if self._was_rolled_back:
            raise DefinitionError("The handler rolled back and then went on. Return a failure, or use `begin_nested`.")
        self._check_open()
        if _MAY_END.search(statement):
            bare = _INERT.sub(" ", statement)
            if _COMMIT.search(bare):
                raise DefinitionError(COMMITS)
            self._was_rolled_back = bool(_ROLLBACK.search(bare))

    def _executed(self, *_: Any) -> None:
        self._is_open = True

    def _roll_back(self, connection: Connection) -> None:
        self._is_open = self._was_rolled_back = False

    def _check_open(self) -> None:
        """Each reply of the server tells the driver whether a transaction is open, so this sends nothing."""
        if not self._is_open or self._connection.invalidated:
            return
        if hasattr(self._driver, "is_in_transaction"):  # asyncpg
            is_idle = not self._driver.is_in_transaction()
        else:
            is_idle = getattr(getattr(self._driver, "info", None), "transaction_status", None) == _IDLE
        if is_idle:
            raise DefinitionError(_ENDED)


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
