"""Reading the runs that release 0.1.0 stored. Each is written in today's format when it next changes.

In format 1 a run's head, and each of its steps, items and open transactions, is a JSON object from which a field at its
default may be missing. States are combinations of flags, and a run's next tasks are names in `todo`.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence, Set
from itertools import islice, permutations, product
from math import factorial
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from sagabus.engine.operation import Operation, State
from sagabus.engine.parts import NOTHING, REACTIONS, Item, Mail, StepState, Stored
from sagabus.engine.run import ITEM, MAIL, PAGE, STEP, Begin, Fault, Mailbox, Offer, Parent, Phase, RunState, Task
from sagabus.wire.builtin import Cause
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import digest

Fields = dict[str, Any]

_LARGEST_SET = 6
_MOST_ORDERS = factorial(_LARGEST_SET)


def read_head(run: RunState, old: Fields) -> bool:
    """Fills the run in, and returns whether its parts are in rows of their own."""
    get = old.get
    run.phase, run.token, run.version = _phase(old), get("token", ""), get("version", "")
    run.started, run.ended, run.expires = get("started", 0), get("ended", 0), get("expires", 0)
    run.deadline = 0 if run.ended else get("deadline", 0)
    run.headers, run.trace_parent = get("headers"), get("trace_parent", "")
    run.waiters = tuple(ReplyTo(*each) for each in get("waiters") or ())
    run.parent = _parent(old)
    run.todo, run.active = [_task(name) for name in old["todo"]], old["active"]
    run.operations = {id: _operation(id, each) for id, each in old["pending"].items()}
    run.unhandled, run.children = tuple(get("unhandled") or ()), tuple(get("children") or ())
    run.cause = _cause(get("cause"))
    run.pending_cause = _cause(get("wanted")) if run.phase == "rollback pending" else None
    run.result = Stored(result["type"], result["text"]) if (result := get("result")) else None
    run.skips_result, run.expects_late_events = get("no_result", False), get("watching", False)
    run.fault = None if get("fault") is None else _fault(old["fault"])
    run.blocked, run.stuck, run.paused = get("blocked") or {}, get("stuck", ""), get("paused", False)
    held = {int(number): type for number, type in (get("held") or {}).items()}
    run.mailbox = Mailbox(get("queue", 0), get("queue_end", 0), held, -get("held_count", 0))
    run.timeline, run.pages, run.is_receipt = _entries(old["timeline"]), get("pages", 0), get("receipt", False)
    run.parts = {key: read_part(key, part) for key, part in old["parts"].items()}
    run.keeps_payloads = not run.is_receipt
    for operation in run.operations.values():
        if operation.step == REACTIONS and (item := run.find_item(REACTIONS, operation.index)):
            operation.reaction = item.reaction
    return bool(get("spilled"))


def read_part(key: str, old: Any) -> Any:
    if key[0] == MAIL:
        return Mail(Envelope.from_row(old))
    return _step(old) if key[0] == STEP else _item(old) if key[0] == ITEM else _entries(old) if key[0] == PAGE else old


def start_digests(old: Fields) -> tuple[str, str] | None:
    return (old["digest"], old.get("raw_digest", "")) if old.get("digest") else None


def has_digest(digests: tuple[str, str], start: type[BaseModel], envelope: Envelope) -> bool:
    """Whether it is the start of that run. The run's own may be gone, and the class may have gained defaults since."""
    body, (of_model, as_sent) = envelope.payload(), digests
    found = (hashlib.blake2s(text, digest_size=9).hexdigest() for text in _texts(start, body))
    return as_sent == digest(envelope.type, body.decode()) or of_model in found


def _phase(old: Fields) -> Phase:
    by_pivot = {"open": "rollback pending" if old.get("wanted") else "at pivot", "passed": "past pivot"}
    going_on = by_pivot.get(old.get("pivot", "")) or ("running" if old.get("token") else "early")
    phase: Any = old.get("ending") or old.get("rollback") or going_on
    return phase  # type: ignore[no-any-return]


def _parent(old: Fields) -> Parent | None:
    if not old.get("parent"):
        return None
    parent = Parent(old["parent"][0], int(old["parent"][1]), "may undo", old.get("cancels") or [])
    if old.get("released") or (old.get("ending") and not old.get("kept")):
        parent.hold = "released"
    elif old.get("pivot") == "passed":
        parent.hold = "cannot undo"
    return parent


def _task(name: str) -> Task:
    if name.startswith("?"):
        return Offer(int(name[1:]) if name[1:] else None)
    return name or Begin()


def _fault(old: Fields) -> Fault:
    get = old.get
    return Fault(get("during", "begin"), get("step", ""), get("reason", ""), get("mail", 0), get("due", 0))


def _operation(id: str, old: Fields) -> Operation:
    get, kind = old.get, old.get("kind", "command")
    state: State = "sent" if not get("resting") else "backing off" if get("attempt", 1) else "unsent"
    new = Operation(
        id, kind, state, get("step", ""), get("index", 0), get("since", 0), get("expires", 0), get("due", 0)
    )
    if kind in ("wait", "sleep"):
        new.state = "waiting"
    new.attempt, new.retries, new.silences = get("attempt", 1), get("retries", 0), get("silences", 0)
    new.sent, new.has_erred, new.stuck = get("sent", 0), get("erred", False), get("stuck", "")
    if resume := get("resume"):
        delay, retries, since, expires = resume
        # The command takes a new TransactionId when it is resumed.
        new.suspended = Operation("", "command", "sent", new.step, new.index, since, expires, retries=retries)
        new.suspended.suspend(delay)
    return new


def _step(old: Fields) -> StepState:
    get = old.get
    new = StepState(get("phase", "forward"), get("since", 0), get("timeout", 0), get("outcome", ""))
    new.items, new.cursor, new.open = get("items", 0), get("cursor", 0), get("open", 0)
    new.cause, new.failed_item = _cause(get("cause")), get("troubled_item", 0)
    new.has_made_way = get("released", False)
    return new


def _item(old: Fields) -> Item:
    def stored(type: str, text: str) -> Stored:
        return Stored(old[type], old.get(text, "")) if old.get(type) else NOTHING

    get = old.get
    return Item(
        command=stored("type", "body"),
        key=get("key", ""),
        is_child=get("child", False),
        round=get("round", 1),
        outcome=get("outcome") or "open",
        answer=stored("answer_type", "answer"),
        was_answered_late=get("late", False),
        undo="needed" if get("effect") else "not needed",
        compensation=stored("undo_type", "undo_body"),
        compensation_key=get("undo_key", ""),
        compensation_round=get("undo_round", 0),
        reaction=get("reaction", ""),
        trigger=stored("event_type", "event"),
        timeout=get("timeout", 0),
        event_identity=get("identity", ""),
        event_transaction_id=get("transaction_id", ""),
    )


def _cause(old: Fields | None) -> Cause | None:
    return Cause(**old) if old else None


def _entries(rows: list[list[Any]]) -> list[Sequence[Any]]:
    """An entry left out the fields that it did not need, and had a reaction's name behind a "*"."""
    entries: list[Sequence[Any]] = []
    for row in rows:
        after, kind, step, *rest = row + ["", 0, "", "", ""][len(row) - 2 :]
        is_reaction = step.startswith(REACTIONS)
        entries.append((after, kind, REACTIONS, *rest, step[1:]) if is_reaction else (after, kind, step, *rest))
    return entries


def _texts(start: type[BaseModel], body: bytes) -> Iterator[bytes]:
    yield body
    for message in _orders(decode(start, body)):
        for options in {}, {"exclude_unset": True}, {"exclude_defaults": True}:
            with contextlib.suppress(PydanticSerializationError):  # format 1 could not write it, so it began no run
                yield start.__pydantic_serializer__.to_json(message, warnings=False, **options)  # type: ignore[arg-type]


def _orders(value: Any) -> Iterator[Any]:
    """The value with its sets in each order. The digest is of the one that another process's hash seed gave."""
    if isinstance(value, Set) and len(value) <= _LARGEST_SET:
        yield from permutations(value)
    elif isinstance(value, BaseModel):
        for parts in islice(product(*map(_orders, value.__dict__.values())), _MOST_ORDERS):
            copy = value.model_copy()
            copy.__dict__.update(zip(value.__dict__, parts, strict=True))
            yield copy
    else:
        yield value
