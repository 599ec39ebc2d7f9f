"""A saga that starts from sets, and a participant of `def` handlers, to run as processes."""

import os
import time
from contextvars import ContextVar
from uuid import uuid4

from sagabus import Command, Context, Event, Participant, Saga
from tests.kafka.services import Journal

tenant = ContextVar("tenant", default="nobody")


class Fill(Command, type="basket.fill"):
    tags: set[str]
    by_shelf: dict[str, frozenset[str]]


class Closed(Event, type="basket.closed"): ...


class Said(Event, type="printer.said"):
    text: str


class Print(Command[Said], type="printer.print"): ...


class Whose(Command[Said], type="printer.whose"): ...


class WhoseInThread(Command[Said], type="printer.whose-in-thread"): ...


def fill() -> Fill:
    tags = {f"tag-{number}" for number in range(20)}
    return Fill(tags=tags, by_shelf={tag: frozenset(tags) for tag in tags})


basket = Saga("basket", version="1.0.0", start=Fill)
basket.wait(Closed)

printer = Participant("printer", concurrency=2)


@printer.handle
def print_label(command: Print, ctx: Context) -> Said:
    journal, deadline = Journal(), time.monotonic() + 120

    def draw() -> str:
        journal.note("drew", ctx.process_id)
        return uuid4().hex

    async def stamp() -> int:
        journal.note("stamped", ctx.process_id)
        return os.getpid()

    label = f"{ctx.run('draw', draw)}-{ctx.run('stamp', stamp)}"
    journal.note(label, ctx.process_id)
    while not journal.is_open("printed") and time.monotonic() < deadline:
        time.sleep(0.02)
    return Said(text=label)


@printer.handle
def whose_in_thread(command: WhoseInThread, ctx: Context) -> Said:
    found = tenant.get()
    tenant.set(ctx.transaction_id)
    is_own = ctx.run("read", tenant.get) == ctx.transaction_id
    return Said(text=f"{found} {is_own}")


@printer.handle
async def whose(command: Whose, ctx: Context) -> Said:
    found = tenant.get()
    tenant.set(ctx.transaction_id)
    is_own = await ctx.run("read", tenant.get) == ctx.transaction_id
    return Said(text=f"{found} {is_own}")
