"""A saga of local steps that note their calls, and wait at the start's gate."""

import asyncio

from sagabus import Command, Context, Fail, Saga
from tests.kafka.services import Journal


class Errand(Command, type="errand.begin"):
    gate: str = ""
    fails: bool = False


async def fetch(errand: Errand, ctx: Context) -> int:
    journal = Journal()
    await ctx.run("once", lambda: journal.note("block", ctx.process_id))
    journal.note("began", ctx.process_id)
    while not journal.is_open(errand.gate):
        await asyncio.sleep(0.02)
    if errand.fails:
        raise Fail("no")
    return 7


def put_back(ctx: Context) -> None:
    Journal().note("undone", ctx.process_id)


def deliver(fetched: int, ctx: Context) -> None:
    Journal().note(f"delivered-{fetched}", ctx.process_id)


errand = Saga("errand", version="1.0.0", start=Errand)
errand.local(fetch, compensate=put_back)
errand.local(deliver)
