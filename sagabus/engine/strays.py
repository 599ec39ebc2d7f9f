"""Answers that a run cannot account for, which Kafka causes when it commits only a part of a transaction.

If a tracker's messages commit and its state does not, its successor reads the same input again. It may read it in
another order, a cancel first, and never send a command that is already out. If that happens to a participant, the
handler is called again, and may succeed where it had failed.
"""

from sagabus.engine import forward, rollback
from sagabus.engine.calls import call
from sagabus.engine.state import PAGE, REACTIONS, Item, Run
from sagabus.engine.turn import Faulted, Turn
from sagabus.plan.nodes import Node
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope

STRAY = (
    "Its run has no record of asking for this, or was told that it failed, so its effect may stand unaccounted for. "
    "Kafka may have torn a transaction. Compare the run with what the participant did; see docs/guarantees.md."
)
# A completed run has only its timeline left, and every duplicate of an answer would read all of it.
_MOST_PAGES = 64


def is_stray(run: Run, envelope: Envelope) -> bool:
    id, outcome = envelope.text(h.TRANSACTION_ID), envelope.headers.get(h.OUTCOME)
    if id in run.pending or outcome in (h.FAILURE, h.INTERIM) or not (named := _named(run, id)):
        return False
    name, index, round, undoes = named
    if run.receipt:
        return run.pages <= _MOST_PAGES and not _is_in_timeline(run, name, index, undoes, outcome == h.SUCCESS)
    if (item := run.item(name, index)) is None:
        return True
    if undoes:
        return round > item.undo_round
    if round > item.round or (round == item.round and not item.outcome):
        return True
    return outcome == h.SUCCESS and (round < item.round or _is_taken_for_no_effect(item))


def adopt(turn: Turn, envelope: Envelope) -> bool:
    """Make a stray's command one that was given up, so that it is undone. Returns False if only a person can help."""
    run = turn.run
    named = _named(run, envelope.text(h.TRANSACTION_ID))
    if not named or run.receipt or run.fault:
        return False
    name, index, round, undoes = named
    if undoes or (node := turn.plan.nodes.get(name)) is None:
        return False
    items = [] if (known := run.item(name, index)) else _commands_again(turn, node)
    item = known or (items[index] if index < len(items) else None)
    if item is None or round != item.round or item.undo_round or not (run.rollback or item.outcome == "failed"):
        return False
    if envelope.topic.split(".")[1] != item.type.partition(".")[0]:
        return False
    succeeded = envelope.headers.get(h.OUTCOME) == h.SUCCESS
    if not (node.read_only or item.child or (node.compensate and (succeeded or node.undoes_unknown))):
        return False
    if (step := run.step(name)) is None:
        step = run.add_step(name)
        step.phase = "settled"
    forward.add_items(turn, name, step, items)
    item.outcome = "unknown"
    turn.note("began", name, index, round, item.type)
    turn.note("unknown", name, index, round, "", "It was answered, though this run had no record of it being open.")
    if node.read_only:
        return True
    if step.phase == "forward" or (step.phase == "undoing" and step.cursor <= index and not items):
        item.effect = True  # its turn is still to come
    else:
        item.undo_skipped = run.watching = True
        if not succeeded:
            rollback.succeeded_late(turn, name, index, "", "")
    return True


def _named(run: Run, id: str) -> tuple[str, int, int, bool] | None:
    """The step, item and round in one of this run's TransactionIds, and whether it is a compensation's."""
    parts = id.split(":")
    if len(parts) != 6 or parts[2] != run.token:
        return None
    numbers = parts[4], parts[5].removeprefix("u")
    if not all(number.isdecimal() and len(number) <= 9 for number in numbers):
        return None
    return parts[3], int(numbers[0]), int(numbers[1]), parts[5].startswith("u")


def _is_taken_for_no_effect(item: Item) -> bool:
    # In the first round, a compensation can only have been for this very transaction.
    undone = item.effect or (item.undo_round and item.round == 1)
    return item.outcome == "failed" and not undone and not item.overruled


def _is_in_timeline(run: Run, name: str, index: int, undoes: bool, succeeded: bool) -> bool:
    pages = [*(run.part(f"{PAGE}{page}") for page in range(run.pages)), run.timeline]
    # A reaction's entries have its own name after the step's.
    is_reaction = name == REACTIONS
    rows = (row for page in pages for row in page if len(row) > 3 and row[3] == index)
    kinds = {row[1] for row in rows if row[2] == name or (is_reaction and row[2].startswith(name))}
    if undoes:
        return "compensating" in kinds
    return bool(kinds & {"succeeded", "unknown", "compensating"}) if succeeded else "began" in kinds


def _commands_again(turn: Turn, node: Node) -> list[Item]:
    """A step function has no side effects, so it can be asked what it sent."""
    step = turn.run.step(node.name)
    if node.send is None or (step and step.items):
        return []
    try:
        return forward.items_of(turn, node, node.send, call(turn, node.send, node.name))
    except Faulted:
        return []
