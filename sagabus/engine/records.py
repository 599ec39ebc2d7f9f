"""The records that a run sends, and the TransactionIds that they carry."""

from sagabus.engine import claims
from sagabus.engine.operation import Operation
from sagabus.engine.parts import START, Item, Stored
from sagabus.engine.turn import LocalCommand, Turn
from sagabus.plan.nodes import Bound
from sagabus.wire import headers as h
from sagabus.wire.ids import tracked_id
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.wire.routing import Channel, digest


def command_id(turn: Turn, step: str, index: int, item: Item) -> str:
    return tracked_id(turn.plan.name, turn.run.token, step, index, item.round)


def compensation_id(turn: Turn, step: str, index: int, item: Item) -> str:
    token = turn.run.token
    if item.event_identity:
        # From the event alone, so that it is undone once even if another run of this ProcessId sees it again.
        token, index = digest(turn.effects.namespace, item.event_identity), 0
    return tracked_id(turn.plan.name, token, step, index, f"u{item.compensation_round}")


def send(turn: Turn, operation: Operation, item: Item) -> None:
    """The item's command or its compensation, for the first time or again."""
    run, id, undoing = turn.run, operation.id, operation.kind == "compensation"
    command, key = (item.compensation, item.compensation_key) if undoing else (item.command, item.key)
    headers = h.cloud_event(turn.effects.source, f"{id}:{operation.attempt}", command.type, run.process_id, id)
    headers += h.number(h.ATTEMPT, operation.attempt), h.number(h.SENT, operation.sent or operation.since)
    if operation.expires:
        headers.append(h.number(h.EXPIRES, operation.expires))
    if run.parent:
        headers.append(h.number(h.DEPTH, run.parent.depth))
    node = turn.node(operation.step, item)
    # Any command without a key may start a child. One that can be given up while it runs could outlast the locks.
    if (run.claims or run.parent) and not key and (not operation.expires or (item.is_child and not node.compensate)):
        headers += [(h.HOLDS, holds.encode())] if (holds := claims.holdings(run)) else []
    if undoing and (item.command.type or item.event_identity):
        headers += _original(turn, operation, item)
    if node.kind == "local" and _takes_start(node.compensate if undoing else node.send):
        headers.append((h.START, run.item(START, 0).command.text.encode()))
    service, effects = recipient(command.type, item), turn.effects
    operation.is_local = item.is_local
    if service == effects.absent_participant and not item.is_local:
        # Its topics were deleted too soon, and with them all word of what it had done.
        operation.is_local = operation.has_erred = True
    if operation.is_local:
        headers += h.encoded(run.headers or {})
        is_repeat = operation.attempt > 1 or operation.silences > 0
        effects.local.append(LocalCommand(run.process_id, id, key, command.text, headers, is_repeat))
    else:
        _add(turn, service, "commands", key or run.process_id, command.text, headers)


def _takes_start(function: Bound | None) -> bool:
    return function is not None and any(param.source == "start" for param in function.params)


def _original(turn: Turn, operation: Operation, item: Item) -> h.Headers:
    """What a compensation undoes, and what the run knows of its outcome."""
    id = item.event_transaction_id or item.event_identity or command_id(turn, operation.step, operation.index, item)
    headers: h.Headers = [(h.UNDOES, id.encode())]
    if item.command.type:
        headers.append((h.UNDOES_TYPE, item.command.type.encode()))
    if item.event_identity:
        headers.append((h.UNDOES_EVENT, item.event_identity.encode()))
    if item.late_success.type or item.outcome == "succeeded":
        # A step that was resolved as done may have no answer, and has happened all the same.
        answer = item.late_success if item.late_success.type else item.answer
        headers.append((h.ORIGINAL_TYPE, (answer.type or "sagabus.done").encode()))
        headers.append((h.ORIGINAL, h.json_attribute(answer.text or "{}")))
    elif item.outcome in ("unknown", "overruled"):
        # A run from format 1 has no such time, and none can be before its step began.
        headers.append((h.UNDOES_SENT, b"%d" % (item.sent or turn.run.begun(operation.step).since or turn.run.started)))
    return headers


def recipient(type_name: str, item: Item) -> str:
    """Where a command of this item goes. A built-in one goes to the child that the item started."""
    service = service_of(type_name)
    return service_of(item.command.type) if service == BUILT_IN else service


def announce(turn: Turn, type_name: str, body: str, repeatable: bool = False) -> None:
    """A lifecycle event."""
    run = turn.run
    id = f"{run.token}:{type_name}:{turn.now}" if repeatable else f"{run.token}:{type_name}"
    headers = h.cloud_event(turn.effects.source, id, type_name, run.process_id, run.token)
    _add(turn, turn.plan.name, "events", run.process_id, body, headers)


def answer_parent(turn: Turn, parent: str, id: str, answer: Stored, outcome: bytes) -> None:
    headers = h.cloud_event(turn.effects.source, f"{id}:{answer.type}", answer.type, parent, id)
    headers += (h.OUTCOME, outcome), (h.CHILD, b"true")
    service = service_of(answer.type)
    _add(turn, turn.plan.name if service == BUILT_IN else service, "events", parent, answer.text, headers)


def release_child(turn: Turn, step: str, index: int, item: Item) -> None:
    id, process_id = command_id(turn, step, index, item), turn.run.process_id
    headers = h.cloud_event(turn.effects.source, f"{id}:release", "sagabus.release", process_id, f"{id}:release")
    headers.append((h.UNDOES, id.encode()))
    _add(turn, service_of(item.command.type), "commands", process_id, "{}", headers)


def _add(turn: Turn, service: str, channel: Channel, key: str, body: str, headers: h.Headers) -> None:
    if turn.run.headers:
        headers += h.encoded(turn.run.headers)
    turn.effects.messages[service, channel, key == turn.run.process_id].append((key.encode(), body.encode(), headers))
