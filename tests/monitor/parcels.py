"""A saga with long names and an index. A file in the folder $DEPOT, named for a run, says how its pivot answers."""

import asyncio
import os
from pathlib import Path

from sagabus import Command, Context, Failure, Participant, Retry, Saga

PIVOT = "hand_the_parcel_to_the_carrier_for_delivery_abroad"


class Send(Command, type="parcel.send"):
    customer_id: str = "nobody"
    address: str = "12 Secret Lane"


class Pack(Command, type="depot.pack"):
    box: int


class Unpack(Command, type="depot.unpack"): ...


class Declined(Failure, type="depot.declined"): ...


class HandOver(Command[Declined], type="depot.hand-over"): ...


class Rebate(Command, type="rebate.ask"): ...


depot = Participant("depot", retry=Retry.none())


@depot.handle
async def on_pack(command: Pack) -> None: ...


@depot.handle
async def on_unpack(command: Unpack) -> None: ...


@depot.handle
async def on_hand_over(command: HandOver, ctx: Context) -> Declined | None:
    file = Path(os.environ["DEPOT"], ctx.process_id)
    while (fate := file.read_text() if file.exists() else "succeeds") in ("hangs", ""):
        await asyncio.sleep(0.02)
    if fate == "errs":
        raise ConnectionError("the carrier answered 503")
    return Declined() if fate == "declines" else None


def pack() -> list[Pack]:
    return [Pack(box=box) for box in range(2)]


def unpack() -> Unpack:
    return Unpack()


def hand_over() -> HandOver:
    return HandOver()


parcel = Saga("parcel", version="1.0.0", start=Send, retry=Retry.none(), overdue_after=3600, index=["customer_id"])
parcel.step(pack, compensate=unpack)
parcel.step(hand_over, name=PIVOT, pivot=True)


def pay() -> None:
    raise ConnectionError("the bank is down")


rebate = Saga("rebate", version="1.0.0", start=Rebate, retry=Retry.none())
rebate.local(pay, compensate=pay, compensation_retry=Retry.constant(retries=10_000, delay=0.2))
