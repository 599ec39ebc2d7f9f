"""On PostgreSQL: how long a frozen process keeps its locks, and who may end a handler's transaction."""

from typing import Any

from sqlalchemy import Connection

from sagabus.errors import DefinitionError
from sagabus.sql.events import listen
from sagabus.sql.guard import Guard
from sagabus.transactional.endings import COMMITS, ENDED, ending_in, idle_limit, is_idle


class PostgresGuard(Guard):
    """An error that a handler catches needs no guard: the server refuses all that follows, the inbox's record too."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._is_open = self._was_rolled_back = False
        listen(connection, "before_cursor_execute", self._executing)
        listen(connection, "after_cursor_execute", self._executed)
        listen(connection, "rollback", self._roll_back)

    def check_unwritten(self) -> None:
        super().check_unwritten()
        if not self._was_rolled_back:
            self._check_open()

    def _executing(self, statement: str) -> None:
        if self._was_rolled_back:
            raise DefinitionError("The handler rolled back and then went on. Return a failure, or use `begin_nested`.")
        self._check_open()
        if (ending := ending_in(statement)) == "commit":
            raise DefinitionError(COMMITS)
        self._was_rolled_back = ending == "rollback"

    def _executed(self, *_: Any) -> None:
        self._is_open = True

    def _roll_back(self, connection: Connection) -> None:
        self._is_open = self._was_rolled_back = False

    def _check_open(self) -> None:
        if self._is_open and not self._connection.invalidated and is_idle(self._driver):
            raise DefinitionError(ENDED)


def limit_idle_time(connection: Connection) -> None:
    """For each transaction of this `Connection`, from its first statement: until then it holds no lock."""
    pooled, is_limited = connection.connection, False

    def begun(_: Connection) -> None:
        nonlocal is_limited
        is_limited = False

    def limit(statement: str) -> None:
        nonlocal is_limited
        # `SET TRANSACTION` must come before any query.
        if not is_limited and statement.lstrip()[:3].upper() != "SET":
            is_limited = True
            cursor = pooled.cursor()
            cursor.execute(idle_limit())
            cursor.close()

    listen(connection, "begin", begun)
    listen(connection, "before_cursor_execute", limit)
