import os

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from benchmarks.order.messages import Release, Released, Reserve, Reserved
from sagabus import Participant
from sagabus.sql import SqlInbox

MOVE = text("INSERT INTO moves (order_id, change) VALUES (:order_id, :change)")

stock = Participant("stock", inbox=SqlInbox(create_async_engine(os.environ["DATABASE_URL"], pool_size=10)))


@stock.handle(atomic=True)
async def reserve(command: Reserve, db: AsyncConnection) -> Reserved:
    await db.execute(MOVE, {"order_id": command.order.order_id, "change": 1})
    return Reserved(did="reserve", order_id=command.order.order_id)


@stock.handle(atomic=True)
async def release(command: Release, original: Reserved, db: AsyncConnection) -> Released:
    await db.execute(MOVE, {"order_id": command.order.order_id, "change": -1})
    return Released(did="release", order_id=command.order.order_id)
