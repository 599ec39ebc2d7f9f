"""Senders of events that know a business key and no ProcessId."""

from collections import Counter
from functools import partial
from typing import Any

from sagabus.client import Client
from sagabus.client.records import draft
from sagabus.engine.run import RunState
from sagabus.plan.nodes import Node
from sagabus.testing.simulation.claimed import Claimed
from sagabus.testing.simulation.examples import known_to
from sagabus.testing.simulation.world import EPOCH, LONG, Effect, Name, World
from sagabus.wire.messages import Message, spec_of

# For each wait. A rival can take any number of events, such as all that were sent for it during an outage.
_MOST_FOLLOW_UPS = 6


class Webhooks:
    def __init__(self, world: World, client: Client, claimed: Claimed) -> None:
        self._world, self._client, self._claimed = world, client, claimed
        self._considered: set[tuple[Name, str, str]] = set()
        self._due: dict[tuple[Name, str, str], float] = {}
        self._followed: set[tuple[Name, str]] = set()
        self._follow_ups = Counter[tuple[Name, str]]()
        world.run_changed.append(self._look_at)

    def _look_at(self, saga: str, run: RunState) -> None:
        world, name = self._world, (saga, run.process_id)
        for node in filter(world.cast.is_awaited_from_outside, world.cast.plans[saga].keyed_waits):
            for value in self._claimed.keys[name].get(node.name, ()):
                wait, pending = (name, node.name, value), run.operations.get(node.name)
                if pending and wait not in self._due:
                    self._send_after(name, node, *world.event_for(node, pending.expires))
                elif not pending and wait not in self._considered and world.choices.choose((False, True), 2):
                    delay = world.choices.pick((0, LONG))
                    world.trouble(f'The event for "{node.name}" is sent whether or not {name[1]} is there', delay)
                    self._send_after(name, node, node.successes[0], delay)
                self._considered.add(wait)
                if pending and not run.paused and (name, node.name) not in self._followed:
                    self._follow(name, node, value, max(0, self._due[wait] - world.loop.time()))

    def _send_after(self, name: Name, node: Node, cls: type[Message], delay: float) -> None:
        world, ((value, returned),) = self._world, self._claimed.keys[name][node.name].items()
        self._due[name, node.name, value] = world.loop.time() + delay
        world.later(delay, partial(self._send, name, node, cls, returned))

    def _follow(self, name: Name, node: Node, value: str, after: float) -> None:
        """An event can rightly go to a rival, or expire before its run asks. That run is then sent another."""
        world = self._world

        def follow_up() -> None:
            self._followed.remove((name, node.name))
            run, is_shared = world.runs[name], len(self._claimed.sharing(name[0], node.name, value)) > 1
            may_be_gone = is_shared or world.tears or world.has_outlived_a_retention(1000 * EPOCH)
            is_waiting = node.name in run.operations and not run.paused
            if is_waiting and may_be_gone and self._follow_ups[name, node.name] < _MOST_FOLLOW_UPS:
                self._follow_ups[name, node.name] += 1
                self._send_after(name, node, node.successes[0], 0)
                self._follow(name, node, value, 0)

        self._followed.add((name, node.name))
        world.later(after + 2.5 * LONG, follow_up)

    async def _send(self, name: Name, node: Node, cls: type[Message], value: Any) -> None:
        world, connection = self._world, self._client.connection
        known, id = known_to(world.cast.plans[name[0]], world.runs[name]), connection.next_id()
        event = world.cast.examples.bearing(cls, known, node.key_field, value)
        if cls in node.successes:
            world.effects[id] = Effect(id, name[1], spec_of(cls).type, [(name[0], node.name)], acted=world.next_act())
        # Its ProcessId must not matter, even if it is that of another run.
        record = draft(connection.source, id, event, world.choices.pick((id, "run-1")))
        world.story.append((world.loop.time(), f"{cls.__name__} is published for {value!r}"))
        await connection.sender.send(record)
        if again := world.choices.choose((0, 0.001, LONG), 2):
            world.trouble(f"{cls.__name__} for {value!r} is published again", again)
            world.situations["event repeated"] += 1
            world.later(again, partial(connection.sender.send, record))
        world.allow_recovery()
