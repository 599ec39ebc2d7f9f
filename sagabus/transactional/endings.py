"""What ends a transaction before the inbox does, and how long a frozen process may keep one open."""

import re
import sqlite3
from typing import Any, Literal

COMMITS = "A handler must not commit the inbox's connection. It commits with the answer: just return."
SCRIPTS = f"{COMMITS} `executescript` commits too, so execute its statements one at a time."
ENDED = (
    "The handler ended the inbox's transaction through the driver, so its writes may or may not be there. Check them, "
    "and leave commit and rollback to the inbox."
)
ROLLED_BACK = (
    "The transaction was rolled back under the handler, which went on: its earlier writes are gone. ROLLBACK, "
    "`OR ROLLBACK` and `RAISE(ROLLBACK)` do that. Use ABORT in their place, or let the error end the handler."
)
LOST = "The connection to the database was lost under the handler, so the failure that it gave does not count."

IDLE_LIMIT = "60s"

# Comments and quoted text, in which a semicolon ends no statement.
_INERT = re.compile(r"""--[^\n]*|/\*.*?\*/|\bE'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1""", re.I | re.S)
_MAY_END = re.compile(r"commit|end|rollback|abort", re.I)
# END also closes the body of a function, so it counts only as the first statement.
_COMMIT = re.compile(r"(?:^|;)\s*COMMIT\b|^\s*END\b", re.I)
_ROLLBACK = re.compile(r"(?:^|;)\s*(?:ROLLBACK|ABORT)\b(?!(?:\s+\w+)?\s+TO\b)", re.I)
_IDLE = 0


def idle_limit() -> str:
    """For PostgreSQL. A limit that the server, the role or the connection already sets is the operator's own choice."""
    return f"""
        SELECT set_config('idle_in_transaction_session_timeout', '{IDLE_LIMIT}', true)
        WHERE current_setting('idle_in_transaction_session_timeout') = '0'
    """


def ending_in(statement: str) -> Literal["commit", "rollback"] | None:
    if not _MAY_END.search(statement):
        return None
    bare = _INERT.sub(" ", statement)
    return "commit" if _COMMIT.search(bare) else "rollback" if _ROLLBACK.search(bare) else None


def is_idle(driver: Any) -> bool:
    """Each reply of PostgreSQL tells its driver whether a transaction is open, so this sends nothing."""
    if hasattr(driver, "is_in_transaction"):  # asyncpg
        return not driver.is_in_transaction()
    return bool(getattr(getattr(driver, "info", None), "transaction_status", None) == _IDLE)


def objection(action: int, detail: str | None, was_rolled_back: bool) -> str:
    """For an authorizer of SQLite: why it must deny this action of a handler, if it must."""
    if action == sqlite3.SQLITE_TRANSACTION and detail == "COMMIT":
        return SCRIPTS
    return ROLLED_BACK if was_rolled_back else ""


def is_denial(error: BaseException) -> bool:
    """Whether it is how SQLite reports that an authorizer has denied an action."""
    return any(words in str(error) for words in ("not authorized", "is prohibited"))
