"""The tables that sagabus keeps in an application's database."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, SmallInteger, Table, Text

metadata = MetaData()
"""The SQLAlchemy tables of the inbox and the outbox, for migrations or `metadata.create_all(engine)`."""

inbox = Table(
    "sagabus_inbox",
    metadata,
    Column("participant", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("transaction_id", Text, primary_key=True),
    Column("format", SmallInteger, nullable=False),
    Column("result", Text),
    Column("undone", Boolean, nullable=False),
    Column("expires", BigInteger, nullable=False, index=True),
)

states = Table(
    "sagabus_state",
    metadata,
    Column("participant", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("format", SmallInteger, nullable=False),
    Column("state", Text),
)

outbox = Table(
    "sagabus_outbox",
    metadata,
    # SQLite counts only in a column of exactly this type.
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("outbox", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("format", SmallInteger, nullable=False),
    Column("service", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("key", LargeBinary, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Column("headers", Text, nullable=False),
)
