from django.db.models import F
from django.db.models.functions import Least

from sagabus import Participant
from sagabus.django import DjangoInbox
from tests.sql.django_project.shop.models import Balance
from tests.sql.ledger.transfer import FROZEN, Credit, Debit, Denied, Moved, Return

ledger = Participant("ledger", inbox=DjangoInbox())


@ledger.handle(atomic=True)
def move(command: Debit | Credit) -> Moved | Denied:
    is_credit = isinstance(command, Credit)
    account, cents = Balance.objects.filter(id=command.account), F("cents") + command.cents * (1 if is_credit else -1)
    account.update(cents=cents, lowest=Least("lowest", cents))
    return Denied() if account.get().cents < 0 or (is_credit and command.account == FROZEN) else Moved()


@ledger.handle(atomic=True)
async def give_back(command: Return, debited: Moved) -> Moved:
    await Balance.objects.filter(id=command.account).aupdate(cents=F("cents") + command.cents)
    return Moved()
