"""An inbox and an outbox on Django's transactions. Add "sagabus.django" to `INSTALLED_APPS`. Extra `django`."""

from sagabus.django.inbox import DjangoInbox
from sagabus.django.outbox import DjangoOutbox

__all__ = ["DjangoInbox", "DjangoOutbox"]
