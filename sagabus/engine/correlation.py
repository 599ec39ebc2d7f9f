"""Waits that find their event by a field. The run claims the value once for each type of event."""

import contextlib

from sagabus.engine import claims, outcomes
from sagabus.engine.calls import call
from sagabus.engine.parts import REACTIONS, KeyClaim, StepState
from sagabus.engine.run import ROLLBACK, RunState
from sagabus.engine.turn import Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan.index import business_key, spelling, value_at
from sagabus.plan.nodes import Bound, Node
from sagabus.wire.claims import Probed, Queued, Reply
from sagabus.wire.ids import tracked_id
from sagabus.wire.messages import Event


def scope_of(type_name: str, field: str) -> str:
    return f"{type_name} {field}"


def wanted(turn: Turn, node: Node, bound: Bound) -> list[KeyClaim]:
    """Nothing has changed yet."""
    try:
        value = business_key(call(turn, bound, node.name), f"The value that {bound.name} returned")
    except BadInput as error:
        raise Faulted(node.name, f"{error} If there may be none, skip the step with `when=`.") from None
    # One id for all of the run's waits, so that it is never its own rival.
    id = tracked_id(turn.plan.name, turn.run.token, "", 0, 1)
    return [KeyClaim(node.name, "", value, scope_of(name, node.key_field), id, "wanted") for name in node.answers]


def ask(turn: Turn, step: str) -> None:
    for claim in claims.of_step(turn.run, step):
        claims.ask(turn, claim)


def is_claimed(run: RunState, node: Node, event: Event) -> bool:
    claim = claims.awaited(run, node.name)
    try:
        return claim is not None and claim.key == spelling(value_at(event, node.key_field.split(".")))
    except BadInput:
        return False


def replied(turn: Turn, claim: KeyClaim, reply: Reply) -> None:
    operation = turn.run.operations.get(claim.step)
    if isinstance(reply, Probed):
        claim.probed = max(claim.probed, reply.time)
    elif isinstance(reply, Queued) and claim.state == "asked" and operation:
        # It stays stuck when the other has ended, and never times out: the other may have taken its event.
        is_first = all(each.state != "queued" for each in claims.of_step(turn.run, claim.step))
        claim.state, operation.expires = "queued", 0
        type_name, field = claim.scope.split(" ", 1)
        why = f"Run {reply.holder!r} was first to wait for the {type_name} whose {field} is {claim.key!r}."
        if is_first:
            outcomes.get_stuck(turn, operation, f"{why} An event goes to one run, so each needs a value of its own.")


def probed_until(turn: Turn, needed: int, until: int) -> int:
    """How far the run has had the events of its open waits. Where that is short of `needed`, the row is probed."""
    probed = until
    for claim in turn.run.claims:
        if not claim.lock and claim.step in turn.run.operations:
            probed = min(probed, claim.probed)
            if claim.probed < needed:
                claims.ask(turn, claim, probe=until)
    return probed


def linger(turn: Turn) -> None:
    """A run that has ended keeps the values whose late events it will undo."""
    run = turn.run
    for node in turn.plan.keyed_waits:
        step = run.step(node.name)
        # A wait whose success stands undoes nothing, and would only keep the next run's early event from it.
        if node.compensate and (run.phase in ROLLBACK or (step and step.cause)):
            if run.phase in ROLLBACK and not claims.of_step(run, node.name):
                run.claims += tuple(_of_unreached(turn, node))
            for claim in claims.of_step(run, node.name):
                if claim.state != "lingering":
                    claims.linger(turn, claim)


def _of_unreached(turn: Turn, node: Node) -> list[KeyClaim]:
    """A rollback came before the wait, but its event may be in motion: by the run's doing, or by its starter's."""
    has_begun = any(map(turn.run.step, turn.plan.nodes))
    if node.keys and (_may_have_acted(turn) or (has_begun and not node.follows_a_command)):
        with contextlib.suppress(Faulted):  # what the value would come from never happened
            if not node.when or call(turn, node.when, node.name):
                return wanted(turn, node, node.keys)
    return []


def _may_have_acted(turn: Turn) -> bool:
    for name in *turn.plan.nodes, REACTIONS:
        for index in range((turn.run.step(name) or StepState()).items):
            item = turn.run.item(name, index)
            if item.outcome in ("succeeded", "unknown", "overruled") or item.compensation_round:
                return True
    return False
