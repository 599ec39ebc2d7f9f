"""The end of a run, and what is owed to those who wait for it: clients, a parent, and children."""

from typing import Any, Final

import orjson

from sagabus.engine import claims, correlation, records
from sagabus.engine.calls import call
from sagabus.engine.parts import Stored
from sagabus.engine.run import Parent, RunState
from sagabus.engine.turn import Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan.nodes import Bound
from sagabus.wire import headers as h
from sagabus.wire.codec import PAYLOAD_LIMIT
from sagabus.wire.messages import spec_of
from sagabus.wire.requests import Ending, ReplyTo, ending_key
from sagabus.wire.results import encode_result

# Of those with a key of their own. A client whose place is taken asks again, for a shared one: those are never taken.
_MOST_WAITERS: Final = 64
_MOST_PARTITIONS: Final = 1024
_DONE: Final = Stored("sagabus.done", "{}")


def end(turn: Turn) -> None:
    run, plan, effects = turn.run, turn.plan, turn.effects
    ending: Ending = "compensated" if run.phase == "undoing" else "partial" if run.cause else "completed"
    run.result = _result(turn, plan.result) if plan.result and ending == "completed" and not run.skips_result else None
    # On a whole second, so that runs which expire together do so in one transaction.
    run.end(ending, turn.now, (max(turn.now + plan.retention, run.expires) + 999) // 1000 * 1000)
    turn.note(ending)
    if run.claims or plan.keyed_waits:
        _give_keys_back(turn)
    if effects.is_traced:
        effects.ended.append(run)
    effects.tally.counts["runs_ended", plan.name, ending] += 1
    effects.tally.seconds["run_duration_seconds", plan.name].append((turn.now - run.started) / 1000)
    records.announce(turn, f"sagabus.{ending}", _announcement(plan.name, run))
    if run.waiters:
        outcome = _outcome(run)
        effects.replies += [(waiter, "sagabus.outcome", outcome) for waiter in run.waiters]
        run.waiters = ()
    if run.parent:
        answer_start(turn, run.parent)
        answer_cancels(turn, run.parent)
    if not run.is_kept_for_parent:
        let_go(turn)
    turn.offer_held_events()


def await_end(turn: Turn, to: ReplyTo) -> None:
    run = turn.run
    if run.ended:
        turn.effects.replies.append((to, "sagabus.outcome", _outcome(run)))
    elif to not in run.waiters:
        run.waiters += (to,)
        if len(run.waiters) > _MOST_WAITERS:
            shared_key = ending_key(turn.plan.name, run.process_id)
            ousted = [each for each in run.waiters if each.key != shared_key][:-_MOST_WAITERS]
            run.waiters = tuple(each for each in run.waiters if each not in ousted)[-_MOST_WAITERS - _MOST_PARTITIONS :]


def answer_start(turn: Turn, parent: Parent) -> None:
    """Answer the parent's command: with the result or the cause, if the command declares it."""
    run, completed = turn.run, turn.run.phase == "completed"
    said = run.result if completed else run.cause and run.cause.payload
    declared = {spec_of(cls).type: spec_of(cls).is_failure for cls in spec_of(turn.plan.start).answers}
    if said and declared.get(said.type) is (not completed):
        answer = Stored(said.type, said.text)
    else:
        answer = _DONE if completed else _failed(run.cause.message if run.cause else "")
    # What a partial run did achieve is the parent's to undo.
    outcome = h.SUCCESS if completed else h.UNCERTAIN if run.phase == "partial" else h.FAILURE
    records.answer_parent(turn, parent.process_id, run.process_id, answer, outcome)


def answer_cancels(turn: Turn, parent: Parent) -> None:
    for id in parent.cancels:
        if turn.run.phase == "compensated":
            records.answer_parent(turn, parent.process_id, id, _DONE, h.SUCCESS)
        else:
            refusal = _failed(f"Child run {turn.run.process_id} is past its pivot, and cannot be undone.")
            records.answer_parent(turn, parent.process_id, id, refusal, h.FAILURE)
    parent.cancels = []


def let_go(turn: Turn) -> None:
    """Nothing can ask for this run to be undone any more."""
    run = turn.run
    for name in run.children:
        for index in range(run.begun(name).items):
            if (item := run.item(name, index)).is_child and item.outcome == "succeeded":
                records.release_child(turn, name, index, item)
    # Any other run is kept whole, since a late event may need undoing.
    if run.phase == "completed" and not run.expects_late_events:
        run.reduce_to_receipt(turn.plan.keep_payloads)


def _give_keys_back(turn: Turn) -> None:
    for claim in turn.run.claims:
        claims.release(turn, claim)
    correlation.linger(turn)


def _result(turn: Turn, bound: Bound) -> Stored | None:
    if (result := call(turn, bound, "result")) is None:
        return None
    spec = getattr(result, "__wire__", None)
    try:
        return Stored(spec.type if spec else "", encode_result(result, bound.returns).decode())
    except BadInput as error:
        raise Faulted("result", f"The result cannot be stored. {error}") from None


def _announcement(saga: str, run: RunState) -> str:
    """A payload grows when it is quoted. One that would make this unreadable is left to the outcome."""
    cause = run.cause and run.cause.model_dump()
    said: dict[str, Any] = {"cause": cause} if cause else {"result": _payload(run.result)}
    if len(body := orjson.dumps({"saga": saga, "version": run.version, **said})) > PAYLOAD_LIMIT:
        said = {"cause": {**cause, "payload": None}} if cause else {"result": None}
        body = orjson.dumps({"saga": saga, "version": run.version, **said})
    return body.decode()


def _outcome(run: RunState) -> bytes:
    cause = run.cause and run.cause.model_dump()
    return orjson.dumps({"status": run.phase, "payload": _payload(run.result), "cause": cause})


def _payload(stored: Stored | None) -> dict[str, str] | None:
    return None if stored is None else {"type": stored.type, "text": stored.text}


def _failed(reason: str) -> Stored:
    return Stored("sagabus.failed", orjson.dumps({"reason": reason}).decode())
