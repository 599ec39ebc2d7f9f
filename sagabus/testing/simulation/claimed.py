"""The business keys of runs. They come from the sagas' own functions, and not from the claims that are being judged."""

from bisect import bisect_right
from collections import defaultdict
from itertools import count, takewhile
from typing import Any

from sagabus.engine.calls import call
from sagabus.engine.run import UNBEGUN, RunState
from sagabus.engine.turn import PAGE_ENTRIES, Effects, Faulted, Turn
from sagabus.errors import BadInput
from sagabus.plan.index import spelling
from sagabus.plan.nodes import Node, Plan
from sagabus.tally import Tally
from sagabus.testing.simulation.world import NAMESPACE, Name, World


class Claimed:
    def __init__(self, world: World) -> None:
        self._world = world
        self.keys: defaultdict[Name, dict[str, dict[str, Any]]] = defaultdict(dict)
        """By run and step: each key as it is spelt, and as the function returned it. Also of steps still to come."""
        self.taken: defaultdict[Name, dict[str, list[str]]] = defaultdict(dict)
        """By run and correlated wait: the identities of its events."""
        self._fixed: set[tuple[Name, str]] = set()
        self._commits = count(1)
        self._entries: defaultdict[Name, list[tuple[int, int]]] = defaultdict(list)
        world.run_changed.append(self._notice)

    def commit_of(self, name: Name, entry: int) -> float:
        """Where an entry of a timeline stands among those of all runs. Many fall in one millisecond."""
        counts = self._entries[name]
        index = bisect_right(counts, entry, key=lambda pair: pair[0])
        return counts[index][1] if index < len(counts) else float("inf")

    def sharing(self, saga: str, step: str, value: str) -> list[Name]:
        """The runs that expect this value."""
        return [name for name, steps in self.keys.items() if name[0] == saga and value in steps.get(step, ())]

    def _notice(self, saga: str, run: RunState) -> None:
        plan, name = self._world.cast.plans[saga], (saga, run.process_id)
        self._entries[name].append((run.pages * PAGE_ENTRIES + len(run.timeline), next(self._commits)))
        for node in plan.nodes.values() if run.phase not in UNBEGUN else ():
            if node.keys and not run.is_receipt and (name, node.name) not in self._fixed:
                step = run.step(node.name)
                keys = {} if step and step.outcome == "skipped" else self._keys(plan, run, node)
                self.keys[name][node.name] = keys
                if step and keys:
                    self._fixed.add((name, node.name))
            if node.key_field:
                self._note_taken(name, run, node)

    def _keys(self, plan: Plan, run: RunState, node: Node) -> dict[str, Any]:
        assert node.keys
        turn = Turn(plan, run, self._world.cluster.now(), Effects(NAMESPACE, plan.name, Tally(), False))
        try:
            returned = call(turn, node.keys, node.name)
            return {spelling(each): each for each in (returned if node.lock else [returned])}
        except Faulted, BadInput:
            return {}

    def _note_taken(self, name: Name, run: RunState, node: Node) -> None:
        found = takewhile(bool, (run.find_item(node.name, index) for index in count()))
        if items := [item for item in found if item and item.event_identity]:
            self.taken[name][node.name] = [item.event_identity for item in items]
        for item in items:
            # Only now is it known whose effect it is.
            if effect := self._world.effects.get(item.event_transaction_id):
                effect.process_id = run.process_id
                effect.taken_by.add((*name, node.name))
