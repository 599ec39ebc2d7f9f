"""One run for each condition that format 1 can store: how it gets there, and how it must end.

Both builds run this module, in memory and on Kafka, so it uses only what the released client has.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from sagabus import Conflict, Event, NotFound
from sagabus.client.records import draft
from sagabus.wire.builtin import Payload
from sagabus.wire.messages import spec_of
from tests.formats.conditions import services as s

PATIENCE = 60
YES, NO = s.Approved(), s.Rejected()
ONE, TWO = s.Nudged(step="one"), s.Nudged(step="two")


@dataclass
class Plot:
    start: type
    before: list
    """Cues: an event to signal, a function of the run to call, or "KIND STEP" to wait for in the timeline."""
    status: str
    """At the upgrade."""
    after: list
    ending: str
    """With the kind of its cause, if it has one."""
    effects: str
    """All of them, before the upgrade and after it. Those joined by " + " may come in any order."""


def cancel(run):
    return run.cancel("no longer wanted", who="an operator")


def pause(run):
    return run.pause("to look at it", who="an operator")


def retry(run):
    return run.retry()


def resolve(verdict):
    return lambda run: run.resolve(verdict, who="an operator")


def answer(event, outcome):
    async def send(run):
        asked = next(each.transaction_id for each in (await run.status(PATIENCE)).timeline if each.kind == "began")
        record = draft(b"/abroad", run.process_id, event, run.process_id)
        headers = dict(record.headers) | {"ce_transactionid": asked.encode(), "ce_outcome": outcome}
        await run._connection.sender.send(record._replace(headers=list(headers.items())))

    return send


def listed(template, count):
    return ", ".join(template.format(number) for number in range(count))


WAITS, AT_PIVOT, FORKED = "began Approved", [YES, "began pivot"], "first, left + right"
DONE, UNDONE = "first, pivot, last", "first, undo first"
FAILED, CANCELLED, TIMED_OUT = "compensated failure", "compensated cancelled", "compensated timeout"
WROTE, UNWROTE = "first, write, pivot, last", "first, write, undo write, undo first"

# They begin first, and then time passes.
EARLY = {
    "overdue": Plot(s.Tale, ["began first"], "running", [YES], "completed", DONE),
    "overdue-wait": Plot(s.Fork, [WAITS], "running", [YES], "completed", FORKED),
    "stuck-and-retried": Plot(s.Tale, [YES, "stuck pivot"], "stuck", [], "completed", DONE),
    "version-missed-by-a-timer": Plot(s.Aged, [WAITS], "stuck", [YES], "completed", "first"),
    "version-missing": Plot(s.Aged, [WAITS], "stuck", [], "completed", "first"),
    "version-retired": Plot(s.Aged, [YES, "completed"], "completed", [], "completed", "first"),
}
PLOTS = {
    "sent": Plot(s.Tale, ["began first"], "running", [YES], "completed", DONE),
    "blocks": Plot(s.Tale, ["began first"], "running", [YES], "completed", "block, " + DONE),
    "after-error": Plot(s.Tale, ["retrying first"], "running", [YES], "completed", DONE),
    "after-failure": Plot(s.Tale, ["retrying first"], "running", [YES], "completed", DONE),
    "retried-by-hand": Plot(
        s.Tale, ["retrying first", retry, (2, "retrying first")], "running", [YES], "completed", DONE
    ),
    "undoing-to-retry": Plot(s.Fork, ["compensating first"], "running", [YES], "completed", "undo first?, " + FORKED),
    "timing-out": Plot(s.Tale, ["began first"], "running", [], TIMED_OUT, UNDONE),
    "deadline": Plot(s.Tale, [WAITS], "running", [], "compensated deadline", UNDONE),
    # Waits and mail.
    "waiting": Plot(s.Tale, [WAITS], "running", [YES], "completed", DONE),
    "wait-timing-out": Plot(s.Tale, [WAITS], "running", [], TIMED_OUT, UNDONE),
    "sleeping": Plot(s.Tale, ["began sleep"], "running", [YES], "completed", DONE),
    "holding": Plot(s.Tale, ["began sleep", YES, "event"], "running", [], "completed", DONE),
    "watching": Plot(s.Deed, [NO], "completed", [s.Received(), "undone Received"], "completed", "last, undo received?"),
    "wait-cancelled": Plot(
        s.Relay,
        ["began Received", cancel],
        "compensated",
        [s.Received(), "undone Received"],
        CANCELLED,
        "undo received?",
    ),
    "paused": Plot(s.Tale, [WAITS, pause, YES, "event"], "running", [retry], "completed", DONE),
    "paused-open": Plot(s.Tale, ["began first", pause], "running", [retry, YES], "completed", DONE),
    # Stuck.
    "stuck-pivot": Plot(s.Tale, [YES], "stuck", [], "completed", DONE),
    "stuck-past-pivot": Plot(s.Tale, [YES], "stuck", [], "completed", DONE),
    "stuck-undo": Plot(s.Tale, [NO], "stuck", [], FAILED, UNDONE),
    "raising-deadline": Plot(s.Tale, [], "stuck", [YES], "completed", DONE),
    "raising-step": Plot(s.Tale, ["stuck items", YES], "stuck", [], "completed", DONE),
    "raising-undo": Plot(s.Tale, [NO], "stuck", [], FAILED, UNDONE),
    "raising-match": Plot(s.Tale, [WAITS, YES], "stuck", [], "completed", DONE),
    "raising-result": Plot(s.Tale, [YES], "stuck", [], "completed", DONE),
    "raising-reaction": Plot(s.Ticket, [ONE, TWO, YES], "stuck", [], "completed", "one, two"),
    "unreadable-answer": Plot(s.Errand, ["began ask", answer(s.Novel(), b"success")], "stuck", [], "completed", "last"),
    "blocked": Plot(
        s.Relay, [s.Credited(), "event", cancel], "stuck", [s.Received()], CANCELLED, "undo credited? + undo received?"
    ),
    "gone-ahead": Plot(
        s.Fork, [WAITS, NO, "undone first"], "stuck", [], FAILED, FORKED + ", undo left, undo first, undo right"
    ),
    # The pivot.
    "pivot-open": Plot(s.Tale, AT_PIVOT, "running", [], "completed", DONE),
    "cancel-too-late": Plot(s.Tale, [*AT_PIVOT, cancel], "running", ["refused"], "completed", DONE),
    "cancel-in-time": Plot(s.Tale, [*AT_PIVOT, cancel], "running", [], CANCELLED, UNDONE),
    "past-pivot": Plot(s.Tale, [YES, "began last"], "running", [], "completed", DONE),
    # Rolling back.
    "draining": Plot(
        s.Fork,
        ["succeeded right", cancel],
        "compensating",
        [],
        CANCELLED,
        "first, right, left, undo left + undo right, undo first",
    ),
    "undoing": Plot(s.Tale, [NO, "compensating first"], "compensating", [], FAILED, UNDONE),
    "undo-after-error": Plot(s.Tale, [NO, "retrying first"], "compensating", [], FAILED, UNDONE),
    "undo-after-failure": Plot(s.Tale, [NO, "retrying first"], "compensating", [], FAILED, UNDONE),
    # Edges.
    "undoing-for-edge": Plot(
        s.Fork,
        ["compensating right", "succeeded left"],
        "running",
        [YES],
        "completed",
        "first, left, undo right?, spare",
    ),
    "failure-handled": Plot(
        s.Fork, ["succeeded spare"], "running", [YES], "completed", "first, undo right?, spare, left"
    ),
    "failure-unhandled": Plot(
        s.Fork, ["skipped spare"], "running", [YES], FAILED, "first, undo right?, left, undo left, undo first"
    ),
    "partial-open": Plot(s.Spread, ["undone right"], "running", [], "partial failure", "undo right?, left"),
    # Fan-outs whose parts are in rows of their own.
    "wide": Plot(
        s.Tale,
        [(s.WIDE_DONE, "succeeded items")],
        "running",
        [YES],
        "completed",
        f"first, {listed('item {}', s.WIDE)}, pivot, last",
    ),
    "wide-undoing": Plot(
        s.Tale,
        [NO, (s.WIDE_DONE, "undone items")],
        "compensating",
        [],
        FAILED,
        f"first, {listed('item {}', 20)}, {listed('undo item {}', 20)}, undo first",
    ),
    "item-failed": Plot(
        s.Tale, ["compensating items"], "compensating", [], FAILED, "first, item 0, undo item 0, undo first"
    ),
    # Reactions.
    "reacting": Plot(
        s.Ticket, [ONE, "succeeded react", TWO, (2, "began react")], "running", [YES], "completed", "one, two"
    ),
    "reactions-undoing": Plot(
        s.Ticket,
        [ONE, TWO, (2, "succeeded react"), cancel],
        "compensating",
        [],
        CANCELLED,
        "one, two, undo two, undo one",
    ),
    # Children.
    "child-open": Plot(s.Tale, ["began child"], "running", [YES], "completed", WROTE),
    "child-kept": Plot(s.Tale, [WAITS], "running", [YES], "completed", WROTE),
    "child-kept-to-undo": Plot(s.Tale, [WAITS], "running", [NO], FAILED, UNWROTE),
    "child-draining": Plot(s.Tale, ["began child", cancel], "compensating", [], CANCELLED, UNWROTE),
    "child-undoing": Plot(s.Tale, [NO, "compensating child"], "compensating", [], FAILED, UNWROTE),
    "child-released": Plot(s.Tale, [YES], "completed", [], "completed", WROTE),
    "compensation-as-child": Plot(s.Deed, ["began Received", cancel], "compensating", [], CANCELLED, "write"),
    # Local steps.
    "local-open": Plot(s.Tale, ["began note"], "running", [YES], "completed", "first, note, pivot, last"),
    "local-done": Plot(s.Tale, [WAITS], "running", [NO], FAILED, "first, note, undo note 7, undo first"),
    "local-undoing": Plot(
        s.Tale, [NO, "compensating note"], "compensating", [], FAILED, "first, note, undo note 7, undo first"
    ),
    # Ended.
    "completed": Plot(s.Tale, [YES], "completed", [], "completed", DONE),
    "wide-completed": Plot(s.Tale, [YES], "completed", [], "completed", f"first, {listed('item {}', 40)}, pivot, last"),
    "no-result": Plot(s.Tale, [YES, "stuck result", resolve("done")], "completed", [], "completed", DONE),
    "answered-late": Plot(
        s.Errand,
        ["began ask", resolve("failed"), answer(s.Denied(), b"failure"), "late answer ask"],
        "compensated",
        [],
        FAILED,
        "",
    ),
    "compensated": Plot(s.Tale, [NO], "compensated", [], FAILED, UNDONE),
    "partial": Plot(s.Spread, [], "partial", [], "partial failure", "left + undo right?"),
}
# They are not yet runs at the upgrade.
UNBORN = {
    "early-event": Plot(s.Tale, [], "", [], "completed", DONE),
    "delayed-start": Plot(s.Tale, [], "", [YES], "completed", DONE),
}
ALL = EARLY | PLOTS | UNBORN
SAGAS = sorted({spec_of(plot.start).service for plot in ALL.values()} | {"chapter"})
CHILDREN = {
    "child-open": ("running", "completed"),
    "child-kept": ("completed", "completed"),
    "child-kept-to-undo": ("completed", "compensated"),
    "child-draining": ("compensating", "compensated"),
    "child-undoing": ("compensating", "compensated"),
    "child-released": ("completed", "completed"),
    "compensation-as-child": ("running", "completed"),
}
"""Each child's status at the upgrade, and its ending."""
CONFLICTS = ["completed", "waiting"]
"""They are started again with other input, which makes the only dead letters."""
SENT_BY_CLIENTS = {"queued": "one, two, three", "own-retry": "one", "delayed": "one", "answered": "one"}


def run_of(client, name):
    return client.run(spec_of(ALL[name].start).service, name)


async def reaching(run, what, condition):
    status = None
    try:
        async with asyncio.timeout(PATIENCE):
            while True:
                try:
                    if condition(status := await run.status(PATIENCE)):
                        return status
                except NotFound:
                    pass
                await asyncio.sleep(0.5)
    except TimeoutError:
        raise AssertionError(
            f"{run} has not reached {what!r}: {status and (status.status, status.stuck, entries(status))}"
        ) from None


async def play(client, name, cues):
    run = run_of(client, name)
    for cue in cues:
        if isinstance(cue, Event):
            await client.signal(run.saga, name, cue)
        elif callable(cue):
            await cue(run)
        else:
            times, entry = cue if isinstance(cue, tuple) else (1, cue)
            await reaching(run, cue, lambda status, times=times, entry=entry: entries(status).count(entry) >= times)


def entries(status):
    return [f"{entry.kind} {entry.step}".strip() for entry in status.timeline]


def sparse_start(name):
    """Without the fields that have defaults, as another language's client might write it."""
    return Payload(type=spec_of(ALL[name].start).type, text=f'{{"plot": "{name}"}}')


async def begin(client, plots):
    """Returns the runs, each of which has a client waiting for its end."""

    async def one(name, plot):
        run = await client.start(sparse_start(name), name, headers={"tenant": "é"})
        await play(client, name, plot.before)
        return run

    return await asyncio.gather(*(one(name, plot) for name, plot in plots.items()))


async def child_of(client, name):
    timeline = (await run_of(client, name).status(PATIENCE)).timeline
    return client.run("chapter", next(each.transaction_id for each in timeline if each.type == "chapter.begin"))


async def reach_every_condition(client):
    """After the EARLY plots have begun, `s.OVERDUE` has passed and the deployment has become the broken one."""
    await play(client, "overdue", ["overdue first"])
    await play(client, "overdue-wait", ["overdue Approved"])
    await play(client, "stuck-and-retried", [(2, "retrying pivot")])
    await play(client, "version-missing", [YES])
    for name in "early-event", "raising-step":
        await client.signal("tale", name, YES)
    delayed = await client.start(s.Tale(plot="delayed-start"), "delayed-start", delay=s.SOON)
    for step in "one", "two", "three":
        await client.send(s.job("queued", step), "queued")
    await client.send(s.job("own-retry", "one"), "own-retry")
    await client.send(s.job("delayed", "one"), "delayed", delay=s.SOON)
    await call_once(client)
    runs = await begin(client, PLOTS)
    for name, plot in (EARLY | PLOTS).items():
        await reaching(run_of(client, name), plot.status, lambda status, plot=plot: status.status == plot.status)
    for name, (wanted, _) in CHILDREN.items():
        await reaching(await child_of(client, name), wanted, lambda status, wanted=wanted: status.status == wanted)
    return [*runs, delayed]


def call_once(client):
    return client.call(s.job("answered", "one"), "answered", idempotency_key="once", timeout=PATIENCE)


_NEWER = dict.fromkeys(("revision", "advice", "failing", "indexed", "pending_cause", "pivot", "locks"), True)
_NEWER |= {name: {"__all__": {"fan_out", "lock", "key", "scope", "holder"}} for name in ("pending", "timeline")}


async def show_all(client):
    """As plain data, by plot. It has only the fields that the released build shows."""
    runs = {name: run_of(client, name) for name in EARLY | PLOTS}
    runs |= {f"child of {name}": await child_of(client, name) for name in CHILDREN}
    statuses = await asyncio.gather(*(run.status(PATIENCE) for run in runs.values()))
    return {name: each.model_dump(mode="json", exclude=_NEWER) for name, each in zip(runs, statuses, strict=True)}


def shown_today(released):
    """What the release showed, but a reaction goes by its name."""
    return {
        name: run | {"steps": ["react" if step == "reactions" else step for step in run["steps"]]}
        for name, run in released.items()
    }


async def start_again(client):
    """A receipt still tells its own start from another, though it has only digests of it."""
    for start in sparse_start("completed"), s.Tale(plot="completed"):
        assert (await (await client.start(start, "completed")).result(PATIENCE)).result == "completed"
    for name in CONFLICTS:
        with contextlib.suppress(Conflict):
            await (await client.start(s.Tale(plot="another"), name)).result(PATIENCE)
            raise AssertionError(f"{name} took another start for its own")


async def end_all(client, advance):
    """Mends the world, under the mended deployment, and returns how each run ended."""
    await call_once(client)
    await client.start(s.Tale(plot="early-event"), "early-event")
    await start_again(client)
    # The handler of "timing-out" must still hang when its time is up.
    await advance(s.SOON + 1)
    await play(client, "timing-out", ["compensating first"])
    s.world.broken = False
    await asyncio.gather(*(play(client, name, plot.after) for name, plot in ALL.items()))
    await play(client, "undoing-to-retry", ["undone first"])
    await advance(s.BACKOFF + 1)
    for name in ALL:
        await reaching(run_of(client, name), "its end", lambda status: status.ended and not status.stuck)
    runs = {name: run_of(client, name) for name in ALL}
    runs |= {f"child of {name}": await child_of(client, name) for name in CHILDREN}
    return {name: await run.result(PATIENCE) for name, run in runs.items()}
