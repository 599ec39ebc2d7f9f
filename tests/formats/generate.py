"""`python -m tests.formats.generate NAME` writes a new fixture. One that was released is never written again."""

import contextlib
import logging
import sys

from sagabus import NotFound
from sagabus.log.memory import MemoryLog
from sagabus.log.meta import Meta
from sagabus.log.topics import Topics
from sagabus.testing import Sandbox
from sagabus.wire.routing import key_hash
from tests.formats import fixture
from tests.formats import services as s

_APPROVED = "completed", "holding", "faulted", "pivot", "parent-completed"
_REJECTED = "compensated", "compensating", "stuck", "parent-compensated"
_LEFT = "waiting", "sleeping", "open", "paused", "wide", "parent", "reacted", "timing-out", "cancel-unread"


def begin(box, plot):
    return box.start(s.Begin(plot=plot, items=35 if plot == "wide" else 0), plot, headers={"tenant": "é"})


def reach_every_condition(box):
    runs = {plot: begin(box, plot) for plot in (*_APPROVED, *_REJECTED, *_LEFT)}
    for plots, event in (_APPROVED, s.Approved()), (_REJECTED, s.Rejected()), (["reacted"], s.Nudged()):
        for plot in plots:
            box.signal(runs[plot], event)
    box.wait(box.client.signal("story", "early", s.Approved()))
    box.start(s.Spread(), "partial")
    box.wait(runs["paused"].pause("to look at it", who="an operator"))
    box.advance(700)
    begin(box, "resting")
    return runs


def ask_everything(box, runs):
    client = box.client
    box.status(runs["waiting"])
    box.wait(client.page("story", limit=2))
    box.wait(client.counts("story"))
    box.wait(client.state("shop", "waiting", s.Done))
    with contextlib.suppress(NotFound):
        box.wait(client.status("story", "absent"))
    with contextlib.suppress(TimeoutError):
        box.wait(client.result("story", "waiting", timeout=1))
    box.wait(client.call(s.Work(plot="", step="once"), "answered", idempotency_key="once"))
    box.wait(client.send(s.Work(plot="", step="later"), "delayed", delay=3600))
    box.start(s.Begin(plot="delayed-start"), "delayed-start", delay=3600)
    box.write("sagabus.shop.commands", b"dead", b"\xff\x00", [("ce_type", b"shop.work")])


def leave_unread(box, runs):
    box.deploy(s.NEW, s.chapter, s.spread)
    box.signal(runs["waiting"], s.Nudged())  # its version is not deployed now
    begin(box, "answer-unread")
    box.deploy(s.shop)
    box.deploy()
    begin(box, "start-unread")
    with contextlib.suppress(Exception):
        box.wait(runs["cancel-unread"].cancel("no longer wanted", timeout=1))
    box.wait(box.client.send(s.Work(plot="", step="unread"), "command-unread"))
    # The least that a foreign client writes, and on the wrong partition.
    record = b"foreign", b'{"plot": "foreign"}', [("ce_type", b"story.begin")]
    wrong = "sagabus.story.commands", 1 - key_hash(b"foreign") % 2
    box.wait(box.wait(MemoryLog(box.cluster).writer()).write({wrong: [record]}))
    meta = Meta(Topics(MemoryLog(box.cluster), "sagabus"), "shop")
    box.wait(meta.append([{"kind": "repartition", "partitions": 2, "done": done} for done in (False, True)]))


def generate(path):
    s.world.broken = True
    try:
        with Sandbox(s.OLD, s.chapter, s.spread, s.shop, partitions=fixture.PARTITIONS) as box:
            runs = reach_every_condition(box)
            ask_everything(box, runs)
            leave_unread(box, runs)
            fixture.save(box, path)
    finally:
        s.world.broken = False


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    if (target := fixture.FOLDER / f"{name}.jsonl").exists():
        sys.exit(f"{target} exists, and later releases must go on reading it. Choose another name.")
    logging.disable()
    generate(target)
