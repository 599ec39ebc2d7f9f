"""What the conformance tests need of a database. `django_project/stores.py` has the same on Django."""

from sqlalchemy import Connection, event, text

from sagabus import Participant
from sagabus.sql import SqlInbox, SqlOutbox, metadata
from tests.sql.bank import BALANCE, TAKE


class SqlStore:
    Db = Connection

    def __init__(self, engine):
        self._engine = engine

    def participant(self, **options):
        return Participant("till", inbox=SqlInbox(self._engine), **options)

    def outbox(self, name):
        metadata.create_all(self._engine)
        return SqlOutbox(name, self._engine)

    def commit(self, insert):
        with self._engine.begin() as db:
            db.execute(insert)

    def scalar(self, query=BALANCE):
        with self._engine.begin() as db:
            return db.scalar(text(query))

    def lose_reply_to_commit(self, monkeypatch):
        """That of the first transaction which changes an account."""
        real, changed = self._engine.dialect.do_commit, []
        event.listen(
            self._engine, "after_execute", lambda db, statement, *_: statement is TAKE and changed.append(True)
        )

        def commit(connection):
            real(connection)
            if changed:
                monkeypatch.undo()
                raise ConnectionResetError("the reply was lost")

        monkeypatch.setattr(self._engine.dialect, "do_commit", commit)
