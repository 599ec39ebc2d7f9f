import asyncio
import os
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from sagabus import Participant
from sagabus.sql import SqlInbox
from tests.sql.ledger.transfer import FROZEN, Credit, Debit, Denied, Moved, Return

ADD = text(
    "UPDATE balances SET cents = cents + :cents, lowest = least(lowest, cents + :cents) WHERE id = :id RETURNING cents"
)

ledger = Participant("ledger", inbox=SqlInbox(create_async_engine(os.environ["DATABASE_URL"])))


@ledger.handle(atomic=True)
async def move(command: Debit | Credit, db: AsyncConnection) -> Moved | Denied:
    is_credit = isinstance(command, Credit)
    left = await db.scalar(ADD, {"id": command.account, "cents": command.cents if is_credit else -command.cents})
    if gate := os.environ.get("GATE"):
        Path(gate).touch()
        while Path(gate).exists():
            await asyncio.sleep(0.02)
    return Denied() if left < 0 or (is_credit and command.account == FROZEN) else Moved()


@ledger.handle(atomic=True)
async def give_back(command: Return, debited: Moved, db: AsyncConnection) -> Moved:
    await db.execute(ADD, {"id": command.account, "cents": command.cents})
    return Moved()
