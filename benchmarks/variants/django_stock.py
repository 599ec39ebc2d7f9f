import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command
from django.db import models

from benchmarks.order.messages import Release, Released, Reserve, Reserved
from sagabus import Participant
from sagabus.django import DjangoInbox

url = urlsplit(os.environ["DATABASE_URL"])
database = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:], "CONN_MAX_AGE": None}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}}, INSTALLED_APPS=["sagabus.django"]
)
django.setup()
call_command("migrate", verbosity=0)


class Move(models.Model):
    pk = models.CompositePrimaryKey("order_id", "change")
    order_id = models.TextField()
    change = models.IntegerField()

    class Meta:
        app_label, db_table = "stock", "moves"


stock = Participant("stock", inbox=DjangoInbox())


@stock.handle(atomic=True)
def reserve(command: Reserve) -> Reserved:
    Move.objects.create(order_id=command.order.order_id, change=1)
    return Reserved(did="reserve", order_id=command.order.order_id)


@stock.handle(atomic=True)
def release(command: Release, original: Reserved) -> Released:
    Move.objects.create(order_id=command.order.order_id, change=-1)
    return Released(did="release", order_id=command.order.order_id)
