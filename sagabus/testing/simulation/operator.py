"""A person who repairs runs. What they say was true when they looked, but they may be slow to confirm it."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import orjson

from sagabus.client import Client
from sagabus.engine import view
from sagabus.engine.run import ROLLBACK, RunState
from sagabus.errors import NotFound, Refused, Unavailable
from sagabus.plan.nodes import Value
from sagabus.testing.simulation.world import LONG, Decision, Effect, Name, World, is_forgotten, item_of
from sagabus.wire.builtin import Payload
from sagabus.wire.codec import encode
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.requests import Pending, Repair, RunStatus

# From looking to confirming: at once, within a short backoff, after one, and after a timeout.
_HESITATIONS = (0.0, 0.25, 3.0, LONG)
# A run that as many repairs have not freed is left to the judge.
_MOST_VISITS = 30


class Operator:
    def __init__(self, world: World, client: Client) -> None:
        self._world, self._client = world, client
        self._backoffs: set[tuple[str, int]] = set()
        self._expected: set[Name] = set()
        self._visits = 0
        world.run_changed.append(self._notice)
        world.service_torn.append(self._cancel_meanwhile)

    def _cancel_meanwhile(self, service: str) -> None:
        """A cancel is what most often sends a tracker's successor down another path."""
        world = self._world
        for name, run in world.runs.items():
            if name[0] == service and not (run.parent or run.ending) and world.choices.pick((False, True)):
                world.trouble(f"{name[1]} is cancelled")
                world.later(0, partial(self._send, name, Repair(action="cancel")))

    def _notice(self, saga: str, run: RunState) -> None:
        world, name = self._world, (saga, run.process_id)
        if run.paused or any(is_forgotten(pending.stuck) for pending in run.operations.values()):
            return self._visit_later(name, run)
        if any(_is_stuck_on_a_key(pending.kind, pending.stuck) for pending in run.operations.values()):
            self._visit_later(name, run)
        backoffs = {
            (id, each.attempt) for id, each in run.operations.items() if each.is_between_attempts
        } - self._backoffs
        self._backoffs |= backoffs
        if not run.parent and run.phase not in ROLLBACK and not run.ending:
            if world.choices.choose((False, True), 2 if backoffs else 0.1):
                world.trouble(f"{run.process_id} is cancelled")
                return world.later(0, partial(self._send, name, Repair(action="cancel")))
        is_meddled_with = bool(run.operations) and world.choices.choose((False, True), 0.6 if backoffs else 0.15)
        if is_meddled_with:
            self._meddle(name, run)

    def _meddle(self, name: Name, run: RunState) -> None:
        world, status = self._world, view.status(self._world.cast.versions[name[0]], run, None)
        repairs = [Repair(action="pause"), *self._verdicts(name, status.pending)]
        repairs += [Repair(action="retry")] * self._may_vouch(status) + [Repair(action="cancel")] * (not run.parent)
        repair, hesitation = world.choices.pick(repairs), world.choices.pick(_HESITATIONS)
        world.later(0, partial(self._decide, name, status, repair, hesitation))

    def _visit_later(self, name: Name, run: RunState) -> None:
        world = self._world
        if name not in self._expected and self._visits < _MOST_VISITS:
            self._visits += 1
            self._expected.add(name)
            ages = run.paused and world.may_age and world.choices.pick((False, True))
            world.later(world.outlast_a_retention() if ages else LONG, partial(self._visit, name))

    async def _visit(self, name: Name) -> None:
        """End a pause, or tell a run what its participant has forgotten."""
        run = self._world.runs[name]
        status = view.status(self._world.cast.versions[name[0]], run, None)
        forgotten = [each for each in status.pending if is_forgotten(each.stuck) or self._is_forgotten_success(each)]
        repairs = [each for each in self._verdicts(name, forgotten) if each.verdict == "done"]
        if self._may_vouch(status) and (run.paused or any(map(self._would_run, forgotten))):
            repairs.append(Repair(action="retry"))
        repairs += self._give_up_keys(run, status)
        if repairs:
            await self._decide(name, status, repairs[0], 0)
        self._expected.remove(name)
        self._world.is_operator_at_a_loss |= (
            run.paused and not repairs and any(map(self._is_forgotten_success, forgotten))
        )
        if repairs and (run := self._world.runs[name]).paused:
            self._visit_later(name, run)

    def _give_up_keys(self, run: RunState, status: RunStatus) -> Iterator[Repair]:
        """A rival's wait fails. A child that cannot get its keys again is undone without."""
        for each in status.pending:
            if _is_stuck_on_a_key(each.kind, each.stuck) and run.phase != "past pivot":
                yield Repair(action="resolve", step=each.step, verdict="done" if each.kind == "lock" else "failed")

    async def _decide(self, name: Name, status: RunStatus, repair: Repair, hesitation: float) -> None:
        world, who = self._world, f"operator-{len(self._world.decisions) + 1}"
        world.decisions.append(decision := Decision(name, who, status))
        verdict = f' "{repair.step}" as {repair.verdict}' * (repair.action == "resolve")
        world.trouble(f"{who} looks at {name[1]}, and decides to {repair.action}{verdict}", hesitation)
        held = self._to_hold_off(name, status, repair)
        if any(each.promised and item_of(each.id) in held for each in world.effects.values()):
            return  # it has begun since the operator looked, and can no longer be kept from happening
        world.held_off += held
        if repair.action == "resolve" and not world.cast.plans[name[0]].nodes[repair.step or ""].undoes_unknown:
            world.resolved.update(each.transaction_id for each in status.pending if each.step == repair.step)
        # With one thing open, people do not name it.
        unnamed = {"step": None, "item": None} if len(status.pending) == 1 else {}
        await asyncio.sleep(hesitation)
        await self._send(name, repair.model_copy(update={"who": who, "seen": status.revision, **unnamed}))
        versions = world.cast.versions[name[0]]
        if held and not any(map(decision.is_recorded_by, view.whole_status(versions, world.runs[name]).timeline)):
            world.held_off.remove(held[0])

    async def _send(self, name: Name, repair: Repair) -> None:
        with contextlib.suppress(Refused, NotFound, Unavailable):
            await self._client.run(*name).repair(repair, timeout=self._world.longest_delay)
        self._world.allow_recovery()

    def _verdicts(self, name: Name, among: list[Pending]) -> list[Repair]:
        """Only what is so already. An act by hand would be missing from the books that an invariant reads."""
        found = []
        for pending in among:
            resolve = partial(Repair, action="resolve", step=pending.step, item=pending.item)
            effect = self._world.effects.get(pending.transaction_id)
            if pending.kind == "wait":
                awaited = [each for each in self._world.effects.values() if each.process_id == name[1]]
                if not any(each.acted and (name[0], pending.step) in each.waits for each in awaited):
                    found.append(resolve(verdict="failed"))
            elif pending.kind == "lock":
                found += [resolve(verdict="failed"), resolve()]  # of which one must be refused
            elif effect and effect.happened:
                if self._is_awaited_by_handlers(effect):
                    continue
                found.append(resolve(answer=_payload(effect.answer) if pending.kind == "command" else None))
            elif pending.kind == "command" and not (effect and effect.promised) and not self._is_child(pending):
                found.append(resolve(verdict="failed"))
            elif is_forgotten(pending.stuck) and not self._would_run(pending) and self._needs_no_undoing(name, pending):
                found.append(resolve())
        return found

    def _is_awaited_by_handlers(self, effect: Effect) -> bool:
        """A repair publishes no event, so a handler that reacts to this answer would never be called."""
        spec = getattr(effect.answer, "__wire__", None)
        return not effect.answered and any(spec and type == spec.type for _, type in self._world.cast.handlers)

    def _to_hold_off(self, name: Name, status: RunStatus, repair: Repair) -> list[str]:
        """Whoever says that a command did not happen, and cannot have it undone, must see to it that it will not."""
        if repair.verdict != "failed" or self._world.cast.plans[name[0]].nodes[repair.step or ""].undoes_unknown:
            return []
        meant = (each for each in status.pending if (each.step, each.item) == (repair.step, repair.item))
        return [item_of(each.transaction_id) for each in meant if each.kind == "command"]

    def _may_vouch(self, status: RunStatus) -> bool:
        """A retry lets a participant run what it has forgotten, which is wrong if that has happened."""
        return not any(map(self._is_forgotten_success, status.pending))

    def _is_forgotten_success(self, pending: Pending) -> bool:
        effect = self._world.effects.get(pending.transaction_id)
        return bool(effect and effect.happened and self._world.may_have_forgotten(effect, within=2 * LONG))

    def _would_run(self, pending: Pending) -> bool:
        return "may have run already" in pending.stuck

    def _needs_no_undoing(self, name: Name, pending: Pending) -> bool:
        effects = [each for each in self._world.effects.values() if each.process_id == name[1]]
        item = item_of(pending.transaction_id)
        originals = (each for each in effects if item_of(each.id) == item or (name[0], pending.step) in each.waits)
        return pending.kind == "compensation" and not any(map(self._stands, originals))

    def _stands(self, effect: Effect) -> bool:
        """An atomic compensation that was called has undone nothing until it commits."""
        return effect.happened and not any(self._world.effects[id].happened for id in effect.undone_by)

    def _is_child(self, pending: Pending) -> bool:
        return any(process_id == pending.transaction_id for _, process_id in self._world.runs)


def _is_stuck_on_a_key(kind: str, stuck: str) -> bool:
    return bool(stuck) if kind == "lock" else "was first to wait" in stuck


def _payload(answer: Any) -> Payload | None:
    if not isinstance(answer, Message):
        return None
    text = encode(answer)
    if isinstance(answer, Value):
        text = orjson.dumps(orjson.loads(text)["value"])
    return Payload(type=spec_of(type(answer)).type, text=text.decode())
