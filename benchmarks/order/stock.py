from benchmarks.order.messages import Release, Released, Reserve, Reserved
from sagabus import Participant

stock = Participant("stock")


@stock.handle
async def reserve(command: Reserve) -> Reserved:
    return Reserved(did="reserve", order_id=command.order.order_id)


@stock.handle
async def release(command: Release, original: Reserved | None) -> Released:
    return Released(did="release", order_id=command.order.order_id)
