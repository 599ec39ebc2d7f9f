"""Only the inbox ends a handler's transaction: otherwise its record could say the opposite of what was written."""

from typing import Any, NoReturn

from sqlalchemy import Connection

from sagabus.errors import DefinitionError
from sagabus.sql.events import listen
from sagabus.transactional.endings import COMMITS


class Guard:
    """What both databases share. It lasts as long as one `Connection`, and leaves the engine as it is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pooled: Any = connection.connection
        self._driver: Any = self._pooled.driver_connection
        self._may_commit = self._tried_to_commit = False
        connection.commit = self._pooled.commit = _refuse_commit  # type: ignore[method-assign]
        listen(connection, "commit", self._committing)

    def begun(self) -> None:
        """Called once SQLAlchemy has begun a transaction for the inbox."""

    def check_unwritten(self) -> None:
        """Raises unless a rollback now leaves none of the handler's writes."""
        if self._tried_to_commit:
            _refuse_commit()

    def allow_commit(self) -> None:
        self._may_commit = True
        del self._pooled.commit

    def explain(self, error: Exception) -> None:
        """Raises a clearer error, if this one is the database's way to report the guard's refusal."""

    def remove(self) -> None:
        """Called before the connection goes back to the pool."""
        vars(self._pooled).pop("commit", None)

    def _committing(self, connection: Connection) -> None:
        if not self._may_commit:
            self._tried_to_commit = True
            # SQLAlchemy does not roll back after a commit that raised, so the writes would go back to the pool.
            self._roll_back(connection)
            self._pooled.rollback()
            _refuse_commit()

    def _roll_back(self, connection: Connection) -> None:
        """For a driver whose own `rollback` may do nothing."""

    def _execute(self, statement: str) -> None:
        cursor = self._pooled.cursor()
        cursor.execute(statement)
        cursor.close()


def _refuse_commit() -> NoReturn:
    raise DefinitionError(COMMITS)
