"""Services that each stall in one way. A process runs those that TEST_SERVICES names."""

import asyncio
import ctypes
import os
import threading
import time

from sqlalchemy import create_engine

from sagabus import Command, Event, Participant, Retry, Saga
from sagabus.sql import SqlOutbox
from tests.kafka.rogues import segfault


class Noted(Event, type="notes.noted"): ...


async def work():
    await asyncio.sleep(0.05)


async def block():
    threading.Event().wait()


async def block_often():
    while True:
        time.sleep(0.1)
        await asyncio.sleep(0.005)


async def hang():
    await asyncio.Event().wait()


async def kill():
    segfault()


def hold_gil():
    # Unlike `CDLL`, `PyDLL` keeps the GIL during a call, as a careless C extension does.
    while True:
        ctypes.PyDLL(None).sleep(30)


BEHAVIOURS = {
    "healthy": work,
    "blocked": block,
    "choppy": block_often,
    "hung": hang,
    "fatal": kill,
    "starved": work,
    "diskless": work,
    "unopened": work,
    "gone": work,
}


def _command(type_name):
    class Do(Command, type=type_name):
        padding: str = ""

    return Do


DO = {name: _command(f"{name}.do") for name in (*BEHAVIOURS, "fine", "lost", "crashing", "frozen")}
Unhandled = _command("hung.unhandled")


def _participant(name):
    participant = Participant(name, retry=Retry.constant(1000, delay=0.1))

    @participant.handle
    async def do(command: DO[name]) -> None:
        await BEHAVIOURS[name]()

    @participant.lifespan
    async def connect():
        yield await hang() if name == "unopened" else None

    return participant


def _frozen(name):
    participant = Participant(name)

    @participant.handle
    def do(command: DO[name]) -> None:
        hold_gil()

    return participant


def _saga(name, command):
    def send() -> command:
        if name == "crashing":
            segfault()
        return command()

    saga = Saga(name, version="1.0.0", start=DO[name])
    saga.step(send)
    return saga


def _service(name):
    if name.endswith("-outbox"):
        return SqlOutbox(name, create_engine(os.environ["TEST_DATABASE"]))
    if name in BEHAVIOURS:
        return _participant(name)
    if name == "frozen":
        return _frozen(name)
    return _saga(name, Unhandled if name == "lost" else DO["healthy"])


globals().update({f"service_{name}": _service(name) for name in os.environ.get("TEST_SERVICES", "").split()})
