"""Sending a command or a compensation, and sending it again."""

from typing import Final

from sagabus.engine import records
from sagabus.engine.calls import call, written
from sagabus.engine.operation import Operation
from sagabus.engine.parts import Item, StepState, Stored
from sagabus.engine.turn import Faulted, Turn
from sagabus.plan.nodes import Node
from sagabus.wire.messages import service_of

# Operations are in the run's head, which is written at every event. So a step has at most this many open.
_WINDOW: Final = 128
_CROWDED: Final = 1024

Compensation = tuple[Stored, str]
"""The command, and its routing key."""


def has_room(turn: Turn, step: StepState) -> bool:
    return not step.open or (step.open < _WINDOW and len(turn.run.operations) < _CROWDED)


def open_command(turn: Turn, name: str, step: StepState, index: int) -> None:
    run = turn.run
    item = run.item(name, index)
    id, expires = records.command_id(turn, name, index, item), time_limit(turn, name, step, item, turn.now)
    operation = run.operations[id] = Operation(id, "command", "sent", name, index, turn.now, expires)
    operation.reaction = item.reaction
    step.open += 1
    turn.note("began", name, index, 1, item.command.type)
    transmit(turn, operation, item)


def time_limit(turn: Turn, name: str, step: StepState, item: Item, since: int) -> int:
    """When a command times out; 0 for never. The deadline ends only one that a rollback could undo blindly."""
    timeout, deadline = item.timeout or step.timeout, turn.run.deadline
    expires = timeout and since + timeout
    if deadline and (node := turn.node(name, item)).undoes_unknown and not turn.goes_only_forward(node):
        return min(expires or deadline, deadline)
    return expires


def build_compensation(turn: Turn, node: Node, item: Item) -> Compensation | None:
    if item.is_child and not node.compensate:
        return Stored("sagabus.cancel", "{}"), item.key
    if node.compensate is None or (returned := call(turn, node.compensate, node.name, undoing=item)) is None:
        return None
    command, key = written(returned, node.compensations, node.compensate, node.name)
    if service_of(item.command.type) != service_of(command.type):
        return command, key
    # It follows its command down the same lane, so that it can never overtake it.
    if key and key != (item.key or turn.run.process_id):
        raise Faulted(node.name, f"{node.compensate.name} names the key {key!r}, but must follow its command's key.")
    return command, item.key


def open_compensation(turn: Turn, name: str, index: int, item: Item, compensation: Compensation) -> Operation:
    item.undo, (item.compensation, item.compensation_key) = "needed", compensation
    item.compensation_round += 1
    id = records.compensation_id(turn, name, index, item)
    operation = turn.run.operations[id] = Operation(id, "compensation", "sent", name, index, turn.now)
    operation.reaction = item.reaction
    turn.run.begun(name).open += 1
    turn.note("compensating", name, index, f"u{item.compensation_round}", item.compensation.type)
    turn.effects.tally.counts["compensations", turn.plan.name, item.reaction or name] += 1
    if turn.run.paused:  # a person may be undoing it by hand
        operation.send_later(id, turn.now)
        operation.retries = -1
    else:
        transmit(turn, operation, item)
    return operation


def next_round(turn: Turn, operation: Operation, item: Item, due: int) -> None:
    """After a failure, the next try takes another TransactionId."""
    turn.run.operations.pop(operation.id, None)
    if operation.kind == "compensation":
        item.compensation_round += 1
        operation.send_later(records.compensation_id(turn, operation.step, operation.index, item), due)
    else:
        item.round += 1
        operation.send_later(records.command_id(turn, operation.step, operation.index, item), due)
    turn.run.operations[operation.id] = operation


def retry(turn: Turn, operation: Operation) -> None:
    item = turn.run.item(operation.step, operation.index)
    operation.retry(turn.now)
    turn.effects.tally.counts["retries", turn.plan.name, item.reaction or operation.step] += 1
    transmit(turn, operation, item)


def transmit(turn: Turn, operation: Operation, item: Item) -> None:
    operation.due = turn.now + turn.plan.resend_after(operation.silences)
    records.send(turn, operation, item)
