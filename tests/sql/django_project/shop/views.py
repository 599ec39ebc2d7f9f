from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from sagabus.django import DjangoOutbox
from tests.sql.bank import Buy

outbox = DjangoOutbox("shop")


def buy(request, order, cents):
    outbox.start(Buy(cents=cents), order)
    if not cents:
        raise ValueError("nothing to buy")
    return HttpResponse()


@transaction.non_atomic_requests
async def ping(request):
    return HttpResponse()


urlpatterns = [path("buy/<order>/<int:cents>", buy), path("ping", ping)]
