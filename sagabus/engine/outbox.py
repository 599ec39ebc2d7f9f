"""The records that a run sends, and the TransactionIds that they carry."""

from sagabus.engine.state import Item, Pending
from sagabus.engine.turn import Turn
from sagabus.wire import headers as h
from sagabus.wire.messages import BUILT_IN
from sagabus.wire.routing import Channel, digest


def transaction_id(saga: str, token: str, step: str, index: int, round: int | str) -> str:
    return f"{h.TRACKED}{saga}:{token}:{step}:{index}:{round}"


def command_id(turn: Turn, step: str, index: int, item: Item) -> str:
    return transaction_id(turn.plan.name, turn.run.token, step, index, item.round)


def compensation_id(turn: Turn, step: str, index: int, item: Item) -> str:
    token = turn.run.token
    if item.identity:
        # From the event alone, so that it is undone once even if another run of this ProcessId sees it again.
        token, index = digest(turn.effects.namespace, item.identity), 0
    return transaction_id(turn.plan.name, token, step, index, f"u{item.undo_round}")


def send(turn: Turn, id: str, pending: Pending, item: Item) -> None:
    """The item's command or its compensation, for the first time or again."""
    run, undoing = turn.run, pending.kind == "compensation"
    type_name = item.undo_type if undoing else item.type
    headers = h.cloud_event(turn.effects.source, f"{id}:{pending.attempt}", type_name, run._process_id, id)
    headers += (h.ATTEMPT, b"%d" % pending.attempt), (h.SENT, b"%d" % (pending.sent or pending.since))
    if pending.expires:
        headers.append((h.EXPIRES, b"%d" % pending.expires))
    if run.parent:
        headers.append((h.DEPTH, run.parent[1].encode()))
    if undoing and (item.type or item.identity):
        original = item.transaction_id or item.identity or command_id(turn, pending.step, pending.index, item)
        headers.append((h.UNDOES, original.encode()))
        if item.type:
            headers.append((h.UNDOES_TYPE, item.type.encode()))
        if item.identity:
            headers.append((h.UNDOES_EVENT, item.identity.encode()))
        if item.late_type:
            headers += (h.ORIGINAL_TYPE, item.late_type.encode()), (h.ORIGINAL, h.json_attribute(item.late_answer))
        elif item.outcome == "unknown":
            # A run in format 1 has no such time, and none can be before its step began.
            headers.append((h.UNDOES_SENT, b"%d" % (item.sent or run.begun(pending.step).since or run.started)))
        elif item.outcome == "succeeded":
            # A step that was resolved as done may have no answer, and has happened all the same.
            headers.append((h.ORIGINAL_TYPE, (item.answer_type or "sagabus.done").encode()))
            headers.append((h.ORIGINAL, h.json_attribute(item.answer or "{}")))
    service = service_of(type_name, item)
    key, body = (item.undo_key, item.undo_body) if undoing else (item.key, item.body)
    _add(turn, service, "commands", key or run._process_id, body, headers)


def service_of(type_name: str, item: Item) -> str:
    """Where a command of this item goes. A built-in one goes to the child that the item started."""
    service = type_name.partition(".")[0]
    return item.type.partition(".")[0] if service == BUILT_IN else service


def announce(turn: Turn, type_name: str, body: str, repeatable: bool = False) -> None:
    """A lifecycle event."""
    run = turn.run
    id = f"{run.token}:{type_name}:{turn.now}" if repeatable else f"{run.token}:{type_name}"
    headers = h.cloud_event(turn.effects.source, id, type_name, run._process_id, run.token)
    _add(turn, turn.plan.name, "events", run._process_id, body, headers)


def answer_parent(turn: Turn, parent: str, id: str, type_name: str, body: str, outcome: bytes) -> None:
    headers = h.cloud_event(turn.effects.source, f"{id}:{type_name}", type_name, parent, id)
    headers += (h.OUTCOME, outcome), (h.CHILD, b"true")
    service = type_name.partition(".")[0]
    _add(turn, turn.plan.name if service == BUILT_IN else service, "events", parent, body, headers)


def release_child(turn: Turn, step: str, index: int, item: Item) -> None:
    id, process_id = command_id(turn, step, index, item), turn.run._process_id
    headers = h.cloud_event(turn.effects.source, f"{id}:release", "sagabus.release", process_id, f"{id}:release")
    headers.append((h.UNDOES, id.encode()))
    _add(turn, service_of("sagabus.release", item), "commands", process_id, "{}", headers)


def _add(turn: Turn, service: str, channel: Channel, key: str, body: str, headers: h.Headers) -> None:
    if turn.run.headers:
        headers += h.encoded(turn.run.headers)
    turn.effects.messages[service, channel, key == turn.run._process_id].append((key.encode(), body.encode(), headers))
