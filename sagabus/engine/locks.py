"""Steps that take the keys of a lock.

A step takes its keys one by one in sorted order, so two steps cannot wait for each other. A child takes a key that an
ancestor holds within that ancestor's scope, where it meets only the ancestor's other descendants.
"""

from sagabus.engine import claims, outcomes, waits
from sagabus.engine.calls import call
from sagabus.engine.operation import Operation
from sagabus.engine.parts import KeyClaim, StepState
from sagabus.engine.turn import SLOW_RETRY, Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.plan.index import business_key
from sagabus.plan.nodes import Bound, Node
from sagabus.wire.claims import Queued, Reply
from sagabus.wire.ids import tracked_id


def wanted(turn: Turn, node: Node, bound: Bound) -> list[KeyClaim]:
    """Nothing has changed yet."""
    values = call(turn, bound, node.name)
    try:
        keys = {business_key(value, f"The key that {bound.name} returned") for value in values}
    except BadInput as error:
        raise Faulted(node.name, f"{error} To take no key, return an empty list or use `when=`.") from None
    if len(keys) > limits.LOCK_KEYS:
        raise Faulted(
            node.name,
            f"{bound.name} returned {len(keys):,} keys, over the limit of {limits.LOCK_KEYS}. Lock one key that stands "
            "for them all, or use child sagas.",
        )
    keys -= {claim.key for claim in turn.run.claims if claim.lock == node.lock}
    found = _claims(turn, node.name, node.lock, sorted(keys), 1)
    is_held_above = any(name.startswith(f"{node.lock}:") for name in claims.ancestors_holdings(turn.run))
    if is_held_above and node.timeout is None and (other := next((each for each in found if not each.scope), None)):
        raise Faulted(
            node.name,
            f'It wants the key {other.key!r} of "{node.lock}" while its parent holds another, so two runs could wait '
            "for each other for ever. Let the parent take both keys, or give this step a `timeout`.",
        )
    return found


def begin(turn: Turn, node: Node, step: StepState) -> None:
    operation = waits.open_operation(turn, node, step)
    operation.expires = step.timeout and turn.now + step.timeout
    turn.note("began", node.name)


def advance(turn: Turn, operation: Operation) -> None:
    if (claim := claims.awaited(turn.run, operation.step)) is None:
        outcomes.end(turn, operation, "succeeded")
    elif claim.state == "wanted":
        ask(turn, operation, claim)


def ask(turn: Turn, operation: Operation, claim: KeyClaim) -> None:
    """Again after a silence, since a torn transaction may have lost the question."""
    claims.ask(turn, claim)
    operation.due = turn.now + turn.plan.resend_after(operation.silences)


def replied(turn: Turn, claim: KeyClaim, reply: Reply) -> None:
    if claim.state == "held":
        return
    operation = turn.run.operations[claim.step]
    if isinstance(reply, Queued) and reply.is_refused:
        why = f'The queue for the key {claim.key!r} of "{claim.lock}" is full. Its holder is {reply.holder!r}.'
        return outcomes.get_stuck(turn, operation, why)
    if operation.expires or not turn.run.begun(claim.step).timeout:
        operation.stuck = ""  # unless it has timed out, and cannot fail
    if not isinstance(reply, Queued):
        claim.state = "held"
        turn.run.todo.append(claim.step)
    elif claim.state == "asked":
        claim.state = "queued"
        turn.note("queued", claim.step, detail=f"For {claim.key!r}, which {reply.holder!r} held.")
        if operation.expires or operation.silences:
            operation.due = 0


def retake(turn: Turn) -> bool:
    """Before a child that had completed is undone. Returns whether it now waits for the keys of one more step."""
    run = turn.run
    if (first := next((each for each in run.claims if each.lock and each.state == "released"), None)) is None:
        return False
    node, keys = turn.plan.nodes[first.step], [claim.key for claim in claims.of_step(run, first.step)]
    step = run.begun(node.name)
    run.claims = (
        *[each for each in run.claims if each.step != node.name],
        *_claims(turn, node.name, node.lock, keys, 2),
    )
    # Its parent may have taken other keys since, so this wait can be part of a circle, and must come to notice.
    step.phase, step.since, step.timeout = "forward", turn.now, step.timeout or SLOW_RETRY
    run.active.append(node.name)
    begin(turn, node, step)
    run.todo.append(node.name)
    return True


def _claims(turn: Turn, step: str, lock: str, keys: list[str], round: int) -> list[KeyClaim]:
    above, id = claims.ancestors_holdings(turn.run), tracked_id(turn.plan.name, turn.run.token, step, 0, round)
    return [
        KeyClaim(step, lock, key, above.get(claims.holding(lock, key), "") if above else "", id, "wanted")
        for key in keys
    ]
