"""Answers that a run cannot account for, which Kafka causes when it commits only a part of a transaction.

If a tracker's messages commit and its state does not, its successor reads the same input again. It may read it in
another order, a cancel first, and never send a command that is already out. If that happens to a participant, the
handler is called again, and may succeed where it had failed.
"""

from typing import Final

from sagabus.engine import forward, rollback
from sagabus.engine.calls import call
from sagabus.engine.parts import NOTHING, Item, StepState
from sagabus.engine.run import PAGE, ROLLBACK, RunState
from sagabus.engine.turn import Faulted, Turn
from sagabus.plan.nodes import Node
from sagabus.wire import headers as h
from sagabus.wire.builtin import LATER
from sagabus.wire.envelope import Envelope
from sagabus.wire.ids import TrackedId
from sagabus.wire.messages import service_of
from sagabus.wire.routing import address_of

STRAY: Final = (
    "Its run has no record of asking for this, or was told that it failed, so its effect may stand unaccounted for. "
    "Kafka may have torn a transaction. Compare the run with what the participant did; see docs/guarantees.md."
)
# A completed run has only its timeline left, and every duplicate of an answer would read all of it.
_MOST_PAGES: Final = 64


def is_stray(run: RunState, envelope: Envelope) -> bool:
    """For an answer under no TransactionId that is open."""
    id, outcome = TrackedId.parse(envelope.text(h.TRANSACTION_ID)), envelope.headers.get(h.OUTCOME)
    if id is None or id.token != run.token or outcome in (h.FAILURE, h.INTERIM) or envelope.type == LATER:
        return False
    if run.is_receipt:
        return run.pages <= _MOST_PAGES and not _is_in_timeline(run, id, outcome == h.SUCCESS)
    if (item := run.find_item(id.step, id.item)) is None:
        return True
    if id.is_compensation:
        return id.round > item.compensation_round
    if id.round > item.round or (id.round == item.round and item.outcome == "open"):
        return True
    # In the first round, a compensation can only have been for this very transaction.
    is_undone = item.undo == "needed" or (item.compensation_round and item.round == 1)
    return outcome == h.SUCCESS and (id.round < item.round or (item.outcome == "failed" and not is_undone))


def adopt(turn: Turn, envelope: Envelope) -> bool:
    """Make a stray's command one that was given up, so that it is undone. Returns False if only a person can help."""
    run, id = turn.run, TrackedId.parse(envelope.text(h.TRANSACTION_ID))
    if id is None or id.is_compensation or run.is_receipt or run.fault or not (node := turn.plan.nodes.get(id.step)):
        return False
    items = [] if (known := run.find_item(id.step, id.item)) else _commands_again(turn, node)
    item = known or (items[id.item] if id.item < len(items) else None)
    if item is None or id.round != item.round or item.compensation_round:
        return False
    succeeded = envelope.headers.get(h.OUTCOME) == h.SUCCESS
    is_asked = address_of(envelope.topic)[0] == service_of(item.command.type)
    can_undo = node.read_only or item.is_child or (node.compensate and (succeeded or node.undoes_unknown))
    if not (is_asked and can_undo and (run.phase in ROLLBACK or item.outcome in ("failed", "overruled"))):
        return False
    step = run.step(id.step) or run.add_step(id.step, StepState("settled"))
    for each in items:
        run.add_item(id.step, step, each)
    item.outcome = "unknown"
    turn.note("began", id.step, id.item, id.round, item.command.type)
    turn.note(
        "unknown", id.step, id.item, id.round, "", "It was answered, though this run had no record of it being open."
    )
    if node.read_only:
        return True
    if step.phase == "forward" or (step.phase == "undoing" and step.cursor <= id.item and not items):
        item.undo = "needed"  # its turn is still to come
    else:
        item.undo, run.expects_late_events = "skipped", True
        if not succeeded:
            rollback.succeeded_late(turn, id.step, id.item, NOTHING)
    return True


def _is_in_timeline(run: RunState, id: TrackedId, succeeded: bool) -> bool:
    pages = [*(run.part(f"{PAGE}{page}") for page in range(run.pages)), run.timeline]
    kinds = {kind for page in pages for _, kind, step, item, *_ in page if (step, item) == (id.step, id.item)}
    if id.is_compensation:
        return "compensating" in kinds
    return bool(kinds & {"succeeded", "unknown", "compensating"}) if succeeded else "began" in kinds


def _commands_again(turn: Turn, node: Node) -> list[Item]:
    """A step function has no side effects, so it can be asked what it sent."""
    if node.send is None or (turn.run.step(node.name) or StepState()).items:
        return []
    try:
        return forward.items_of(turn, node, node.send, call(turn, node.send, node.name))
    except Faulted:
        return []
