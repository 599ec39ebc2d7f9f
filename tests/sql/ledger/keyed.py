from sagabus import Context, Participant
from tests.sql.ledger.transfer import FROZEN, Balance, Credit, Debit, Denied, Moved, Return

ledger = Participant("ledger", state=Balance)


@ledger.handle(atomic=True)
async def move(command: Debit | Credit, ctx: Context) -> Moved | Denied:
    ctx.state.cents += command.cents if isinstance(command, Credit) else -command.cents
    ctx.state.lowest = min(ctx.state.lowest, ctx.state.cents)
    return Denied() if ctx.state.cents < 0 or (isinstance(command, Credit) and command.account == FROZEN) else Moved()


@ledger.handle(atomic=True)
async def give_back(command: Return, debited: Moved, ctx: Context) -> Moved:
    ctx.state.cents += command.cents
    return Moved()
