"""The services that wrote the fixtures. Their graphs and messages are part of those, and must not change."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import BaseModel

from sagabus import Command, Context, Event, Fail, Participant, Retry, Saga


@dataclass
class World:
    broken: bool = False
    """While a fixture is made, each plot meets its trouble. When it is loaded, all of them are over."""
    blocks: list[str] = field(default_factory=list)


world = World()


class Begin(Command, type="story.begin"):
    plot: str
    items: int = 0


class Approved(Event, type="story.approved"): ...


class Rejected(Event, type="story.rejected"): ...


class Nudged(Event, type="story.nudged"): ...


class Chapter(Command, type="chapter.begin"): ...


class Spread(Command, type="spread.begin"): ...


class Worked(Event, type="shop.worked"):
    step: str


class Work(Command[Worked], type="shop.work"):
    plot: str
    step: str


class Undo(Command, type="shop.undo"):
    plot: str
    step: str


class Done(BaseModel):
    steps: list[str] = []


def reserve(start: Begin) -> Work:
    return Work(plot=start.plot, step="reserve")


def items(start: Begin) -> list[Work]:
    if world.broken and start.plot == "faulted":
        raise ValueError("a bug in a step function")
    return [Work(plot=start.plot, step="item") for _ in range(start.items)]


def child(start: Begin) -> Chapter | None:
    return Chapter() if start.plot.startswith("parent") else None


def pause(start: Begin) -> float:
    return 3600 if start.plot in ("sleeping", "holding") else 0


def ship(start: Begin) -> Work:
    return Work(plot=start.plot, step="ship")


def react(event: Nudged) -> Work:
    return Work(plot="", step="react")


def undo(command: Work) -> Undo:
    return Undo(plot=command.plot, step=command.step)


def plot(start: Begin) -> str:
    return start.plot


def story(version):
    saga = Saga("story", version=version, start=Begin, retry=Retry.constant(retries=1, delay=600), propagate="all")
    saga.step(reserve, compensate=undo)
    saga.step(items, compensate=undo)
    saga.step(child)
    saga.sleep(pause)
    saga.wait(Approved, fails_on=Rejected, timeout=timedelta(days=1))
    saga.step(ship, pivot=True)
    saga.on(Nudged, react, read_only=True)
    saga.result(plot)
    return saga


def write() -> Work:
    return Work(plot="", step="write")


def fail() -> Work:
    return Work(plot="failing", step="fail")


chapter = Saga("chapter", version="1.0.0", start=Chapter)
chapter.step(write, compensate=undo)

spread = Saga("spread", version="1.0.0", start=Spread, on_failure="compensate-failed")
spread.step(write, compensate=undo)
spread.step(fail, compensate=undo)

shop = Participant("shop", state=Done)


async def _meet_trouble(plot, step):
    if world.broken and (plot, step) in {("open", "reserve"), ("compensating", "undo"), ("pivot", "ship")}:
        await asyncio.Event().wait()
    if world.broken and (plot, step) in {("resting", "reserve"), ("stuck", "undo")}:
        raise OSError("down")


@shop.handle
async def work(command: Work, ctx: Context) -> Worked:
    async def block() -> int:
        world.blocks.append(ctx.process_id)
        return 1

    if command.plot == "failing":
        raise Fail("no")
    if (command.plot, command.step) == ("open", "reserve"):
        await ctx.run("block", block)
    await _meet_trouble(command.plot, command.step)
    ctx.state.steps.append(command.step)
    return Worked(step=command.step)


@shop.handle
async def take_back(command: Undo, worked: Worked | None, ctx: Context) -> None:
    await _meet_trouble(command.plot, "undo")
    if worked:
        ctx.state.steps.append(f"undo {worked.step}")


OLD, NEW = story("1.0.0"), story("1.1.0")
EVERYTHING = OLD, NEW, chapter, spread, shop
