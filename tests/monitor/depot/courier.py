import asyncio
import time
from pathlib import Path

from sagabus import Participant
from tests.monitor.depot.messages import Carry

courier = Participant("courier")


@courier.handle
async def on_carry(command: Carry) -> None:
    while command.order.blocks_while and Path(command.order.blocks_while).exists():
        time.sleep(0.05)
    if command.order.takes:
        await asyncio.sleep(command.order.takes)
