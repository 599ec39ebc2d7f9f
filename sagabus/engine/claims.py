"""A run's claims on business keys: asking a key's row, taking its reply, and giving the key back.

State       Means                                                        Next
wanted      Its step has other keys to get first                         asked, released
asked       The row has not replied. For a value, it need not            queued, held, released
queued      Another run has the key                                      held, released
held        The key of a lock is this run's                              released
lingering   The run has ended, and takes late events to undo them        released
released                                                                 lingering; wanted, in a child that is undone
"""

import zlib

from sagabus.engine.parts import KeyClaim
from sagabus.engine.run import RunState
from sagabus.engine.turn import Effects, Turn
from sagabus.wire import headers as h
from sagabus.wire.claims import Claim, Request, Unclaim
from sagabus.wire.messages import spec_of
from sagabus.wire.routing import Channel, digest, topic_name


def of_step(run: RunState, step: str) -> list[KeyClaim]:
    return [claim for claim in run.claims if claim.step == step]


def named(run: RunState, lock: str, id: str, key: str, scope: str) -> list[KeyClaim]:
    """Those that the run has not given back. Two waits may share one."""
    name = lock, id, key, scope
    return [
        each for each in run.claims if (each.lock, each.id, each.key, each.scope) == name and each.state != "released"
    ]


def awaited(run: RunState, step: str) -> KeyClaim | None:
    """The key that the step waits for now, or the value of its event."""
    for claim in run.claims:
        if claim.step == step and claim.state != "held":
            return claim
    return None


def ask(turn: Turn, claim: KeyClaim, probe: int = 0) -> None:
    run = turn.run
    if claim.state == "wanted":
        claim.state = "asked"
    holds_others = bool(claim.lock) and of_step(run, claim.step)[0] is not claim
    since = run.operations[claim.step].since
    request = Claim(key=claim.key, scope=claim.scope, since=since, holds_others=holds_others, probe=probe)
    post(turn.effects, claim.lock, run.process_id, claim.id, request)


def release(turn: Turn, claim: KeyClaim) -> None:
    if claim.state not in ("wanted", "released"):
        post(turn.effects, claim.lock, turn.run.process_id, claim.id, Unclaim(key=claim.key, scope=claim.scope))
    claim.state = "released"


def linger(turn: Turn, claim: KeyClaim) -> None:
    claim.state = "lingering"
    request = Unclaim(key=claim.key, scope=claim.scope, linger=turn.run.expires)
    post(turn.effects, "", turn.run.process_id, claim.id, request)


def withdraw(turn: Turn, step: str) -> None:
    """A lock step that has ended without all of its keys keeps none."""
    run = turn.run
    if awaited(run, step):
        for claim in of_step(run, step):
            release(turn, claim)
        run.claims = tuple([claim for claim in run.claims if claim.step != step])


def holdings(run: RunState) -> str:
    """For a child: each key that this run or an ancestor holds, and the token of the nearest run that does."""
    found = ancestors_holdings(run)
    for claim in run.claims:
        if claim.state == "held" and claim.step not in run.operations:
            found[holding(claim.lock, claim.key)] = run.token
    return " ".join([f"{name}={token}" for name, token in found.items()])


def ancestors_holdings(run: RunState) -> dict[str, str]:
    pairs = [each.partition("=") for each in run.parent.holds.split()] if run.parent else []
    return {name: token for name, _, token in pairs}


def holding(lock: str, key: str) -> str:
    return f"{lock}:{digest(key)}"


def post(effects: Effects, lock: str, process_id: str, id: str, request: Request) -> None:
    type_name = spec_of(type(request)).type
    headers = h.cloud_event(effects.source, f"{id}:{type_name}", type_name, process_id, id)
    channel: Channel = "commands" if lock else "forwarded"
    if not lock:
        headers.append(own_origin(effects.namespace, effects.saga, f"{id}:{type_name}"))
    record = request.key.encode(), request.model_dump_json().encode(), headers
    effects.messages[lock or effects.saga, channel, False].append(record)


def own_origin(namespace: str, saga: str, id: str) -> tuple[str, bytes]:
    """For what one partition of a tracker says to another. The offset tells records apart, should one crash it."""
    return h.ORIGIN, f"{topic_name(namespace, saga, 'forwarded')} 0 {zlib.crc32(id.encode())} 0".encode()
