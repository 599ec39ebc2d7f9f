"""Only the inbox ends a handler's transaction. `atomic` refuses Django's own ways to end it, and this the others."""

import re
import sqlite3
from collections.abc import Callable
from typing import Any

from sagabus.errors import DefinitionError, Unavailable
from sagabus.participant.blocks import running_block
from sagabus.transactional import endings

_WRITES_NOTHING = re.compile(r"[\s(]*(SELECT|SAVEPOINT|RELEASE|ROLLBACK)\b", re.I)


class Guard:
    def __init__(self, connection: Any) -> None:
        self._connection, self._driver = connection, connection.connection
        self._is_sqlite = connection.vendor == "sqlite"
        self._denied = ""
        connection.execute_wrappers.append(self._executing)
        if self._is_sqlite:
            self._driver.set_authorizer(self._authorize)

    def check_unwritten(self) -> None:
        """Raises unless a rollback now leaves none of the handler's writes, and its failure is its own."""
        if self._connection.closed_in_transaction or getattr(self._driver, "closed", False):
            raise Unavailable(endings.LOST)
        if not self._is_sqlite:
            self._check_open()

    def explain(self, error: Exception) -> None:
        if self._denied and endings.is_denial(error):
            raise DefinitionError(self._denied) from error

    def remove(self) -> None:
        if self._executing in self._connection.execute_wrappers:
            self._connection.execute_wrappers.remove(self._executing)
            if self._is_sqlite and not self._connection.closed_in_transaction:
                self._driver.set_authorizer(None)

    def _executing(self, execute: Callable[..., Any], statement: Any, *rest: Any) -> Any:
        self._check_open()
        text = statement.as_string(self._driver) if hasattr(statement, "as_string") else str(statement)
        match endings.ending_in(text):
            case "commit":
                raise DefinitionError(endings.COMMITS)
            case "rollback":
                raise DefinitionError("A handler must not roll back. Return a failure, or use a nested `atomic`.")
        if (block := running_block.get()) is not None and not _WRITES_NOTHING.match(text):
            raise DefinitionError(
                f'Block "{block}" writes in the inbox\'s transaction. A rollback would undo that, and a retry would '
                "skip the block. Write outside the block: the inbox already has it happen once."
            )
        return execute(statement, *rest)

    def _check_open(self) -> None:
        if self._is_sqlite and not self._driver.in_transaction:
            raise DefinitionError(endings.ROLLED_BACK)
        if endings.is_idle(self._driver):
            raise DefinitionError(endings.ENDED)

    def _authorize(self, action: int, detail: str | None, *_: str | None) -> int:
        if why := endings.objection(action, detail, not self._driver.in_transaction):
            self._denied = why
        return sqlite3.SQLITE_DENY if why else sqlite3.SQLITE_OK
