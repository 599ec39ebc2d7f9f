"""Services for the command line to act on. Files in the folder $DESK break them, and record what they did."""

import os
import threading
import time
from decimal import Decimal
from pathlib import Path

from pydantic import field_validator

from sagabus import Command, Context, Event, Failure, Participant, Retry, Saga


def file(name):
    return Path(os.environ["DESK"], name)


def did(what):
    with file("effects").open("a") as effects:
        effects.write(f"{what}\n")


class Open(Command, type="job.open"):
    note: str = ""
    count: int = 0
    amount: Decimal = Decimal(0)
    parts: int = 1


class Worked(Event, type="clerk.worked"): ...


class Work(Command[Worked], type="clerk.work"): ...


class Undo(Command, type="clerk.undo"): ...


class Approved(Event, type="job.approved"):
    by: str


class Rejected(Failure, type="job.rejected"):
    reason: str


class Paid(Event, type="clerk.paid"):
    amount: Decimal


class Pay(Command[Paid], type="clerk.pay"):
    amount: Decimal


class Hang(Command, type="clerk.hang"): ...


class Block(Command, type="clerk.block"): ...


class Slow(Command, type="clerk.slow"): ...


class Noted(Event, type="clerk.noted"):
    text: str


class Fussy(Noted, type="clerk.noted"):
    @field_validator("text")
    @classmethod
    def _needs_mending(cls, text):
        if not file(f"mended-{text}").exists():
            raise ValueError("not mended")
        return text


def work(job: Open) -> list[Work]:
    return [Work()] * job.parts


def undo() -> Undo:
    return Undo()


def summary(job: Open, approved: Approved) -> dict[str, int | str | Decimal]:
    return {"by": approved.by, "count": job.count, "amount": job.amount}


job = Saga("job", version="1.0.0", start=Open, retry=Retry.none(), overdue_after=3600)
job.step(work, compensate=undo, compensation_retry=Retry.constant(0))
job.wait(Approved, fails_on=Rejected, name="approval")
job.result(summary)

clerk, auditor = Participant("clerk", retry=Retry.none()), Participant("auditor")


@clerk.handle
async def do_work(command: Work) -> Worked:
    return Worked()


@clerk.handle
async def do_undo(command: Undo, worked: Worked | None, ctx: Context) -> None:
    if file(f"broken-{ctx.process_id.partition('-')[0]}").exists():
        raise OSError("the till is \x1b[31mjammed\nINFO forged")


@clerk.handle
async def pay(command: Pay) -> Paid:
    if command.amount < 0:
        raise OSError("no cash")
    return Paid(amount=command.amount)


@clerk.handle
def hang(command: Hang) -> None:
    did("hanging")
    threading.Event().wait()


@clerk.handle
async def block(command: Block) -> None:
    did("hanging")
    time.sleep(3600)


@clerk.handle
def slow(command: Slow) -> None:
    did("began")
    while not file("go").exists():
        time.sleep(0.01)
    did("finished")


@clerk.on
async def file_note(event: Fussy) -> None:
    did(f"filed {event.text}")


@auditor.on
async def audit(event: Noted) -> None:
    did(f"audited {event.text}")
