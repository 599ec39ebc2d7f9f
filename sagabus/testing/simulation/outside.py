"""Everyone who is no participant: callers who start runs, and senders of the events that runs wait for."""

from functools import partial
from typing import Any

import orjson

from sagabus.client import Client
from sagabus.client.records import Draft
from sagabus.engine.parts import START
from sagabus.engine.run import RunState
from sagabus.log.memory import MemoryLog
from sagabus.plan.nodes import Node, Plan
from sagabus.settings import Settings
from sagabus.testing.simulation.world import LONG, NAMESPACE, Effect, World
from sagabus.wire import headers as h
from sagabus.wire.codec import encode
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.routing import key_hash

_SETTINGS = {count: Settings.model_construct(namespace=NAMESPACE, partitions=count) for count in (1, 2)}


class Outside:
    def __init__(self, world: World) -> None:
        self.started: list[tuple[Plan, str, Message]] = []
        self._world = world
        self.client = Client(_SETTINGS[world.partitions], log=MemoryLog(world.cluster))
        self._seen: set[tuple[str, ...]] = set()
        world.run_changed.append(self._look_at)

    def start_runs(self) -> None:
        world, choices = self._world, self._world.choices
        for number in range(choices.random.choice((1, 1, 1, 2)) if choices.random else 1):
            plan, start = choices.pick(world.cast.starts)
            process_id = f"run-{number + 1}"
            self.started.append((plan, process_id, start))
            send = partial(self.client.publish, start, process_id, idempotency_key="start")
            world.later(0, send)
            if choices.choose((False, True), 0.3):
                world.trouble(f"{process_id} is started again", LONG)
                world.later(LONG / 4, send)

    def _look_at(self, saga: str, run: RunState) -> None:
        world, plan, name = self._world, self._world.cast.plans[saga], (saga, run.process_id)
        if run.find_item(START, 0) and self._is_new(*name):
            self._begin(plan, run)
        for pending in run.operations.values():
            if (
                pending.kind == "wait"
                and self._is_outside(node := plan.nodes[pending.step])
                and self._is_new(*name, node.name)
            ):
                self._answer_wait(plan, run, node, (pending.expires - world.cluster.now()) / 1000)

    def _begin(self, plan: Plan, run: RunState) -> None:
        world = self._world
        answers = {cls for node in plan.nodes.values() if node.commands for cls in node.answers.values()}
        triggers = dict.fromkeys(cls for node in plan.nodes.values() for cls in node.triggers.values())
        for cls in triggers:
            if cls not in answers and cls not in world.cast.produced and cls is not plan.start:
                world.later(0, partial(self._signal, plan, run, None, cls))
        for node in plan.nodes.values():
            if (
                node.kind == "wait"
                and node.name != plan.until
                and self._is_outside(node)
                and world.choices.choose((False, True))
            ):
                self._seen.add((plan.name, run.process_id, node.name))
                world.trouble(f'What "{node.name}" waits for comes early')
                world.later(0, partial(self._signal, plan, run, node, _successes(node)[0]))

    def _answer_wait(self, plan: Plan, run: RunState, node: Node, time_left: float) -> None:
        world, successes = self._world, _successes(node)
        options = [(cls, 0.0) for cls in (*successes, *(node.answers[name] for name in sorted(node.failures)))]
        cls, delay = world.choices.choose([*options, (successes[0], max(LONG, time_left + 1))])
        if delay and world.may_age and world.choices.pick((False, False, True)):
            delay += world.outlast_a_retention()
        if (cls, delay) != options[0]:
            world.trouble(f'"{node.name}" gets {cls.__name__}{" late" * bool(delay)}', delay)
        # The ending comes after whatever there is to react to.
        world.later(delay + (node.name == plan.until), partial(self._signal, plan, run, node, cls))

    async def _signal(self, plan: Plan, run: RunState, node: Node | None, cls: type[Message]) -> None:
        world, process_id, connection = self._world, run.process_id, self.client.connection
        event, id = world.cast.examples.one(cls, _known(plan, run)), connection.next_id()
        if node and spec_of(cls).type not in node.failures:
            world.effects[id] = Effect(
                id, process_id, spec_of(cls).type, [(plan.name, node.name)], acted=world.next_act()
            )
        headers = h.cloud_event(connection.source, id, spec_of(cls).type, process_id, id)
        signal = Draft(plan.name, "commands", process_id.encode(), encode(event), headers)
        for _ in range(world.choices.choose((1, 2), 0.5)):
            await connection.sender.send(signal, world.place(key_hash(process_id.encode()) % world.partitions))
        world.allow_recovery()

    def _is_outside(self, node: Node) -> bool:
        plan_answers = (
            cls
            for plan in self._world.cast.plans.values()
            for each in plan.nodes.values()
            if each.kind == "reaction"
            for cls in each.answers.values()
        )
        return not {*self._world.cast.produced, *plan_answers}.intersection(_successes(node))

    def _is_new(self, *name: str) -> bool:
        new = name not in self._seen
        self._seen.add(name)
        return new


def _successes(node: Node) -> list[type[Message]]:
    return [cls for name, cls in node.answers.items() if name not in node.failures]


def _known(plan: Plan, run: RunState) -> dict[str, Any]:
    """The fields of the start and of the answers so far, from which an event can take the ids that `match` compares."""
    items = [item for name in (START, *plan.nodes) if (item := run.find_item(name, 0))]
    texts = [orjson.loads(text) for item in items for text in (item.command.text, item.answer.text) if text]
    return {name: value for fields in texts if isinstance(fields, dict) for name, value in fields.items()}
