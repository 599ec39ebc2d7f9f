"""The services that both builds run. Their graphs and messages are part of the fixture, and must not change."""

import asyncio

from pydantic import BaseModel

from sagabus import Command, Context, Event, Failure, Participant, Retry, RunInfo, Saga, any_of

OVERDUE, BACKOFF, SOON, NEVER = 300, 900, 1800, 30 * 86400
WIDE, WIDE_DONE = 135, 3
"""More items than a fan-out keeps open, and how many of them are answered before the upgrade."""


class World:
    """What lies outside sagabus, and so outlives an upgrade."""

    def __init__(self):
        self.broken = False
        """Until it is mended, each plot meets its trouble."""
        self.effects = []

    def record(self, plot, effect):
        self.effects.append([plot, effect])


world = World()


class Plotted(BaseModel):
    plot: str


class Tale(Plotted, Command, type="tale.begin"):
    left_out: int = 0


class Chapter(Plotted, Command, type="chapter.begin"): ...


class Fork(Plotted, Command, type="fork.begin"): ...


class Spread(Plotted, Command, type="spread.begin"): ...


class Relay(Plotted, Command, type="relay.begin"): ...


class Ticket(Plotted, Command, type="ticket.begin"): ...


class Deed(Plotted, Command, type="deed.begin"): ...


class Aged(Plotted, Command, type="aged.begin"): ...


class Errand(Plotted, Command, type="errand.begin"): ...


class Approved(Event, type="office.approved"): ...


class Rejected(Event, type="office.rejected"): ...


class Received(Event, type="office.received"): ...


class Credited(Event, type="office.credited"): ...


class Nudged(Event, type="office.nudged"):
    step: str


class Worked(Event, type="mill.worked"):
    step: str


class Busy(Failure, type="mill.busy"): ...


class Denied(Failure, type="mill.denied"): ...


class Work(Plotted, Command[Worked | Busy | Denied], type="mill.work", key="lane"):
    step: str
    lane: str


class Undo(Plotted, Command[Busy], type="mill.undo"):
    step: str


class Novel(Event, type="abroad.novel"): ...


class Done(BaseModel):
    steps: list[str] = []


HANG, ERROR, FATAL = "hang", OSError("down"), PermissionError("key revoked")

# By plot and step, for as long as the world is broken.
TROUBLES = {
    **{(plot, "first"): HANG for plot in ("sent", "overdue", "timing-out", "paused-open", "blocks")},
    **{(plot, "pivot"): HANG for plot in ("pivot-open", "cancel-too-late", "cancel-in-time")},
    **{(plot, "left"): HANG for plot in ("draining", "failure-unhandled", "failure-handled", "partial-open")},
    **{(plot, "write"): HANG for plot in ("child-open", "child-draining", "compensation-as-child")},
    **{(plot, "undo first"): HANG for plot in ("undoing", "undoing-to-retry")},
    **{("wide", f"item {number}"): HANG for number in range(WIDE_DONE, WIDE)},
    **{("wide-undoing", f"undo item {number}"): HANG for number in range(WIDE_DONE, 20)},
    ("past-pivot", "last"): HANG,
    ("child-undoing", "undo write"): HANG,
    ("undoing-for-edge", "undo right"): HANG,
    ("reacting", "two"): HANG,
    ("reactions-undoing", "undo two"): HANG,
    ("local-open", "note"): HANG,
    ("local-undoing", "undo note"): HANG,
    ("queued", "one"): HANG,
    ("own-retry", "one"): ERROR,
    ("after-error", "first"): ERROR,
    ("after-failure", "first"): Busy(),
    ("undoing-to-retry", "first"): Busy(),
    ("undo-after-error", "undo first"): ERROR,
    ("undo-after-failure", "undo first"): Busy(),
    ("stuck-pivot", "pivot"): FATAL,
    ("stuck-and-retried", "pivot"): FATAL,
    ("retried-by-hand", "first"): Busy(),
    ("item-failed", "undo item 0"): HANG,
    ("stuck-past-pivot", "last"): Denied(),
    ("stuck-undo", "undo first"): FATAL,
    ("gone-ahead", "undo right"): FATAL,
}
# These are no trouble, and go on after the mending.
REFUSALS = {
    ("cancel-in-time", "pivot"),
    ("item-failed", "item 1"),
    *((plot, "right") for plot in ("failure-unhandled", "failure-handled", "undoing-for-edge")),
    *((plot, "right") for plot in ("partial", "partial-open")),
}


async def meet_trouble(plot, step):
    trouble = TROUBLES.get((plot, step))
    while trouble is HANG and world.broken:
        await asyncio.sleep(1)
    if world.broken and isinstance(trouble, Exception):
        raise trouble
    return trouble if world.broken else None


def bug(start, plot):
    if world.broken and start.plot == plot:
        raise ValueError("a bug")


PATIENT = Retry.constant(retries=3, delay=BACKOFF, on=[Busy], never=[PermissionError])
OPTIONS = {"version": "1.0.0", "retry": PATIENT, "overdue_after": OVERDUE}

mill = Participant("mill", state=Done, retry=PATIENT)


@mill.handle
async def work(command: Work, ctx: Context) -> Worked | Busy | Denied:
    async def block() -> None:
        world.record(command.plot, "block")

    if (command.plot, command.step) == ("blocks", "first"):
        await ctx.run("block", block)
    if failure := await meet_trouble(command.plot, command.step):
        return failure
    if (command.plot, command.step) in REFUSALS:
        # Only the cancel that waits for it keeps this one from being retried.
        return Busy() if command.plot == "cancel-in-time" else Denied()
    world.record(command.plot, command.step)
    ctx.state.steps.append(command.step)
    return Worked(step=command.step)


@mill.handle
async def take_back(command: Undo, worked: Worked | None) -> Busy | None:
    if failure := await meet_trouble(command.plot, f"undo {command.step}"):
        return failure
    # The question mark shows that the participant had no record of the command's success.
    world.record(command.plot, f"undo {command.step}" + ("" if worked else "?"))


def job(plot, step, lane=""):
    return Work(plot=plot, step=step, lane=plot + lane)


def working(step, start, lane=""):
    def send(message: start) -> Work:
        return job(message.plot, step, lane)

    send.__name__ = step
    return send


def undo(command: Work) -> Undo:
    return Undo(plot=command.plot, step=command.step)


def undo_first(command: Work, start: Tale) -> Undo:
    bug(start, "raising-undo")
    return undo(command)


def items(start: Tale, first: Worked) -> list[Work]:
    bug(start, "raising-step")
    count = {"wide": WIDE, "wide-undoing": 20, "wide-completed": 40, "item-failed": 2}.get(start.plot, 0)
    return [job(start.plot, f"item {number}") for number in range(count)]


def child(start: Tale) -> Chapter | None:
    return Chapter(plot=start.plot) if start.plot.startswith("child") else None


async def note(start: Tale) -> int:
    await meet_trouble(start.plot, "note")
    world.record(start.plot, "note")
    return 7


async def erase(start: Tale, noted: int | None) -> None:
    await meet_trouble(start.plot, "undo note")
    world.record(start.plot, f"undo note {noted}")


def nap(start: Tale) -> float:
    return SOON


def approves(event: Approved, start: Tale) -> bool:
    bug(start, "raising-match")
    return True


def result(start: Tale) -> str:
    bug(start, "raising-result")
    bug(start, "no-result")
    return start.plot


def soon_for(plot):
    def duration(start: Tale) -> float:
        bug(start, "raising-deadline")
        return SOON if start.plot == plot else NEVER

    return duration


tale = Saga("tale", start=Tale, deadline=soon_for("deadline"), propagate="all", **OPTIONS)
tale.step(working("first", Tale), compensate=undo_first, compensation_retry=PATIENT, timeout=soon_for("timing-out"))
tale.step(items, compensate=undo)
tale.step(child)
tale.local(note, compensate=erase, when=lambda start: start.plot.startswith("local"))
tale.sleep(nap, when=lambda start: start.plot in ("sleeping", "holding"))
tale.wait(Approved, fails_on=Rejected, match=approves, timeout=soon_for("wait-timing-out"))
tale.step(working("pivot", Tale), pivot=True)
tale.step(working("last", Tale))
tale.result(result)

chapter = Saga("chapter", start=Chapter, **OPTIONS)
chapter.step(working("write", Chapter), compensate=undo)

# Its failures may leave changes, so each is undone before a retry or a `failed` edge.
fork = Saga("fork", start=Fork, go_ahead=True, **OPTIONS)
first = fork.step(working("first", Fork), compensate=undo, compensate_on_failure=True)
left = fork.step(working("left", Fork, "/left"), compensate=undo, after=first)
right = fork.step(
    working("right", Fork, "/right"),
    compensate=undo,
    compensation_retry=PATIENT,
    compensate_on_failure=True,
    after=first,
)
spare = fork.step(
    working("spare", Fork), compensate=undo, after=right.failed, when=lambda start: start.plot != "failure-unhandled"
)
# While this edge is undecided, the run knows neither that the failure is handled nor that it is not.
fork.step(working("audit", Fork), read_only=True, after=[left, right.finished], when=lambda: False)
fork.wait(Approved, fails_on=Rejected, after=[left, any_of(right, spare)])

spread = Saga("spread", start=Spread, on_failure="compensate-failed", **OPTIONS)
spread.step(working("left", Spread, "/left"), compensate=undo)
spread.step(working("right", Spread, "/right"), compensate=undo)


def send_back(info: RunInfo) -> Undo:
    return Undo(plot=info.process_id, step="received")


def revoke(start: Relay, received: Received) -> Undo:
    return Undo(plot=start.plot, step="credited")


relay = Saga("relay", start=Relay, **OPTIONS)
relay.wait(Received, compensate=send_back)
relay.wait(Credited, compensate=revoke)


def make_amends(start: Deed) -> Chapter:
    return Chapter(plot=start.plot)


deed = Saga("deed", start=Deed, **OPTIONS)
deed.step(compensate=make_amends)
received = deed.wait(Received, fails_on=Rejected, compensate=send_back)
deed.step(working("last", Deed), read_only=True, after=received.finished)


def unreact(event: Nudged, command: Work) -> Undo:
    return Undo(plot=command.plot, step=event.step)


def react(event: Nudged, info: RunInfo) -> Work:
    if world.broken and info.process_id == "raising-reaction":
        raise ValueError("a bug")
    return job(info.process_id, event.step)


ticket = Saga("ticket", start=Ticket, until=Approved, **OPTIONS)
ticket.on(Nudged, react, compensate=unreact)


def aged(version):
    saga = Saga("aged", start=Aged, **OPTIONS | {"version": version})
    saga.step(working("first", Aged), compensate=undo)
    saga.wait(Approved)
    return saga


def errand(version, answers):
    """Nobody serves `abroad`, so its answers are written as another language's client would write them."""

    class Ask(Command[answers], type="abroad.ask"): ...

    def ask() -> Ask:
        return Ask()

    saga = Saga("errand", start=Errand, **OPTIONS | {"version": version})
    saga.step(ask, read_only=True)
    saga.step(working("last", Errand))
    return saga


def deployment(name):
    """The released build runs "first" and then "broken". The "mended" one lets every run go on."""
    lines = {"first": ["1.0.0"], "broken": ["1.1.0"], "mended": ["1.0.0", "1.1.0"]}[name]
    asking = errand("1.0.1", Denied | Novel) if name == "mended" else errand("1.0.0", Denied)
    return [tale, chapter, fork, spread, relay, deed, ticket, asking, *map(aged, lines), mill]
