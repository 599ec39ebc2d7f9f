"""A service's books, in SQLite. They stand for the outside world: nothing here is part of a Kafka transaction.

Two rules make that safe, and hold for any database or API. An entry is keyed by its TransactionId, so a call that
comes again adds nothing. Voiding leaves a row even where there was no entry, so a call that comes late cannot land.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sagabus import Context, Fail, Participant, Settings

# NORMAL survives kill -9. To survive a power cut as well, use FULL.
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (
    transaction_id TEXT PRIMARY KEY, process_id TEXT, account TEXT, amount INTEGER, void INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY, balance INTEGER) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS posted AFTER INSERT ON entries WHEN NOT new.void BEGIN
    INSERT INTO balances VALUES (new.account, new.amount) ON CONFLICT DO UPDATE SET balance = balance + new.amount;
END;
CREATE TRIGGER IF NOT EXISTS voided AFTER UPDATE ON entries WHEN NOT old.void BEGIN
    UPDATE balances SET balance = balance - old.amount WHERE account = old.account;
END;
"""


class Ledger:
    """Each change is one statement, so it is whole or absent whichever process is killed."""

    def __init__(self, service: str) -> None:
        settings = Settings.load()
        folder = Path(os.environ.get("SHOP_LEDGERS") or settings.state_dir / f"{settings.namespace}.ledgers")
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()  # `def` handlers run in threads
        self._db = sqlite3.connect(folder / f"{service}.db", timeout=60, isolation_level=None, check_same_thread=False)
        with (folder / "setup.lock").open("w") as setup:
            fcntl.flock(setup, fcntl.LOCK_EX)  # SQLite does not wait for another process that is turning WAL on
            self._db.executescript(SCHEMA)

    def post(self, ctx: Context, account: str, amount: int, floor: int | None = None) -> bool:
        """Add to an account, once. Returns False, with nothing changed, if that would take it below `floor`."""
        self._execute(
            "INSERT INTO entries SELECT :id, :run, :account, :amount, FALSE WHERE :floor IS NULL"
            " OR :amount + ifnull((SELECT balance FROM balances WHERE account = :account), 0) >= :floor"
            " ON CONFLICT DO NOTHING",
            {"id": ctx.transaction_id, "run": ctx.process_id, "account": account, "amount": amount, "floor": floor},
        )
        found = self._execute("SELECT void FROM entries WHERE transaction_id = ?", [ctx.transaction_id])
        if found == [(True,)]:
            raise Fail("This transaction has already been compensated.")
        return bool(found)

    def void(self, ctx: Context) -> None:
        """Undo the transaction that this compensation names, whether it has landed, will try to, or never will."""
        self._execute(
            "INSERT INTO entries VALUES (?, ?, '', 0, TRUE) ON CONFLICT DO UPDATE SET void = TRUE",
            [ctx.original.transaction_id, ctx.process_id],
        )

    def standing(self) -> list[tuple[str, str, int]]:
        """The ProcessId, account and amount of every entry that is not void."""
        return self._execute("SELECT process_id, account, amount FROM entries WHERE NOT void")

    def total(self, process_id: str) -> int:
        """Of that run's entries that are not void."""
        return int(
            self._execute("SELECT total(amount) FROM entries WHERE process_id = ? AND NOT void", [process_id])[0][0]
        )

    def balances(self) -> dict[str, int]:
        return dict(self._execute("SELECT account, balance FROM balances"))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _execute(self, sql: str, values: Any = ()) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()


def keep_ledger(participant: Participant) -> None:
    """Open the participant's ledger while it runs. Its handlers then ask for it by type."""

    @participant.lifespan
    async def opened() -> AsyncIterator[Ledger]:
        with closing(Ledger(participant.name)) as ledger:
            yield ledger
