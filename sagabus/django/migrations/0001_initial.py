"""The three tables."""

from typing import Any

from django.db import migrations, models


class CreateUnlessPresent(migrations.CreateModel):
    """`sagabus.sql` may have made the table already, and its rows must stay."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        table = to_state.apps.get_model(app_label, self.name)._meta.db_table
        if schema_editor.collect_sql or table not in schema_editor.connection.introspection.table_names():
            super().database_forwards(app_label, schema_editor, from_state, to_state)


class Migration(migrations.Migration):
    initial = True

    operations = [
        CreateUnlessPresent(
            name="InboxRow",
            fields=[
                ("pk", models.CompositePrimaryKey("participant", "key", "transaction_id", serialize=False)),
                ("participant", models.TextField()),
                ("key", models.TextField()),
                ("transaction_id", models.TextField()),
                ("format", models.SmallIntegerField()),
                ("result", models.TextField(null=True)),
                ("undone", models.BooleanField()),
                ("expires", models.BigIntegerField(db_index=True)),
            ],
            options={"db_table": "sagabus_inbox", "default_permissions": ()},
        ),
        CreateUnlessPresent(
            name="StateRow",
            fields=[
                ("pk", models.CompositePrimaryKey("participant", "key", serialize=False)),
                ("participant", models.TextField()),
                ("key", models.TextField()),
                ("format", models.SmallIntegerField()),
                ("state", models.TextField(null=True)),
            ],
            options={"db_table": "sagabus_state", "default_permissions": ()},
        ),
        CreateUnlessPresent(
            name="OutboxRow",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("outbox", models.TextField()),
                ("id", models.TextField()),
                ("format", models.SmallIntegerField()),
                ("service", models.TextField()),
                ("channel", models.TextField()),
                ("key", models.BinaryField()),
                ("value", models.BinaryField()),
                ("headers", models.TextField()),
            ],
            options={"db_table": "sagabus_outbox", "default_permissions": ()},
        ),
    ]
