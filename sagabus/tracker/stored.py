"""The stored form of a run: format 2. Its head and each part is a JSON array, and a field is known by its place.

So a field can be renamed freely. To add, move or remove one is to make a new format.
"""

from collections.abc import Callable
from typing import Any

import orjson

from sagabus.engine.operation import Operation
from sagabus.engine.parts import NOTHING, Item, KeyClaim, Mail, StepState, Stored
from sagabus.engine.run import ITEM, MAIL, STEP, Begin, Fault, Mailbox, Offer, Parent, Spill, Task
from sagabus.format1 import runs as format1
from sagabus.tracker.cached import CachedRun
from sagabus.wire.builtin import Cause, Payload
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import ReplyTo

Array = tuple[Any, ...]


def read_head(process_id: str, value: bytes, spill: Callable[[], Spill] | None = None) -> CachedRun:
    """From its row. `spill` is called if its parts are in rows of their own."""
    row = orjson.loads(value)
    format, wake, body = row[0], row[2], row[-1]
    run = CachedRun(process_id)
    if format == 1:
        is_spilled, run.start_digests = format1.read_head(run, body), format1.start_digests(body)
    else:
        is_spilled = _read_head(run, body)
    run.wake, run.spill = wake, spill() if spill and is_spilled else None
    run.is_marked, run.is_shed = run.awaits_function, run.is_receipt
    return run


def read_part(key: str, value: bytes) -> Any:
    """From its row. A part is rewritten only when it is used, so it may be in an older format than its head."""
    format, _, _, body = orjson.loads(value)
    return format1.read_part(key, body) if format == 1 else _read_part(key, body)


def write_head(run: CachedRun) -> bytes:
    mailbox, fault, parent, result = run.mailbox, run.fault, run.parent, run.result
    claims = [(c.step, c.lock, c.key, c.scope, c.id, c.state, c.probed) for c in run.claims] if run.claims else None
    head = (
        (run.phase, run.token, run.version, run.started, run.deadline, run.ended, run.expires),
        (run.headers, run.trace_parent, list(map(tuple, run.waiters)), run.start_digests, run.indexed),
        parent and (parent.process_id, parent.depth, parent.hold, parent.cancels, parent.holds),
        (list(map(_write_task, run.todo)) if run.todo else (), run.active, run.unhandled, run.children, claims),
        list(map(_write_operation, run.operations.values())),
        (run.cause and _write_cause(run.cause), run.pending_cause and _write_cause(run.pending_cause)),
        (result and (result.type, result.text), run.skips_result, run.expects_late_events),
        fault and (fault.during, fault.step, fault.reason, fault.mail, fault.due),
        (run.blocked, run.stuck, run.paused, run.repairs, run.last_repair),
        (mailbox.first, mailbox.end, list(mailbox.held.items()) if mailbox.held else (), mailbox.last_held),
        (run.timeline, run.pages, run.is_receipt, run.keeps_payloads, run.spill is not None),
        {key: _write_item(part) if type(part) is Item else write_part(part) for key, part in run.parts.items()},
    )
    return orjson.dumps(head)


def _read_head(run: CachedRun, head: list[Any]) -> bool:
    life, callers, parent, work, operations, causes, outcome, fault, trouble, mail, history, parts = head
    run.phase, run.token, run.version, run.started, run.deadline, run.ended, run.expires = life
    run.headers, run.trace_parent, waiters, digests, run.indexed = callers
    run.start_digests = (digests[0], digests[1]) if digests else None
    run.waiters = tuple(ReplyTo(*each) for each in waiters)
    run.parent = parent and Parent(
        process_id=parent[0], depth=parent[1], hold=parent[2], cancels=parent[3], holds=parent[4]
    )
    todo, run.active, unhandled, children, claims = work
    if claims:
        run.claims = tuple([KeyClaim(*each) for each in claims])
    run.todo, run.unhandled, run.children = [_read_task(task) for task in todo], tuple(unhandled), tuple(children)
    run.operations = {each[0]: _read_operation(each) for each in operations}
    run.cause, run.pending_cause = (each and _read_cause(each) for each in causes)
    result, run.skips_result, run.expects_late_events = outcome
    run.result = result and Stored(result[0], result[1])
    run.fault = fault and Fault(during=fault[0], step=fault[1], reason=fault[2], mail=fault[3], due=fault[4])
    run.blocked, run.stuck, run.paused, run.repairs, run.last_repair = trouble
    run.mailbox = Mailbox(first=mail[0], end=mail[1], held=dict(mail[2]), last_held=mail[3])
    run.timeline, run.pages, run.is_receipt, run.keeps_payloads, is_spilled = history
    run.parts = {key: _read_part(key, part) for key, part in parts.items()}
    return bool(is_spilled)


def write_part(part: Any) -> Any:
    """A page of the timeline, and the mark of an event that was seen, are plain data already."""
    if isinstance(part, StepState):
        cause, counts = part.cause and _write_cause(part.cause), (part.items, part.cursor, part.open)
        return part.phase, part.since, part.timeout, part.outcome, counts, cause, part.failed_item, part.has_made_way
    if isinstance(part, Item):
        return _write_item(part)
    return part.envelope.to_row() if isinstance(part, Mail) else part


def _read_part(key: str, data: Any) -> Any:
    if key[0] == ITEM:
        return _read_item(data)
    if key[0] == STEP:
        step = StepState()
        step.phase, step.since, step.timeout, step.outcome, counts, cause, step.failed_item, step.has_made_way = data
        (step.items, step.cursor, step.open), step.cause = counts, cause and _read_cause(cause)
        return step
    return Mail(Envelope.from_row(data)) if key[0] == MAIL else data


def _write_item(item: Item) -> Array:
    """What few items have is in groups, each of which is null unless it is used."""
    command, answer, late, trigger = item.command, item.answer, item.late_success, item.trigger
    return (
        (command.type, command.text, item.key, item.is_child, item.is_local, item.round, item.as_sent),
        (item.outcome, answer.type, answer.text, item.sent, item.undo),
        _write_compensation(item) if item.compensation_round else None,
        (late.type, late.text) if item.was_answered_late else None,
        (item.reaction, trigger.type, trigger.text, item.timeout) if item.reaction else None,
        (item.event_identity, item.event_transaction_id) if item.event_identity else None,
    )


def _write_compensation(item: Item) -> Array:
    command, answer = item.compensation, item.compensation_answer
    return command.type, command.text, answer.type, answer.text, item.compensation_key, item.compensation_round


def _read_item(data: list[Any]) -> Item:
    item, (command, outcome, undo, late, reaction, event) = Item(), data
    item.command = _stored(*command[:2])
    item.key, item.is_child, item.is_local, item.round, item.as_sent = command[2:]
    item.outcome, item.answer, (item.sent, item.undo) = outcome[0], _stored(*outcome[1:3]), outcome[3:]
    if undo:
        item.compensation, item.compensation_answer = _stored(*undo[:2]), _stored(*undo[2:4])
        item.compensation_key, item.compensation_round = undo[4:]
    if late:
        item.late_success, item.was_answered_late = _stored(*late), True
    if reaction:
        item.reaction, item.trigger, item.timeout = reaction[0], _stored(*reaction[1:3]), reaction[3]
    if event:
        item.event_identity, item.event_transaction_id = event
    return item


def _stored(type: str, text: str) -> Stored:
    return Stored(type, text) if type else NOTHING


def _write_operation(each: Operation) -> Array:
    return (
        each.id,
        (each.kind, each.state, each.step, each.index, each.is_local, each.reaction),
        (each.since, each.expires, each.due, each.sent, each.first_sent, each.backoff),
        (each.attempt, each.retries, each.silences, each.has_erred, each.stuck, each.awaits_deploy),
        each.suspended and _write_operation(each.suspended),
    )


def _read_operation(data: list[Any]) -> Operation:
    id, (kind, state, step, index, is_local, reaction), times, attempts, suspended = data
    each = Operation(id=id, kind=kind, state=state, step=step, index=index, since=0, is_local=is_local)
    each.since, each.expires, each.due, each.sent, each.first_sent, each.backoff = times
    each.attempt, each.retries, each.silences, each.has_erred, each.stuck, each.awaits_deploy = attempts
    each.reaction, each.suspended = reaction, suspended and _read_operation(suspended)
    return each


def _write_cause(cause: Cause) -> Array:
    return cause.kind, cause.step, cause.message, cause.payload and (cause.payload.type, cause.payload.text)


def _read_cause(data: list[Any]) -> Cause:
    kind, step, message, payload = data
    return Cause(kind=kind, step=step, message=message, payload=payload and Payload(type=payload[0], text=payload[1]))


def _write_task(task: Task) -> Array:
    return (
        ("advance", task)
        if isinstance(task, str)
        else ("offer", task.number)
        if isinstance(task, Offer)
        else ("begin",)
    )


def _read_task(data: list[Any]) -> Task:
    return str(data[1]) if data[0] == "advance" else Offer(data[1]) if data[0] == "offer" else Begin()
