"""The end of a run, and what is owed to those who wait for it: clients, a parent, and children."""

from typing import Any

import orjson

from sagabus.engine import outbox
from sagabus.engine.calls import call
from sagabus.engine.state import Run, Step, is_in_receipt
from sagabus.engine.turn import Faulted, Turn
from sagabus.errors import BadInput
from sagabus.wire import headers as h
from sagabus.wire.codec import PAYLOAD_LIMIT
from sagabus.wire.messages import spec_of
from sagabus.wire.requests import Ending, ReplyTo, ending_key
from sagabus.wire.results import encode_result

# Of those with a key of their own. A client whose place is taken asks again, for a shared one: those are never taken.
_MOST_WAITERS = 64
_MOST_PARTITIONS = 1024


def end(turn: Turn) -> None:
    run, plan = turn.run, turn.plan
    ending: Ending = "compensated" if run.rollback else "partial" if run.cause else "completed"
    run.result = _result(turn) if ending == "completed" and plan.result and not run.no_result else None
    run.ending, run.ended = ending, turn.now
    if run.deadline:
        run.deadline = 0
    # On a whole second, so that runs which expire together do so in one transaction.
    run.expires = (turn.now + plan.retention + 999) // 1000 * 1000
    turn.note(ending)
    if turn.effects.traced:
        turn.effects.ended.append(run)
    turn.effects.counts["runs_ended", plan.name, ending] += 1
    turn.effects.seconds["run_duration_seconds", plan.name].append((turn.now - run.started) / 1000)
    outbox.announce(turn, f"sagabus.{ending}", _announcement(plan.name, run))
    if run.waiters:
        outcome = _outcome(run)
        turn.effects.replies += [(ReplyTo(*waiter), "sagabus.outcome", outcome) for waiter in run.waiters]
        run.waiters = None
    if run.parent:
        run.kept = ending != "compensated" and not run.released
        answer_start(turn)
        answer_cancels(turn)
    if not run.kept:
        let_go(turn)


def await_end(turn: Turn, to: ReplyTo) -> None:
    run = turn.run
    if run.ending:
        turn.effects.replies.append((to, "sagabus.outcome", _outcome(run)))
    elif run.waiters is None:
        run.waiters = [list(to)]
    elif list(to) not in run.waiters:
        run.waiters.append(list(to))
        shared_key = ending_key(turn.plan.name, run._process_id)
        if len(private := [each for each in run.waiters if each[2] != shared_key]) > _MOST_WAITERS:
            run.waiters.remove(private[0])
        del run.waiters[: -_MOST_WAITERS - _MOST_PARTITIONS]


def answer_start(turn: Turn) -> None:
    """Close the parent's transaction: with the result or the cause, if the command declares it."""
    run, completed = turn.run, turn.run.ending == "completed"
    said = (run.result if completed else run.cause and run.cause["payload"]) or {}
    declared = {spec_of(cls).type: spec_of(cls).is_failure for cls in spec_of(turn.plan.start).answers}
    if declared.get(said.get("type", "")) is not (not completed):
        reason = run.cause["message"] if run.cause else ""
        said = (
            {"type": "sagabus.done", "text": "{}"}
            if completed
            else {"type": "sagabus.failed", "text": _json({"reason": reason})}
        )
    # What a partial run did achieve is the parent's to undo.
    outcome = h.SUCCESS if completed else h.UNCERTAIN if run.ending == "partial" else h.FAILURE
    if run.parent:
        outbox.answer_parent(turn, run.parent[0], run._process_id, said["type"], said["text"], outcome)


def answer_cancels(turn: Turn) -> None:
    run = turn.run
    undone = run.ending == "compensated"
    refusal = _json({"reason": f"Child run {run._process_id} is past its pivot, and cannot be undone."})
    for id in run.cancels or ():
        answer = ("sagabus.done", "{}", h.SUCCESS) if undone else ("sagabus.failed", refusal, h.FAILURE)
        outbox.answer_parent(turn, (run.parent or [""])[0], id, *answer)
    run.cancels = None


def let_go(turn: Turn) -> None:
    """Nothing can ask for this run to be undone any more."""
    run = turn.run
    for name in run.children or ():
        for index in range((run.step(name) or Step()).items):
            if (item := run.item(name, index)).child and item.outcome == "succeeded":
                outbox.release_child(turn, name, index, item)
    # Any other run keeps its payloads: people will want to see them, and a late event may need undoing.
    if run.ending == "completed" and not run.watching:
        run.receipt = True
        if run.fault or run.queue_end:
            run.queue, run.fault, run.stuck = run.queue_end, None, ""
        run.parts = {key: part for key, part in run.parts.items() if is_in_receipt(key)}
        if run.held:
            run.held = None


def _result(turn: Turn) -> dict[str, str] | None:
    bound = turn.plan.result
    result = bound and call(turn, bound, "result")
    if bound is None or result is None:
        return None
    spec = getattr(result, "__wire__", None)
    try:
        return {"type": spec.type if spec else "", "text": encode_result(result, bound.returns).decode()}
    except BadInput as error:
        raise Faulted("result", f"The result cannot be stored. {error}") from None


def _announcement(saga: str, run: Run) -> str:
    """A payload grows when it is quoted. One that would make this unreadable is left to the outcome."""
    said: dict[str, Any] = {"result": run.result} if run.cause is None else {"cause": run.cause}
    if len(body := orjson.dumps({"saga": saga, "version": run.version, **said})) > PAYLOAD_LIMIT:
        said = {"result": None} if run.cause is None else {"cause": {**run.cause, "payload": None}}
        body = orjson.dumps({"saga": saga, "version": run.version, **said})
    return body.decode()


def _outcome(run: Run) -> bytes:
    return _json({"status": run.ending, "payload": run.result, "cause": run.cause}).encode()


def _json(data: Any) -> str:
    return orjson.dumps(data).decode()
