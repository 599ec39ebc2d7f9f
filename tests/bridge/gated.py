"""A bridge whose plain source and sink block at the text "N GATE", until the test opens that gate."""

import os
import time

from sagabus import Command, Event
from sagabus.bridge import Bridge, Mapped, Record
from tests.kafka.services import Journal

NAMESPACE = os.environ.get("SAGABUS_NAMESPACE", "sagabus")


class Passed(Event, type="gated.passed"):
    text: str


class Pass(Command, type="gated.pass"):
    text: str


bridge = Bridge("gated")


def look_up(text, side):
    if gate := text.partition(" ")[2]:
        Journal().note(side, str(os.getpid()))
        while not Journal().is_open(gate):
            time.sleep(0.02)
    return text


@bridge.source(f"{NAMESPACE}-in")
def source(record: Record) -> Mapped[Passed]:
    return Mapped(Passed(text=look_up(record.value.decode(), "source")), record.key.decode())


@bridge.sink(f"{NAMESPACE}-out")
def sink(command: Pass) -> Record:
    return Record(look_up(command.text, "sink").encode())
