"""What to do about a stuck run, said to an operator: somebody who can repair it, and cannot change its code."""

from typing import Final

from sagabus.engine import claims
from sagabus.engine.run import RunState
from sagabus.engine.turn import SLOW_RETRY
from sagabus.plan.nodes import Node

_AGAIN: Final = f"It is tried again every {SLOW_RETRY // 60_000} minutes. Mend the cause and retry it, or "


def advice(run: RunState, nodes: dict[str, Node]) -> str:
    """For the trouble that `run.stuck` names."""
    if run.fault:
        if run.fault.during == "version":
            return "Ask the saga's developers to deploy that version. No repair can take its place."
        return (
            "The saga's own code cannot go on. Tell its developers: the run goes on by itself once a fix is deployed."
        )
    if run.blocked:
        return "It goes on when that event comes. If it never will, undo the step by hand and resolve it."
    for each in run.operations.values():
        if not each.stuck:
            continue
        if each.awaits_deploy:
            return "A service needs a newer deploy. Tell its developers: the run then goes on by itself."
        if each.kind == "lock":
            return "It goes on when it gets the key. Look at the run that holds it, and repair that one."
        if any(claim.state == "queued" for claim in claims.of_step(run, each.step)):
            return "Find out which of the two runs the event is for. Cancel the other, or resolve this step."
        if each.state == "waiting":
            return "Find out what became of the event that it waits for, and resolve the step."
        if each.kind == "compensation":
            return f"{_AGAIN}undo the step by hand and resolve it."
        if run.phase == "past pivot" and not (each.step in nodes and nodes[each.step].fallbacks):
            return f"The run can no longer roll back. {_AGAIN}carry the step out by hand and resolve it as done."
        return f"{_AGAIN}find out whether it happened, and resolve it as done or failed."
    return ""
