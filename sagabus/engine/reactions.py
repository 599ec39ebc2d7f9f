"""Reactions: an event in, commands out. Their commands are the items of one step, in the order that they were sent."""

from sagabus.engine import forward
from sagabus.engine.calls import call, duration
from sagabus.engine.parts import REACTIONS, Item, StepState, Stored
from sagabus.engine.run import ROLLBACK
from sagabus.engine.turn import Faulted, Turn
from sagabus.plan import limits
from sagabus.wire.messages import Message


def prepare(turn: Turn, event: Message, stored: Stored) -> list[Item] | None:
    """The commands that the event calls for, with nothing changed yet. None if no reaction takes it up."""
    run, items = turn.run, None
    for node in () if run.phase in ROLLBACK or run.ended else turn.plan.reactions.get(stored.type, ()):
        stored.decoded = None  # the functions below may change a list in it
        if node.send is None or (node.when and not call(turn, node.when, node.name, event)):
            continue
        returned, timeout = call(turn, node.send, node.name, event), duration(turn, node.timeout, node.name, event)
        items = items or []
        for item in [] if returned is None else forward.items_of(turn, node, node.send, returned):
            item.reaction, item.timeout = node.name, timeout
            if node.compensate and any(param.source == "event" for param in node.compensate.params):
                item.trigger = Stored(stored.type, stored.text)
            items.append(item)
        if (run.step(REACTIONS) or StepState()).items + len(items) > limits.REACTIONS:
            raise Faulted(
                node.name,
                f"Reactions have sent {limits.REACTIONS:,} commands, the limit, so this one may loop for ever. "
                "Cancel the run, or resolve it to drop this event.",
            )
    return items


def add(turn: Turn, items: list[Item]) -> None:
    run = turn.run
    if not items or run.phase in ROLLBACK:
        return
    step = run.step(REACTIONS) or run.add_step(REACTIONS, StepState())
    if REACTIONS not in run.active:
        step.phase = "forward"
        run.active.append(REACTIONS)
    for item in items:
        run.add_item(REACTIONS, step, item)
    run.todo.append(REACTIONS)
