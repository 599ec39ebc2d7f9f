"""A run as people and programs are shown it."""

from collections.abc import Iterator
from typing import Any

from sagabus.engine import outbox, state
from sagabus.engine.state import PAGE, REACTIONS, Item, Run
from sagabus.engine.turn import PAGE_ENTRIES
from sagabus.wire.builtin import Payload
from sagabus.wire.requests import Entry, Pending, RunStatus, RunSummary
from sagabus.wire.routing import digest

# Of timeline in one reply.
_REPLY_BYTES = 256 * 1024
_ANSWERED = ("succeeded", "failed", "late answer")


def summary(saga: str, run: Run) -> RunSummary:
    found = progress(saga, run)
    found.revision = revision(run)
    return found


def progress(saga: str, run: Run) -> RunSummary:
    """The summary without its revision. It needs only the run's head, which is all that the monitor reads."""
    steps = ["reactions" if step == REACTIONS else step for step in run.active]
    if run.fault and run.fault.step and run.fault.step not in steps:
        steps.append(run.fault.step)
    return RunSummary(
        saga=saga,
        process_id=run._process_id,
        version=run.version,
        status=run.status,
        started=run.started,
        ended=run.ended or None,
        steps=steps,
        overdue=run.overdue,
        paused=run.paused,
        stuck=run.stuck,
    )


def revision(run: Run) -> str:
    """Names all that decides what a repair would do. Attempts and their reasons are left out, as they change alone."""
    fault = run.fault and (run.fault.during, run.fault.step, run.fault.mail)
    pending = sorted(
        (each.step, each.index, each.kind, bool(each.stuck), _times_undone(run, each)) for each in run.pending.values()
    )
    cursors = [(name, run.begun(name).cursor) for name in sorted(run.active)]
    facts = run.repairs, run.pivot, run.rollback, run.ending, fault, sorted(run.blocked or ()), cursors, pending
    return digest(run.token, repr(facts))[:12]


def _times_undone(run: Run, pending: state.Pending) -> int:
    """A command that was undone between two tries is not the one that the operator found to have happened."""
    return run.item(pending.step, pending.index).undo_round if pending.kind == "command" else 0


def status(saga: str, run: Run, since: int | None) -> RunStatus:
    """With the timeline from entry `since`, as far as fits in a reply; with none for None."""
    timeline, size = [], 0
    for entry in () if since is None else _entries(saga, run, since):
        timeline.append(entry)
        if (size := size + 200 + len(entry.detail) + len(entry.payload.text if entry.payload else "")) > _REPLY_BYTES:
            break
    pending = [
        Pending(
            step=(run.item(each.step, each.index).reaction if each.step == REACTIONS else each.step),
            item=each.index,
            kind=each.kind,
            transaction_id="" if id == each.step else id,
            attempt=0 if id == each.step else each.attempt,
            since=each.since,
            due=min(filter(None, (each.due, each.expires)), default=None),
            overdue=each.silences > 0,
            stuck=each.stuck,
        )
        for id, each in run.pending.items()
    ]
    return RunStatus.model_validate(
        {
            **dict(summary(saga, run)),
            "cause": run.cause,
            "result": run.result,
            "pending": pending,
            "kept_events": len(run.held or ()) + run.queue_end - run.queue,
            "timeline": timeline,
            "entries": run.pages * PAGE_ENTRIES + len(run.timeline),
        }
    )


def whole_status(saga: str, run: Run) -> RunStatus:
    return status(saga, run, None).model_copy(update={"timeline": list(_entries(saga, run, 0))})


def _entries(saga: str, run: Run, since: int) -> Iterator[Entry]:
    for page in range(since // PAGE_ENTRIES, run.pages + 1):
        rows = run.part(f"{PAGE}{page}") if page < run.pages else run.timeline
        for row in rows[max(0, since - page * PAGE_ENTRIES) :]:
            yield _entry(saga, run, *row)


def _entry(
    saga: str,
    run: Run,
    after: int,
    kind: str,
    step: str = "",
    index: int = 0,
    round: Any = "",
    type: str = "",
    detail: str = "",
) -> Entry:
    name, step = step.removeprefix(REACTIONS), REACTIONS if step.startswith(REACTIONS) else step
    item = (None if run.receipt or not type else run.item(step, index)) or Item()
    text = ""
    if kind in ("started", "began") and type == item.type:
        text = item.body
    elif kind in _ANSWERED and type == item.answer_type:
        text = item.answer
    elif kind == "compensating" and type == item.undo_type:
        text = item.undo_body
    id = outbox.transaction_id(saga, run.token, step, index, round) if round and not item.identity else ""
    return Entry(
        at=run.started + after,
        kind=kind,
        step=name,
        item=index,
        type=type,
        detail=detail,
        transaction_id=id or item.transaction_id,
        payload=Payload(type=type, text=text) if text else None,
    )
