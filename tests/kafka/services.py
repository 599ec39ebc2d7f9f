"""A participant and sagas to put through faults, in this process or another.

Handlers note their calls in a file and wait at gates that are files, so a test sees and steers them from anywhere.
"""

import asyncio
import os
import time
from pathlib import Path

from pydantic import BaseModel

from sagabus import Command, Context, Event, Participant, Saga

FOLDER = "TEST_JOURNAL"


class Journal:
    def __init__(self) -> None:
        self._folder = Path(os.environ[FOLDER])

    def note(self, what: str, process_id: str) -> None:
        with (self._folder / "calls").open("a") as calls:
            calls.write(f"{process_id} {what} {time.time()}\n")

    def of(self, process_id: str) -> list[str]:
        return [what for id, what, _ in self._lines() if id == process_id]

    def who(self, what: str) -> list[str]:
        return sorted(id for id, noted, _ in self._lines() if noted == what)

    def times(self, what: str) -> list[float]:
        return [float(at) for _, noted, at in self._lines() if noted == what]

    def open(self, gate: str) -> None:
        (self._folder / gate).touch()

    def is_open(self, gate: str) -> bool:
        return not gate or (self._folder / gate).exists()

    def _lines(self) -> list[list[str]]:
        calls = self._folder / "calls"
        return [line.split() for line in calls.read_text().split("\n")[:-1]] if calls.exists() else []


class Counted(Event, type="counter.counted"):
    total: int


class Uncounted(Event, type="counter.uncounted"): ...


class Count(Command[Counted], type="counter.count"):
    gate: str = ""
    padding: str = ""


class CountInThread(Command[Counted], type="counter.count-in-thread"):
    gate: str = ""


class CountOnLoop(Command[Counted], type="counter.count-on-loop"):
    seconds: float


class CountLater(Command, type="counter.count-later"):
    seconds: float


class Uncount(Command[Uncounted], type="counter.uncount"): ...


class Total(BaseModel):
    total: int = 0
    padding: str = ""


counter = Participant("counter", state=Total)


@counter.handle
async def count(command: Count, ctx: Context) -> Counted:
    journal = Journal()
    journal.note("began", ctx.process_id)
    while not journal.is_open(command.gate):
        await asyncio.sleep(0.02)
    ctx.state.padding = command.padding
    return _counted(ctx)


@counter.handle
def count_in_thread(command: CountInThread, ctx: Context) -> Counted:
    journal, deadline = Journal(), time.monotonic() + 120  # a thread cannot be cancelled when its test fails
    journal.note("began", ctx.process_id)
    while not journal.is_open(command.gate) and time.monotonic() < deadline:
        time.sleep(0.02)
    return _counted(ctx)


@counter.handle
async def count_on_loop(command: CountOnLoop, ctx: Context) -> Counted:
    Journal().note("began", ctx.process_id)
    time.sleep(command.seconds)
    return _counted(ctx)


@counter.handle
async def count_later(command: CountLater, ctx: Context) -> None:
    ctx.send(Count(), delay=command.seconds)


@counter.handle
async def uncount(command: Uncount, counted: Counted | None, ctx: Context) -> Uncounted:
    if counted:
        ctx.state.total -= 1
    Journal().note("undone" if counted else "voided", ctx.process_id)
    return Uncounted()


def _counted(ctx: Context) -> Counted:
    ctx.state.total += 1
    Journal().note("done", ctx.process_id)
    return Counted(total=ctx.state.total)


class Begin(Command, type="job.begin"):
    gate: str = ""
    in_thread: bool = False
    seconds: float = 0


def work(begin: Begin) -> Count | CountInThread:
    return (CountInThread if begin.in_thread else Count)(gate=begin.gate)


def undo() -> Uncount:
    return Uncount()


def _seconds(begin: Begin) -> float:
    return begin.seconds


def one_step(timeout: float | None = None, **options) -> Saga:
    saga = Saga("job", version="1.0.0", start=Begin, **options)
    saga.step(work, compensate=undo, timeout=timeout)
    return saga


def sleeper(**options) -> Saga:
    saga = Saga("job", version="1.0.0", start=Begin, **options)
    saga.sleep(_seconds)
    return saga
