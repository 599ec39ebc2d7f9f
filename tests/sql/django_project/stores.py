"""What `tests/sql/stores.py` has, on Django."""

import pytest
from django.db import connections

from sagabus import Participant
from sagabus.django import DjangoInbox, DjangoOutbox
from sagabus.django.transaction import Atomic
from tests.sql.bank import BALANCE


class Db:
    """Runs the statements of the conformance tests on Django's connection."""

    def __init__(self, using):
        self.using, self.has_changed = using, False

    def scalar(self, statement, values):
        self.has_changed = True
        with connections[self.using].cursor() as cursor:
            cursor.execute(str(statement).replace(":cents", "%(cents)s"), values)
            return cursor.fetchall()[0][0]

    execute = scalar


class DjangoStore:
    Db = Db

    def __init__(self, using):
        self.using, self._db = using, Db(using)
        self.scalar("INSERT INTO accounts VALUES ('a', 100) RETURNING id")

    def participant(self, **options):
        made = Participant("till", inbox=DjangoInbox(self.using), **options)

        @made.lifespan
        async def db():
            yield self._db

        return made

    def outbox(self, name):
        return DjangoOutbox(name, self.using)

    def commit(self, _):
        """The outbox has inserted its row already."""

    def scalar(self, query=BALANCE):
        with connections[self.using].cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()[0][0]

    def lose_reply_to_commit(self, monkeypatch):
        real = Atomic.commit

        def commit(atomic):
            real(atomic)
            if self._db.has_changed:
                monkeypatch.undo()
                raise ConnectionResetError("the reply was lost")

        monkeypatch.setattr(Atomic, "commit", commit)


def on(using, transaction):
    mark = pytest.mark.django_db(databases=[using], transaction=transaction)
    return pytest.param(using, marks=mark, id=f"{using}-{'transactional_db' if transaction else 'db'}")
