"""A run as people and programs are shown it."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from sagabus.engine import claims
from sagabus.engine.advice import advice
from sagabus.engine.operation import Operation
from sagabus.engine.parts import NOTHING, REACTIONS, Item
from sagabus.engine.run import AT_PIVOT, PAGE, RunState
from sagabus.engine.turn import PAGE_ENTRIES
from sagabus.plan.nodes import Node
from sagabus.plan.versions import Versions
from sagabus.wire.builtin import Payload
from sagabus.wire.ids import tracked_id
from sagabus.wire.requests import Entry, Holding, Pending, RunStatus, RunSummary
from sagabus.wire.routing import digest

# Of timeline in one reply.
_REPLY_BYTES: Final = 256 * 1024
# Kinds of entry that are about a whole step or run, and not one item.
_WHOLE: Final = frozenset(("stuck", "rolling back", "skipped", "cancel", "pause", "retry", "resolve"))


def summary(saga: str, run: RunState) -> RunSummary:
    found = progress(saga, run)
    found.revision = revision(run)
    return found


def progress(saga: str, run: RunState) -> RunSummary:
    """The summary without its revision. It needs only the run's head, which is all that the monitor reads."""
    steps = [step for step in run.active if step != REACTIONS]
    if REACTIONS in run.active:
        steps += dict.fromkeys(_name_in_head(each) for each in run.operations.values() if each.step == REACTIONS)
    if run.fault and run.fault.step and run.fault.step not in steps:
        steps.append(run.fault.step)
    return RunSummary(
        saga=saga,
        process_id=run.process_id,
        version=run.version,
        status=run.status,
        started=run.started,
        ended=run.ended or None,
        steps=steps,
        overdue=run.is_overdue,
        failing=run.is_failing,
        paused=run.paused,
        stuck=run.stuck,
        indexed={field: value for field, value in (run.indexed or {}).items() if value},
    )


def overdue_steps(run: RunState) -> list[str]:
    """Named as in the summary's `steps`."""
    return list(dict.fromkeys(_name_in_head(each) for each in run.operations.values() if each.silences))


def _name_in_head(operation: Operation) -> str:
    """The head of a large run from format 1 does not say which reaction it is."""
    return operation.reaction or ("reactions" if operation.step == REACTIONS else operation.step)


def step_name(run: RunState, operation: Operation) -> str:
    """Without the plan, which may not be deployed."""
    return run.item(REACTIONS, operation.index).reaction if operation.step == REACTIONS else operation.step


def revision(run: RunState) -> str:
    """Names all that decides what a repair would do. Attempts and their reasons are left out, as they change alone."""
    fault = run.fault and (run.fault.during, run.fault.step, run.fault.mail)
    operations = sorted(
        (each.step, each.index, each.kind, bool(each.stuck), _times_undone(run, each))
        for each in run.operations.values()
    )
    cursors = [(name, run.begun(name).cursor) for name in sorted(run.active)]
    return digest(run.token, repr((run.repairs, run.phase, fault, sorted(run.blocked), cursors, operations)))[:12]


def _times_undone(run: RunState, operation: Operation) -> int:
    """A command that was undone between two tries is not the one that the operator found to have happened."""
    return run.item(operation.step, operation.index).compensation_round if operation.kind == "command" else 0


def status(versions: Versions, run: RunState, since: int | None) -> RunStatus:
    """With the timeline from entry `since`, as far as fits in a reply; with none for None."""
    timeline, size, nodes = [], 0, _nodes(versions, run)
    for entry in () if since is None else _entries(versions, run, since):
        timeline.append(entry)
        if (size := size + 200 + len(entry.detail) + len(entry.payload.text if entry.payload else "")) > _REPLY_BYTES:
            break
    pending = [
        Pending(
            step=step_name(run, each),
            item=each.index,
            fan_out=_is_fan_out(nodes, each.step, each.index),
            kind=each.kind,
            transaction_id="" if each.state == "waiting" else each.id,
            attempt=0 if each.state == "waiting" else each.attempt,
            since=each.since,
            due=min(filter(None, (each.due, each.expires)), default=None),
            overdue=each.silences > 0,
            stuck=each.stuck,
            **_key_of(run, each),
        )
        for each in run.operations.values()
    ]
    pivots = [name for name in run.active if name in nodes and nodes[name].pivot]
    return RunStatus(
        **dict(summary(versions.name, run)),
        advice=advice(run, nodes),
        cause=run.cause,
        pending_cause=run.pending_cause,
        pivot=pivots[0] if pivots and run.phase in AT_PIVOT else "",
        result=run.result and Payload(type=run.result.type, text=run.result.text),
        pending=pending,
        locks=[Holding(lock=claim.lock, key=claim.key) for claim in run.claims if claim.state == "held"],
        kept_events=len(run.mailbox.held) + run.mailbox.end - run.mailbox.first,
        timeline=timeline,
        entries=run.pages * PAGE_ENTRIES + len(run.timeline),
    )


def _key_of(run: RunState, operation: Operation) -> dict[str, Any]:
    claim = claims.awaited(run, operation.step) if operation.state == "waiting" else None
    return {"lock": claim.lock, "key": claim.key, "scope": claim.scope} if claim else {}


def whole_status(versions: Versions, run: RunState) -> RunStatus:
    return status(versions, run, None).model_copy(update={"timeline": list(_entries(versions, run, 0))})


def _nodes(versions: Versions, run: RunState) -> dict[str, Node]:
    plan = versions.plan_for(run.version)
    return plan.nodes if plan else {}


def _is_fan_out(nodes: dict[str, Node], step: str, index: int) -> bool:
    return nodes[step].fan_out if step in nodes else index > 0 and step != REACTIONS


def _entries(versions: Versions, run: RunState, since: int) -> Iterator[Entry]:
    nodes = _nodes(versions, run)
    for page in range(since // PAGE_ENTRIES, run.pages + 1):
        rows = run.part(f"{PAGE}{page}") if page < run.pages else run.timeline
        for row in rows[max(0, since - page * PAGE_ENTRIES) :]:
            yield _entry(versions.name, nodes, run, row)


def _entry(saga: str, nodes: dict[str, Node], run: RunState, row: Sequence[Any]) -> Entry:
    after, kind, step, index, round, type, detail, *reaction = row
    item = (run.find_item(step, index) if type and run.keeps_payloads else None) or Item()
    kept = {
        **dict.fromkeys(("scheduled", "started", "began"), item.command),
        **dict.fromkeys(("succeeded", "failed"), item.answer),
        "late answer": item.late_success if item.late_success.type else item.answer,
        "compensating": item.compensation,
        "undone": item.compensation_answer if round == f"u{item.compensation_round}" else NOTHING,
    }.get(kind, NOTHING)
    id = tracked_id(saga, run.token, step, index, round) if round and not item.event_identity else ""
    return Entry(
        at=run.started + after,
        kind=kind,
        step=reaction[0] if reaction else step,
        item=index,
        fan_out=kind not in _WHOLE and _is_fan_out(nodes, step, index),
        type=type,
        detail=detail,
        transaction_id=id or item.event_transaction_id,
        payload=Payload(type=type, text=kept.text) if kept.text and kept.type == type else None,
    )
