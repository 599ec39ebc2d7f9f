"""The tables of `sagabus.sql.tables`, for migrations, for the flush between tests, and for a look at the rows."""

from django.db import models


class InboxRow(models.Model):
    pk = models.CompositePrimaryKey("participant", "key", "transaction_id")
    participant = models.TextField()
    key = models.TextField()
    transaction_id = models.TextField()
    format = models.SmallIntegerField()
    result = models.TextField(null=True)
    undone = models.BooleanField()
    expires = models.BigIntegerField(db_index=True)

    class Meta:
        db_table = "sagabus_inbox"
        default_permissions = ()


class StateRow(models.Model):
    pk = models.CompositePrimaryKey("participant", "key")
    participant = models.TextField()
    key = models.TextField()
    format = models.SmallIntegerField()
    state = models.TextField(null=True)

    class Meta:
        db_table = "sagabus_state"
        default_permissions = ()


class OutboxRow(models.Model):
    number = models.BigAutoField(primary_key=True)
    outbox = models.TextField()
    id = models.TextField()
    format = models.SmallIntegerField()
    service = models.TextField()
    channel = models.TextField()
    key = models.BinaryField()
    value = models.BinaryField()
    headers = models.TextField()

    class Meta:
        db_table = "sagabus_outbox"
        default_permissions = ()
