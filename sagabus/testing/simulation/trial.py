"""Playing out one schedule."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from pydantic import BaseModel

from sagabus.engine.timers import is_over
from sagabus.engine.turn import SLOW_RETRY
from sagabus.participant.jobs import STATE
from sagabus.plan.deferred import finished, is_deferred
from sagabus.testing.simulation.cast import Cast
from sagabus.testing.simulation.choices import Choices
from sagabus.testing.simulation.contention import Contention
from sagabus.testing.simulation.fleet import Fleet
from sagabus.testing.simulation.judge import Judge
from sagabus.testing.simulation.operator import Operator
from sagabus.testing.simulation.outside import Outside
from sagabus.testing.simulation.world import EPOCH, World
from sagabus.wire.codec import decode
from sagabus.wire.ids import TrackedId
from sagabus.wire.messages import Message
from sagabus.wire.requests import RunStatus
from sagabus.worker.rows import unpack

_LONGEST = 400 * 86400.0
# Time for whatever is stuck to be tried again, twice.
_GRACE = 2.5 * SLOW_RETRY / 1000


@dataclass
class Trial:
    """What an invariant is given, once every run has ended."""

    starts: dict[str, Message]
    runs: dict[str, RunStatus]
    """Both by ProcessId. Children are among the runs. Where sagas share a ProcessId, it is the run that began first."""
    _world: World = field(repr=False)

    def states[Model: BaseModel](self, participant: str, model: type[Model]) -> dict[str, Model]:
        """A participant's keyed state."""
        rows = ((key, value) for (service, key), value in self._world.rows.items() if service == participant)
        return {
            key[1:].decode(): decode(model, unpack(value).encode())
            for key, value in rows
            if key.startswith(STATE.encode())
        }


Invariant = Callable[[Trial], object]


@dataclass
class Played:
    problem: str
    timeline: list[str]
    statuses: list[str]
    situations: Counter[str]


def play(cast: Cast, choices: Choices, invariant: Invariant | None, tears: bool, later: bool) -> Played:
    world = World(cast, choices, tears, later)
    try:
        outside = Outside(world)
        Operator(world, outside.client)
        contention = Contention(world, outside.client) if cast.contends else None
        fleet = Fleet(world)
        world.loop.run_for(0)
        outside.start_runs()
        play_out = partial(world.loop.run_for, _LONGEST, partial(_has_played_out, world, len(outside.started)))
        play_out()
        if contention and not world.violations:
            contention.inspect(play_out)
        judge = Judge(world)
        missing = (f"{id} never started." for plan, id, _ in outside.started if (plan.name, id) not in world.runs)
        about_keys = contention.violations(judge.statuses) if contention and not world.violations else ()
        about_times = outside.timetable.violations(judge.statuses)
        problem = next(chain(about_keys, judge.violations(), missing, about_times, fleet.violations()), "")
        if invariant and not problem and not judge.beyond_guarantees and all(map(is_over, world.runs.values())):
            starts = {id: start for _, id, start in outside.started} | outside.timetable.starts()
            runs: dict[str, RunStatus] = {}
            for (_, id), status in judge.statuses.items():
                runs.setdefault(id, status)
            problem = _ask(invariant, Trial(starts, runs, world))
        statuses = [judge.statuses[plan.name, id].status for plan, id, _ in outside.started if not problem]
        return Played(problem, _timeline(world, judge) if problem else [], list(statuses), world.situations)
    finally:
        world.loop.shut_down()


def _has_played_out(world: World, runs: int) -> bool:
    if world.violations:
        return True
    if world.unfinished or world.loop.time() < world.calm_from or len(world.runs) < runs:
        return False
    if all(map(is_over, world.runs.values())):
        return True
    needs_a_person = world.is_operator_at_a_loss or any(run.stuck for run in world.runs.values())
    return needs_a_person and world.loop.time() > world.calm_from + _GRACE


def outcome_of(returned: object, name: str) -> object:
    """What a user's function comes to. An awaitable gets a real loop, since it may reset or read a database."""
    if not is_deferred(returned):
        return returned
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(finished(returned, name))


def _ask(invariant: Invariant, trial: Trial) -> str:
    try:
        return "The invariant returned False." if outcome_of(invariant(trial), "The invariant") is False else ""
    except AssertionError as error:
        return f"The invariant does not hold: {str(error).partition(chr(10))[0] or 'an assertion failed'}"


def _timeline(world: World, judge: Judge) -> list[str]:
    lines = [(at, f"! {what}") for at, what in world.story]
    for (saga, id), status in judge.statuses.items():
        who = f"{_short(saga, id)}: " if len(judge.statuses) > 1 else ""
        for entry in status.timeline:
            said = " ".join(filter(None, (entry.step, entry.kind, entry.type, entry.detail[:80])))
            if entry.kind != "retrying" or not lines or lines[-1][1] != f"  {who}{said}":
                lines.append((entry.at / 1000 - EPOCH, f"  {who}{said}"))
    return [f"{at:9.1f} s {said}" for at, said in sorted(lines, key=lambda line: round(line[0], 3))]


def _short(saga: str, process_id: str) -> str:
    """A child's ProcessId is long. A part of its parent's token, and its item, tell it from the others."""
    id = TrackedId.parse(process_id)
    return f"{saga} {id.token[:4]}.{id.item}" if id else process_id
