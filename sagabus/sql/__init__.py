"""Database effects that happen exactly once: an inbox for handlers and an outbox for applications. Extra `sql`."""

from sagabus.sql.inbox import SqlInbox
from sagabus.sql.outbox import SqlOutbox
from sagabus.sql.tables import metadata

__all__ = ["SqlInbox", "SqlOutbox", "metadata"]
