"""What holds for every run between two inputs. The simulator and the test cases check it after each."""

from collections import Counter

from sagabus.engine.run import AT_PIVOT, MAIL, ROLLBACK, UNBEGUN, RunState


def check(run: RunState) -> list[str]:
    """The rules that the run breaks."""
    operations, steps = list(run.operations.values()), {name: run.begun(name) for name in run.active}
    forward = [name for name, step in steps.items() if step.phase == "forward"]
    is_halted, mailbox = bool(run.fault or run.paused or run.phase == "scheduled"), run.mailbox
    rules = {
        "Only a run that has started has a token": bool(run.token) == (run.phase != "early"),
        "Only an ended run has an end, and it has no deadline": bool(run.ending)
        == bool(run.ended and not run.deadline),
        "Only a pending rollback has a pending cause": bool(run.pending_cause) == (run.phase == "rollback pending"),
        "A rollback has a cause": run.phase not in ROLLBACK or bool(run.cause),
        "A pivot that is open is an active step": run.phase not in AT_PIVOT or bool(forward),
        "No step goes forward once undoing has begun, or the run has ended": not forward
        or not (run.phase == "undoing" or run.ending),
        "Each active step is listed once, and is going forward or being undone": len(steps) == len(run.active)
        and all(step.phase in ("forward", "undoing") for step in steps.values()),
        "Each operation is counted by an active step": Counter(each.step for each in operations)
        == Counter({name: step.open for name, step in steps.items()}),
        "Each operation is kept under its id": list(run.operations) == [each.id for each in operations],
        "Only an unsent operation has made no attempt": all(
            each.attempt or each.state == "unsent" for each in operations
        ),
        "Each backoff has an end": all(each.due for each in operations if each.is_between_attempts),
        "A run is stuck when, and only when, something in it is": bool(run.stuck)
        == bool(run.fault or run.blocked or any(each.stuck for each in operations)),
        "No work is left over unless the run is faulted or paused": is_halted or not run.todo,
        "Mail is queued only before the start, or behind a fault": mailbox.first == mailbox.end
        or bool(run.fault or run.phase in UNBEGUN),
        "An active step waits for something": is_halted
        or all(step.open or name in run.blocked for name, step in steps.items()),
        "A run that has not ended waits for something": is_halted or bool(steps or run.ending or not run.token),
        "An ended run has given its keys back": not run.ending
        or all(claim.state in ("released", "lingering") for claim in run.claims),
        "Only an open step waits for the key of a lock": all(
            claim.step in run.operations
            for claim in run.claims
            if claim.lock and claim.state not in ("held", "released")
        ),
        "Held mail is stored": all(run.part(f"{MAIL}{number}") for number in mailbox.held),
        "A receipt is of an ended run with nothing open": not run.is_receipt or bool(run.ending and not steps),
    }
    return [f"{rule}." for rule, holds in rules.items() if not holds]
