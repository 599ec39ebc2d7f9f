from benchmarks.order.messages import Released, Reserved
from benchmarks.variants.messages import Release, Reserve, Shelf
from sagabus import Context, Participant

stock = Participant("stock", state=Shelf)


@stock.handle(atomic=True)
async def reserve(command: Reserve, ctx: Context) -> Reserved:
    ctx.state.reserved += 1
    return Reserved(did="reserve", order_id=command.order.order_id)


@stock.handle(atomic=True)
async def release(command: Release, original: Reserved, ctx: Context) -> Released:
    ctx.state.reserved -= 1
    return Released(did="release", order_id=command.order.order_id)
