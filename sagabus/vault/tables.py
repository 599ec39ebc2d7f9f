"""The subjects' keys in SQL."""

import contextlib
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    inspect,
    literal,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from sagabus.errors import Inaccessible
from sagabus.vault.connections import Connections, Work
from sagabus.vault.rows import KeyRow

metadata = MetaData()

vault = Table(
    "sagabus_vault",
    metadata,
    Column("format", Integer, primary_key=True, autoincrement=False),
    Column("master", Text, nullable=False),
)

keys = Table(
    "sagabus_vault_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subject", Text, unique=True),
    Column("master", Text),
    Column("wrapped", LargeBinary),
)

_FORMAT = 1
_PAGE = 1000
_ROWS = select(keys.c.id, keys.c.master, keys.c.wrapped)
_BY_ID, _BY_SUBJECT = (_ROWS.where(column == bindparam("wanted")) for column in (keys.c.id, keys.c.subject))


class SqlRows:
    def __init__(self, database: object) -> None:
        self._connections = Connections(database)
        self.where = self._connections.where
        self._insert = postgresql.insert if self._connections.dialect == "postgresql" else sqlite.insert
        self._has_tables = self._is_set_up = False

    def set_up(self, master: str) -> None:
        def work(connection: Connection) -> None:
            for table in vault, keys:
                with contextlib.suppress(DBAPIError):  # another process may be creating it, and then has
                    table.create(connection, checkfirst=True)
                table.create(connection, checkfirst=True)
            connection.execute(self._insert(vault).values(format=_FORMAT, master=master).on_conflict_do_nothing())

        if not self._is_set_up:
            self._connections.run(work)
            self._has_tables = self._is_set_up = True

    def master(self) -> str:
        master: str | None = self._run(lambda connection: connection.scalar(select(vault.c.master)))
        if master is None:
            raise self._no_vault()
        return master

    def set_master(self, master: str) -> None:
        self._change(update(vault).values(master=master))

    def by_id(self, key_id: str) -> KeyRow | None:
        return next(iter(self._select(_BY_ID, wanted=key_id)), None)

    def by_subject(self, subject: str) -> KeyRow | None:
        return next(iter(self._select(_BY_SUBJECT, wanted=subject)), None)

    def add(self, subject: str, row: KeyRow) -> None:
        values = select(literal(row.id), literal(subject), vault.c.master, literal(row.wrapped, LargeBinary))
        # The lock makes `set_master` wait, so that a rewrap cannot miss this row.
        values = values.where(vault.c.master == row.master).with_for_update(read=True)
        self._change(self._insert(keys).from_select(list(keys.c), values).on_conflict_do_nothing())

    def erase(self, subject: str) -> bool:
        def work(connection: Connection) -> int:
            if self._connections.dialect == "sqlite":
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
            return connection.execute(erasing).rowcount

        erasing = update(keys).where(keys.c.subject == subject).values(subject=None, master=None, wrapped=None)
        return self._run(work) > 0

    def not_under(self, master: str, after: str) -> list[KeyRow]:
        return self._select(_ROWS.where(keys.c.master != master, keys.c.id > after).order_by(keys.c.id).limit(_PAGE))

    def replace(self, old: KeyRow, new: KeyRow) -> bool:
        unchanged = update(keys).where(keys.c.id == old.id, keys.c.master == old.master)
        return self._change(unchanged.values(master=new.master, wrapped=new.wrapped)) > 0

    def _select(self, query: Any, **parameters: str) -> list[KeyRow]:
        return self._run(lambda connection: [KeyRow(*row) for row in connection.execute(query, parameters)])

    def _change(self, statement: Any) -> int:
        return self._run(lambda connection: connection.execute(statement).rowcount)

    def _run[T](self, work: Work[T]) -> T:
        """Only sealing creates the tables, so that nothing is opened or forgotten in the wrong database."""
        self._has_tables = self._has_tables or self._connections.run(_has_tables)
        if not self._has_tables:
            raise self._no_vault()
        return self._connections.run(work)

    def _no_vault(self) -> Inaccessible:
        return Inaccessible(f"{self.where} holds no vault: nothing was ever sealed with it. Check the vault's URL.")


def _has_tables(connection: Connection) -> bool:
    return inspect(connection).has_table(keys.name, connection.schema_for_object(keys))
