"""What must hold when a schedule has played out. It compares what handlers did with how runs say they ended."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from sagabus.engine import view
from sagabus.engine.parts import START
from sagabus.engine.strays import STRAY
from sagabus.engine.timers import is_over
from sagabus.log.topics import channel_of
from sagabus.plan.nodes import Node, Plan
from sagabus.testing.records import committed
from sagabus.testing.simulation import restraint
from sagabus.testing.simulation.world import ENDINGS, EPOCH, Effect, World, is_forgotten, item_of
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import RunStatus
from sagabus.wire.routing import address_of

_ENDINGS = tuple(f"sagabus.{ending}" for ending in ENDINGS)
_LIFECYCLE = (*_ENDINGS, "sagabus.started", "sagabus.stuck")


class Judge:
    def __init__(self, world: World) -> None:
        self._world = world
        self.statuses = {name: view.whole_status(world.cast.versions[name[0]], run) for name, run in world.runs.items()}
        self._events = committed(world.cluster, "events")
        self._commands = committed(world.cluster, "commands")
        self._told: defaultdict[str, list[Envelope]] = defaultdict(list)
        """Answers, events and signals, by TransactionId."""
        for each in (*self._events, *(signal for signal in self._commands if h.ATTEMPT not in signal.headers)):
            self._told[each.text(h.TRANSACTION_ID)].append(each)
        self.beyond_guarantees = False
        """Something came after its reader's retention, or a tear has done lasting harm. `violations` sets it."""
        letters = [*committed(world.cluster, "dead"), *world.tears.lost()] if world.tears.unrecorded() else []
        self._reported = {item_of(each.text(h.TRANSACTION_ID)) for each in letters if each.text(h.REASON) == STRAY}
        """The items whose answer a run could not account for, and has left to a person."""

    def violations(self) -> Iterator[str]:
        self.beyond_guarantees = bool(self._reported) or any(map(self._is_belied, self._world.effects.values()))
        yield from self._world.violations
        yield from self._dead_letters()
        yield from self._endings()
        for name, status in self.statuses.items():
            plan = self._world.cast.plans[name[0]]
            yield from restraint.false_timeouts(self._world, name, status, self._told)
            yield from restraint.sent_after_stop(self._world, name, status, self._commands)
            yield from restraint.stale_repairs(self._world, name, status)
            if status.status == "compensated" and self._world.tears.lost_record_of_release(status.process_id):
                # A released child expires, and its parent's cancel then finds nothing to undo.
                self.beyond_guarantees = True
            elif is_over(self._world.runs[name]):
                yield from self._effects(plan, status)
                yield from self._forgotten(plan, status)
                yield from self._children(plan, status)
                yield from self._order(plan, status)

    def _dead_letters(self) -> Iterator[str]:
        for letter in committed(self._world.cluster, "dead"):
            if is_forgotten(reason := letter.text(h.REASON)) and self._world.has_outlived_a_retention(
                letter.number(h.SENT) or 1000 * EPOCH
            ):
                self.beyond_guarantees = True
            elif reason == STRAY and self._reported:
                continue
            # A tear kills its process, which counts against whatever message was being handled.
            elif "Injected" not in reason and not ("ProcessDied" in reason and self._world.tears):
                yield f"{letter.type} became a dead letter: {reason}"

    def _endings(self) -> Iterator[str]:
        endings = Counter((address_of(e.topic)[0], e.process_id(), e.type) for e in self._events if e.type in _ENDINGS)
        anyone_stuck = self._world.is_operator_at_a_loss or any(
            status.stuck or self._waits_for_what_is_lost(status) for status in self.statuses.values()
        )
        torn = (*self._world.tears.lost(), *self._world.tears.unrecorded())
        miscounted = {(address_of(each.topic)[0], each.process_id()) for each in torn if each.type in _ENDINGS}
        for name, status in self.statuses.items():
            run, counts = self._world.runs[name], [endings[*name, ending] for ending in _ENDINGS]
            # A child that has ended is rolled back if its parent is, and so ends a second time.
            unannounced = run.ending and not sum(counts) and run.find_item(START, 0)
            repeated = max(counts) > 1 or sum(counts) > 1 + bool(run.parent)
            if repeated and self._may_have_run_twice(status):
                self.beyond_guarantees = True
            elif (repeated or unannounced) and name not in miscounted:
                yield f"{status.process_id} announced its end {sum(counts)} times."
            # A stuck wait for an event or a lock, or a child that cannot be undone, rightly needs a person.
            if status.stuck and (
                run.fault or any(each.stuck and each.kind not in ("wait", "lock") for each in status.pending)
            ):
                if "past its pivot" not in status.stuck and not self._cannot_know(status):
                    yield f"{status.process_id} stays stuck after all trouble has stopped. {status.stuck}"
            elif not is_over(run) and not anyone_stuck:
                yield f"{status.process_id} never ends: it is {status.status} at {status.steps}."

    def _may_have_run_twice(self, status: RunStatus) -> bool:
        """A parent that has forgotten its child starts it again, and by then the first may have expired."""
        is_forgotten = self._world.tears.lost_record_of_sending(status.process_id)
        return is_forgotten and self._world.has_outlived_a_retention(1000 * EPOCH)

    def _waits_for_what_is_lost(self, status: RunStatus) -> bool:
        """A tracker asks again for its answers, but nobody repeats an event that a tear has lost."""
        own = self._world.cast.plans[status.saga].id_prefix
        lost = (
            message
            for tear in self._world.tears
            for message in tear.lost
            if message.text(h.PROCESS_ID) == status.process_id and channel_of(message.topic) in ("events", "forwarded")
            # An answer is repeated only until its own tracker has it, whoever else follows it.
            if not message.text(h.TRANSACTION_ID).startswith(own) or tear.service != status.saga
        )
        return any(each.kind == "wait" for each in status.pending) and any(each.type not in _LIFECYCLE for each in lost)

    def _is_belied(self, effect: Effect) -> bool:
        """An atomic success was sent, its changes were aborted, and no later call has made them again."""
        return (
            effect.atomic and bool(effect.acted) and not effect.answered and self._world.tears.lost_record_of(effect.id)
        )

    def _forgotten(self, plan: Plan, status: RunStatus) -> Iterator[str]:
        """Commands that are missing from their run's timeline."""
        world = self._world
        prefix = f"{plan.id_prefix}{world.runs[plan.name, status.process_id].token}:"
        known = {item_of(entry.transaction_id) for entry in status.timeline if entry.kind == "began"} | self._reported
        for effect in world.effects.values():
            item, _, round = effect.id.rpartition(":")
            if effect.id.startswith(prefix) and round.isdecimal() and effect.happened and item not in known:
                if not self._is_unheard_of(effect, plan):
                    yield f"{effect.type} had its effect, and {status.process_id} has forgotten that it sent it."
                self.beyond_guarantees = True

    def _is_unheard_of(self, effect: Effect, plan: Plan) -> bool:
        return self._world.tears.lost_word_of(effect.id) or self._came_after_expiry(effect, plan)

    def _cannot_know(self, status: RunStatus) -> bool:
        """A participant's record may have expired, and what it would have shown is for a person to undo."""
        forgotten = all(is_forgotten(each.stuck) for each in status.pending if each.stuck)
        return forgotten and is_forgotten(status.stuck) and self._world.has_outlived_a_retention(status.started)

    def _came_after_expiry(self, effect: Effect, plan: Plan) -> bool:
        """The run had ended and was forgotten before word of this effect was written."""
        told = self._told[effect.id]
        words = [each for each in told if each.headers.get(h.OUTCOME) == h.SUCCESS] or told
        expired = self._world.runs[plan.name, effect.process_id].expires
        return bool(words) and all(word.timestamp >= expired for word in words)

    def _effects(self, plan: Plan, status: RunStatus) -> Iterator[str]:
        for effect, node, known in self._effects_of(plan, status):
            effects = self._world.effects
            undone = [id for id in effect.undone_by if effects[id].happened]
            if not undone and any(self._is_belied(effects[id]) for id in effect.undone_by):
                continue
            # Another saga may undo an event that both have followed, but not with the same command again.
            own = [id for id in undone if id.startswith(plan.id_prefix)]
            times = max([len(own), *Counter(effects[id].type for id in undone).values()])
            stands = known and _stands(plan, status, node)
            what = f'The effect of "{node.name}" in {status.process_id}, which ended {status.status},'
            # A run acts on the first verdict of a compensation or of an event's handler, and on no other.
            if any(map(self._world.tears.lost_record_of_failure, [*undone, *([effect.id] if effect.waits else [])])):
                self.beyond_guarantees = True
            elif times > 1:
                yield f"{what} was undone {times} times."
            elif stands and own:
                yield f"{what} was undone although the step counts as done."
            elif effect.happened and not stands and not undone and not node.read_only:
                if node.compensate is None:
                    if not known or node.pivot:
                        yield f"{what} cannot be undone, and yet the run took it for not having happened."
                elif (effect.waits or _had_nothing_to_undo(status, node)) and self._is_unheard_of(effect, plan):
                    self.beyond_guarantees = True
                elif not _had_nothing_to_undo(status, node):
                    yield f"{what} was never undone."
                elif not known and any(param.source == "answer" for param in node.compensate.params):
                    yield f"{what} was never undone: {node.compensate.name} returned None when the outcome was unknown."

    def _effects_of(self, plan: Plan, status: RunStatus) -> Iterator[tuple[Effect, Node, bool]]:
        """Each effect, its step, and whether the tracker took it as that step's success."""
        succeeded = [entry for entry in status.timeline if entry.kind == "succeeded"]
        steps = {item_of(e.transaction_id): e.step for e in status.timeline if e.kind == "began" and e.transaction_id}
        for effect in self._world.effects.values():
            if effect.process_id != status.process_id:
                continue
            item, _, round = effect.id.rpartition(":")
            if item in steps and round.isdecimal() and item not in self._reported:
                yield effect, plan.nodes[steps[item]], any(entry.transaction_id == effect.id for entry in succeeded)
            for node in [plan.nodes[step] for saga, step in effect.waits if saga == plan.name][:1]:
                # An event for a wait that a completed run never reached is nobody's to undo.
                reached = status.status == "compensated" or any(
                    e.step == node.name and e.kind == "began" for e in status.timeline
                )
                if node.compensate and node.key_field:
                    # One that no run has taken is for `CorrelationJudge` to account for.
                    if (plan.name, status.process_id, node.name) in effect.taken_by:
                        yield effect, node, any(entry.transaction_id == effect.id for entry in succeeded)
                    elif not effect.taken_by and self._is_unheard_of(effect, plan):
                        self.beyond_guarantees = True
                elif node.compensate and reached:
                    yield effect, node, any(entry.step == node.name for entry in succeeded)

    def _children(self, plan: Plan, status: RunStatus) -> Iterator[str]:
        items = {item_of(e.transaction_id): e for e in status.timeline if e.kind == "began" and e.transaction_id}
        for child in self.statuses.values():
            began = items.get(item_of(child.process_id))
            is_child = began and self._world.runs[child.saga, child.process_id].parent
            if began and is_child and not plan.nodes[began.step].compensate:
                known = any(e.kind == "succeeded" and e.transaction_id == child.process_id for e in status.timeline)
                expected = "completed" if known and _stands(plan, status, plan.nodes[began.step]) else "compensated"
                if child.status != expected and not child.stuck and item_of(child.process_id) not in self._reported:
                    yield f'The child of "{began.step}" is {child.status}, but should be {expected}.'

    def _order(self, plan: Plan, status: RunStatus) -> Iterator[str]:
        if plan.go_ahead or status.status != "compensated":
            return
        undone = [
            (node, min(acts))
            for effect, node, known in self._effects_of(plan, status)
            if known and (acts := [act for id, act in effect.undone_by.items() if id.startswith(plan.id_prefix)])
        ]
        failed = {entry.step for entry in status.timeline if entry.kind in ("failed", "unknown")}
        for (first, early), (then, late) in itertools.permutations(undone, 2):
            if first.name not in failed and _leads_to(plan, first, then.name) and early < late:
                yield f'"{first.name}" was undone before "{then.name}", which came after it.'


def _stands(plan: Plan, status: RunStatus, node: Node) -> bool:
    """Whether what succeeded within this step is meant to last."""
    if status.status == "compensated":
        return False
    independent = plan.partial or node.kind == "reaction"
    return independent or not any(e.step == node.name and e.kind in ("failed", "unknown") for e in status.timeline)


def _had_nothing_to_undo(status: RunStatus, node: Node) -> bool:
    return any(entry.step == node.name and entry.kind == "nothing to undo" for entry in status.timeline)


def _leads_to(plan: Plan, node: Node, later: str) -> bool:
    reached = list(node.successors)
    for name in reached:
        reached += [each for each in plan.nodes[name].successors if each not in reached]
    return later in reached
