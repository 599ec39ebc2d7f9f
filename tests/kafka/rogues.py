"""Participants whose handlers block, hang and kill their process."""

import asyncio
import ctypes
import os
import resource
import sys
import time

from sagabus import Command, Context, Event, Participant, Retry, Saga
from sagabus.worker import session
from tests.kafka.services import Journal

# So that a test need not wait 25 s for a hung handler to be given up.
session.DRAIN_MS = int(os.environ.get("TEST_DRAIN_MS", session.DRAIN_MS))


class Served(Event, type="rogue.served"):
    pid: int


class Serve(Command[Served], type="rogue.serve"):
    """On the loop."""

    how: str = ""
    seconds: float = 0


class ServeInThread(Command[Served], type="rogue.serve-in-thread"):
    how: str = ""


class Undo(Command, type="rogue.undo"): ...


class Render(Command, type="other.render"):
    gate: str = ""


rogue, other = Participant("rogue", retry=Retry.constant(1, delay=0.1)), Participant("other")


def wait_at(gate):
    while not Journal().is_open(gate):
        time.sleep(0.02)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@rogue.handle
async def serve(command: Serve, ctx: Context) -> Served:
    Journal().note(f"attempt-{ctx.attempt}", ctx.process_id)
    if command.how == "blocks":
        await asyncio.sleep(0.002)
        time.sleep(command.seconds)
    elif command.how == "blocks until told":
        wait_at("go")
    elif command.how == "waits":
        while not Journal().is_open("go"):
            await asyncio.sleep(0.02)
    elif command.how == "kills":
        segfault()
    elif command.how == "runs a block":
        await ctx.run("quick", lambda: None)
    await asyncio.sleep(command.seconds if not command.how else 0)
    return Served(pid=os.getpid())


@rogue.handle
def serve_in_thread(command: ServeInThread, ctx: Context) -> Served:
    Journal().note(f"attempt-{ctx.attempt}", ctx.process_id)
    if command.how == "hangs" and os.environ.get("TEST_HANGS"):
        wait_at("go")
    elif command.how == "exits":
        sys.exit(2)
    elif command.how == "exhausts an iterator":
        next(iter(()))
    elif command.how == "interrupts":
        raise KeyboardInterrupt
    return Served(pid=os.getpid())


@rogue.handle
async def undo(command: Undo, ctx: Context) -> None:
    Journal().note("undone", ctx.process_id)


@other.handle
async def render(command: Render, ctx: Context) -> None:
    await ctx.run("render", lambda: (Journal().note("rendering", ctx.process_id), wait_at(command.gate))[1])


class Go(Command, type="errand.go"):
    how: str


def send(go: Go) -> Serve:
    return Serve(how=go.how)


def take_back() -> Undo:
    return Undo()


errand = Saga("errand", version="1.0.0", start=Go)
errand.step(send, compensate=take_back, retry=Retry.constant(1, delay=0.1))
