"""Runs as a person reads them."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from sagabus.cli.output import counted, moment, say, say_table
from sagabus.client.search import Match
from sagabus.wire.builtin import Cause, Payload
from sagabus.wire.requests import Entry, Outcome, Pending, RunStatus, RunSummary
from sagabus.wire.sealed import without_ciphertext

# Raw, these can only stand between JSON's tokens.
_LINE_BREAK = re.compile(r"[\r\n\t][\r\n\t ]*")


def one_line(json_text: str) -> str:
    return _LINE_BREAK.sub("", json_text)


def state_of(run: RunSummary) -> str:
    return ", ".join([run.status, *["paused"] * run.paused, *["overdue"] * run.overdue, *["failing"] * run.failing])


def say_runs(runs: Sequence[RunSummary], file: TextIO | None = None) -> None:
    rows = [(r.process_id, state_of(r), r.version, moment(r.started), ", ".join(r.steps), r.stuck) for r in runs]
    why = "WHY" if any(run.stuck for run in runs) else ""
    say_table([("ID", "STATUS", "VERSION", "STARTED", "AT", why), *rows], file)


def say_matches(runs: Sequence[Match]) -> None:
    rows = [(r.saga, r.process_id, state_of(r), moment(r.started), ", ".join(r.matched)) for r in runs]
    say_table([("SAGA", "ID", "STATUS", "STARTED", "MATCHED"), *rows])


def say_outcome(process_id: str, outcome: Outcome) -> None:
    say(f"{process_id}: {outcome.status}")
    say_table(_ending(outcome.cause, outcome.payload))


def say_run(run: RunStatus) -> None:
    say(f"{run.saga} {run.version}, run {run.process_id}: {state_of(run)}")
    say_table(_facts(run))
    if run.timeline:
        say()
        say_table(_entry(run, entry) for entry in run.timeline)


def _facts(run: RunStatus) -> Iterator[tuple[str, str]]:
    yield "Starts" if run.status == "scheduled" else "Started", moment(run.started)
    if run.ended:
        yield "Ended", moment(run.ended)
    if run.revision:
        yield "Revision", run.revision
    yield from (("Indexed", f"{field}={value}") for field, value in run.indexed.items())
    yield from _ending(run.cause, run.result)
    if run.pending_cause:
        yield "Pending", f'A rollback, if the pivot "{run.pivot}" fails. {run.pending_cause.message}'
    if run.stuck:
        yield "Stuck", run.stuck
        yield "To do", run.advice
    yield from (("Holds", f"the key {each.key} of {each.lock}") for each in run.locks)
    for each in run.pending:
        yield "Open", _pending(each)
        if each.key:
            yield "Waits for", _awaited(each)
    if run.kept_events:
        yield "Kept", counted(run.kept_events, "event")


def _ending(cause: Cause | None, result: Payload | None) -> Iterator[tuple[str, str]]:
    if cause:
        yield "Cause", f"{cause.kind}{f' at {cause.step}' if cause.step else ''}: {cause.message}"
    if result:
        yield "Result", without_ciphertext(one_line(result.text))


def _pending(open: Pending) -> str:
    item = f" item {open.item}" if open.item or open.fan_out else ""
    parts = [
        f"{open.kind} {open.step}{item} since {moment(open.since)}",
        f"attempt {open.attempt}" if open.attempt else "",
        f"due {moment(open.due)}" if open.due else "",
        "stuck" if open.stuck else "overdue" if open.overdue else "",
        open.transaction_id,
    ]
    return ", ".join(filter(None, parts))


def _awaited(open: Pending) -> str:
    if not open.lock:
        return f"an event with the value {open.key}"
    holder = open.holder
    held = f", held by run {holder.process_id} of {holder.saga} since {moment(holder.since)}" if holder else ""
    return f"the key {open.key} of {open.lock}{held}"


def _entry(run: RunStatus, entry: Entry) -> tuple[str, ...]:
    text = one_line(entry.payload.text) if entry.payload else ""
    said = " ".join(part for part in (entry.detail, "" if text in entry.detail or text == "{}" else text) if part)
    step = f"{entry.step}[{entry.item}]" if entry.fan_out else entry.step
    # What befell a scheduled run may lie months before its start.
    at = moment(entry.at) if entry.at < run.started else f"{(entry.at - run.started) / 1000:+8.3f} s"
    return at, entry.kind, step, entry.type, without_ciphertext(said)
